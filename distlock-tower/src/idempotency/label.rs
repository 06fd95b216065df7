//! What a person finds a request by if its key fails.

use http::request::Parts;

/// The method, the route and the request's id. The path itself is left out, since it may name a user.
pub(super) fn of(parts: &Parts) -> String {
    let request_id =
        parts.headers.get("x-request-id").map(|id| String::from_utf8_lossy(id.as_bytes()));
    let words = [Some(parts.method.as_str()), route(parts), request_id.as_deref()];
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

#[cfg(feature = "axum")]
fn route(parts: &Parts) -> Option<&str> {
    parts.extensions.get().map(axum::extract::MatchedPath::as_str)
}

#[cfg(not(feature = "axum"))]
fn route(_: &Parts) -> Option<&str> {
    None
}
