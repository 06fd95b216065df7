//! Names a lock after axum's path parameters.

use std::fmt::Display;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Path, RawPathParams};
use distlock::{__private as hidden, Client, Error, ErrorKind, KeyTemplate};
use futures_util::FutureExt;
use http::request::Parts;
use serde::de::DeserializeOwned;

use super::layer::LockLayer;
use super::names::Names;
use crate::rejection::invalid;

/// What [`LockLayer::path`] parses a route's parameters as: one type that is `Deserialize` and
/// `Display`, or a tuple of up to six.
pub trait PathValues<Shape>: sealed::Sealed<Shape> {}

impl<Shape, T: sealed::Sealed<Shape>> PathValues<Shape> for T {}

mod sealed {
    use super::{DeserializeOwned, Display};

    /// `Shape` is the number of values, or none for one that is not in a tuple. Without it the
    /// implementations would overlap, because a tuple might one day be `Display`.
    pub trait Sealed<Shape>: DeserializeOwned + Send {
        fn values(&self) -> Vec<&dyn Display>;
    }

    impl<T: DeserializeOwned + Display + Send> Sealed<()> for T {
        fn values(&self) -> Vec<&dyn Display> {
            vec![self]
        }
    }

    macro_rules! tuples {
        ($($length:literal: ($($type:ident.$index:tt),+))+) => {$(
            impl<$($type: DeserializeOwned + Display + Send),+> Sealed<[(); $length]> for ($($type,)+) {
                fn values(&self) -> Vec<&dyn Display> {
                    vec![$(&self.$index),+]
                }
            }
        )+};
    }

    tuples! {
        1: (A.0)
        2: (A.0, B.1)
        3: (A.0, B.1, C.2)
        4: (A.0, B.1, C.2, D.3)
        5: (A.0, B.1, C.2, D.3, E.4)
        6: (A.0, B.1, C.2, D.3, E.4, F.5)
    }
}

impl<Shape> LockLayer<Shape> {
    /// Takes the lock that a template names, or the locks that several do. Each placeholder is the
    /// name of one of the route's parameters.
    ///
    /// `T` is the type in the handler's `Path<T>`: a tuple, in the route's order, if the route has
    /// several parameters. They are parsed before they are rendered, so `/coupons/100` and
    /// `/coupons/0100` are one lock, and the same one that an attribute with this key takes. A
    /// path that does not parse is a 400.
    ///
    /// Path parameters exist only inside the `Router`, so add this layer with `route_layer`.
    ///
    /// ```
    /// # use axum::{Router, routing::post};
    /// # fn example(client: distlock::Client) -> Result<Router, distlock::Error> {
    /// let coupon = distlock_tower::LockLayer::path::<u64>(client, "coupon_<id>")?;
    /// let app = Router::new().route("/coupons/{id}", post(|| async { "yours" }).route_layer(coupon));
    /// # Ok(app) }
    /// ```
    ///
    /// # Errors
    ///
    /// `Config` for a malformed template.
    pub fn path<T: PathValues<Shape>>(
        client: Client,
        templates: impl Names,
    ) -> Result<LockLayer, Error> {
        let texts = templates.into_names();
        if !(1..=64).contains(&texts.len()) {
            return Err(misconfigured("a lock layer takes 1 to 64 templates"));
        }
        let templates =
            texts.iter().map(|text| KeyTemplate::new(text)).collect::<Result<Vec<_>, _>>()?;
        let names = Arc::new(move |parts: &mut Parts| render::<T, Shape>(&templates, parts));
        Ok(LockLayer::new(&client, names).metric_label(texts.join(",")))
    }
}

fn misconfigured(message: impl Into<String>) -> Error {
    hidden::error(ErrorKind::Config, message)
}

fn render<T: PathValues<Shape>, Shape>(
    templates: &[KeyTemplate],
    parts: &mut Parts,
) -> Result<Vec<String>, Error> {
    // Both extractors only read an extension, so they are ready at once.
    let parsed = match Path::<T>::from_request_parts(parts, &()).now_or_never() {
        Some(Ok(Path(parsed))) => parsed,
        Some(Err(fault)) if fault.status().is_client_error() => {
            return Err(invalid("a path parameter is malformed"));
        }
        _ => {
            return Err(misconfigured(format!(
                "`LockLayer::path::<{}>` does not fit this route's parameters: give it one type for \
                 each, and add it with `route_layer`",
                std::any::type_name::<T>(),
            )));
        }
    };
    let raw = RawPathParams::from_request_parts(parts, &()).now_or_never().and_then(Result::ok);
    let names = raw.iter().flatten().map(|(name, _)| name);
    let parameters: Vec<(&str, &dyn Display)> = names.zip(parsed.values()).collect();
    let value = |placeholder: &str| {
        let found =
            parameters.iter().rfind(|(name, _)| *name == placeholder).map(|(_, value)| *value);
        found
            .ok_or_else(|| misconfigured(format!("the route has no parameter for <{placeholder}>")))
    };
    let name = |template: &KeyTemplate| {
        template.render(&template.placeholders().map(value).collect::<Result<Vec<_>, _>>()?)
    };
    templates.iter().map(name).collect()
}
