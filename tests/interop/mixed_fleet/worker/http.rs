//! The order `post KEY`: a request through `IdempotencyLayer`.
//!
//! The request has the options `account=`, `uri=`, `type=` and `body=`, in which `|` is a line's end.
//! The layer has `ttl=`, `max_size=`, `at_most_once` and `repeatable`, and the handler `status=`,
//! `gated` and `nothing_done`.
//! The answer is `STATUS BODY [HEADERS] [TRAILERS]`, and the handler's body is `LABEL:ATTEMPT`.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderMap, HeaderValue, Request, Response};
use distlock_tower::{IdempotencyLayer, Scope};
use http_body_util::BodyExt;
use tower::ServiceExt;

use crate::order::Order;
#[cfg(feature = "released")]
use crate::released::Repeatable;
use crate::{Process, calls};

pub async fn post(process: Arc<Process>, order: Order) -> String {
    let request = Request::post(order.text("uri").unwrap_or("/payments"))
        .header("idempotency-key", order.word(0))
        .header("x-account", order.text("account").unwrap_or("7"))
        .header("content-type", order.text("type").unwrap_or("text/plain"))
        .body(Body::from(order.text("body").unwrap_or_default().replace('|', "\r\n")))
        .expect("a request");
    let layer = layer(&process, &order);
    let app = Router::new().fallback(move || handle(process, order)).layer(layer);
    let Ok(response) = app.oneshot(request).await;

    let (head, body) = response.into_parts();
    let body = body.collect().await.expect("a whole body");
    let trailers = body.trailers().map(list).unwrap_or_default();
    let (status, headers, body) = (head.status.as_u16(), list(&head.headers), body.to_bytes());
    format!("{status} {} [{headers}] [{trailers}]", body.escape_ascii())
}

fn layer(process: &Process, order: &Order) -> IdempotencyLayer {
    let mut layer = IdempotencyLayer::new(process.client.clone(), Scope::header("x-account"));
    if let Some(ttl) = order.time("ttl") {
        layer = layer.ttl(ttl);
    }
    if let Some(bytes) = order.number("max_size") {
        layer = layer.max_result_size(bytes as usize);
    }
    if order.has("repeatable") {
        layer = layer.repeatable();
    }
    if order.has("at_most_once") { layer.at_most_once() } else { layer }
}

async fn handle(process: Arc<Process>, order: Order) -> Response<Body> {
    process.gate.pass(&order).await;
    if order.has("nothing_done") {
        distlock::nothing_done();
    }
    let mut trailers = HeaderMap::new();
    trailers.insert("x-signed", process.label.parse().expect("a label is ASCII"));
    let body = Body::from(calls::receipt(&process)).with_trailers(async { Some(Ok(trailers)) });
    Response::builder()
        .status(order.text("status").unwrap_or("201"))
        .header("set-cookie", "visit=1")
        .header("x-tag", &process.label)
        .header("x-tag", HeaderValue::from_bytes(b"caf\xe9").expect("a legal value"))
        .header("x-tag", "")
        .body(Body::new(body))
        .expect("a response")
}

/// Sorted by name, since only the order of one name's values means anything.
fn list(headers: &HeaderMap) -> String {
    let mut headers: Vec<_> =
        headers.iter().filter(|(name, _)| *name != "content-length").collect();
    headers.sort_by_key(|(name, _)| name.as_str());
    let lines = headers.iter().map(|(name, it)| format!("{name}={}", it.as_bytes().escape_ascii()));
    lines.collect::<Vec<_>>().join(" ")
}
