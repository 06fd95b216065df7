//! What the layer hands to the inner service, and what it hands back untouched.

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::{HeaderMap, Request, Response};
use axum::routing::post;
use axum::{Extension, Router};
use distlock::{Client, Lease};
use distlock_tests::{is_taken, pass_through, soon};
use distlock_tower::LockLayer;
use futures_util::FutureExt;
use http_body_util::channel::{Channel, Sender};
use tower::limit::ConcurrencyLimit;
use tower::{Layer, Service, ServiceExt, service_fn};
use tracing::Instrument;

use crate::site::{Reply, Site};
use crate::support::{holds, is_in_span, memory, record_spans, token};

fn layer(client: &Client) -> LockLayer {
    LockLayer::from_fn(client.clone(), |_| Some("name".to_owned()))
}

fn answer(text: impl ToString) -> Result<Response<String>, Infallible> {
    Ok(Response::new(text.to_string()))
}

/// A server for one request, and the means to stream its response's body.
async fn streaming(layer: LockLayer) -> (Site, Sender<Bytes, io::Error>) {
    let (sender, body) = Channel::new(4);
    let body = Arc::new(Mutex::new(Some(body)));
    let service = service_fn(move |_| {
        let body = body.lock().unwrap().take().expect("one request");
        async { Ok::<_, Infallible>(Response::new(body)) }
    });
    (Site::hyper(layer.layer(service)).await, sender)
}

#[tokio::test]
async fn the_lease_is_a_request_extension_and_the_response_is_untouched() {
    let handler = async |Extension(lease): Extension<Lease>| {
        assert!(holds("name") && lease.is_held());
        assert_eq!(lease.token(), token());
        (axum::http::StatusCode::CREATED, [("x-shop", "open")], "made")
    };
    let route = post(handler).route_layer(layer(&memory().await));

    let reply = Site::axum(Router::new().route("/", route)).await.post("/").await;

    assert_eq!(reply.summary(), (201, "made"));
    assert_eq!(reply.headers["x-shop"], "open");
    assert_eq!(reply.headers["content-length"], "4");
}

#[tokio::test]
async fn the_request_reaches_the_service_whole() {
    let echo = service_fn(async |request: Request<&'static str>| {
        answer(format!(
            "{} {:?} {}",
            request.uri(),
            request.extensions().get::<u8>(),
            request.body()
        ))
    });
    let request = Request::post("/path?query").extension(7_u8).body("body").unwrap();
    let response = layer(&memory().await).layer(echo).oneshot(request).await.unwrap();
    let body = http_body_util::BodyExt::collect(response).await.unwrap().to_bytes();
    assert_eq!(body, "/path?query Some(7) body");
}

#[tokio::test]
async fn the_service_is_called_under_the_lock_and_in_the_callers_span() {
    record_spans().await;
    let service = layer(&memory().await).layer(service_fn(|_| {
        let at_call = holds("name") && is_in_span("request");
        async move { answer(at_call && is_in_span("request")) }
    }));
    let traced = service.map_future(|future| {
        future.instrument(tracing::info_span!(target: "distlock_tests", "request"))
    });
    assert_eq!(Site::hyper(traced).await.post("/").await.summary(), (200, "true"));
}

#[tokio::test]
async fn readiness_passes_through() {
    // It panics if a clone is called in place of the service that was polled.
    let one_at_a_time = ConcurrencyLimit::new(service_fn(async |_: Request<()>| answer("")), 1);
    let mut first = layer(&memory().await).layer(one_at_a_time);
    let mut second = first.clone();

    first.ready().await.unwrap();
    assert!(second.ready().now_or_never().is_none());
    assert_eq!(first.call(Request::new(())).await.unwrap().status(), 200);
    soon("the service is ready again", second.ready()).await.unwrap();
}

#[tokio::test]
async fn the_services_own_error_passes_through_and_releases_the_lock() {
    let client = memory().await;
    let failing = service_fn(async |_: Request<()>| Err::<Response<String>, u8>(7));
    assert_eq!(layer(&client).layer(failing).oneshot(Request::new(())).await.err(), Some(7));
    assert!(!is_taken(&client, "name").await);
}

#[tokio::test]
async fn a_panic_reaches_the_caller_and_releases_the_lock() {
    async fn broken(_: Request<()>) -> Result<Response<String>, Infallible> {
        panic!("out of paper")
    }

    let client = memory().await;
    let call = layer(&client).layer(service_fn(broken)).oneshot(Request::new(()));
    let panic = tokio::spawn(call).await.err().unwrap().into_panic();
    assert_eq!(panic.downcast_ref(), Some(&"out of paper"));
    pass_through(&client, "name").await;
}

#[tokio::test]
async fn trailers_pass_through() {
    let client = memory().await;
    for layer in [layer(&client), layer(&client).hold_until_body_ends()] {
        let (site, mut body) = streaming(layer).await;
        let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 5.into())]);
        body.send_data("message".into()).await.unwrap();
        body.send_trailers(trailers.clone()).await.unwrap();

        let reply = site.call_grpc("/").await;

        assert_eq!((&*reply.text, reply.trailers), ("message", trailers));
        pass_through(&client, "name").await;
    }
}

#[tokio::test]
async fn by_default_the_lock_is_free_while_the_body_streams() {
    let client = memory().await;
    let (site, _body) = streaming(layer(&client)).await;
    let _response = site.open("/").await;
    assert!(!is_taken(&client, "name").await);
}

#[tokio::test]
async fn as_an_option_the_lock_is_held_until_the_body_ends() {
    let client = memory().await;
    let (site, mut body) = streaming(layer(&client).hold_until_body_ends()).await;
    let response = site.open("/").await;
    body.send_data("all of it".into()).await.unwrap();
    assert!(is_taken(&client, "name").await);

    drop(body);

    assert_eq!(Reply::read(response).await.text, "all of it");
    pass_through(&client, "name").await;
}

#[tokio::test]
async fn a_body_that_is_abandoned_or_fails_releases_the_lock() {
    let client = memory().await;
    let (site, _body) = streaming(layer(&client).hold_until_body_ends()).await;
    drop(site.open("/").await);
    pass_through(&client, "name").await;

    let (site, body) = streaming(layer(&client).hold_until_body_ends()).await;
    let _response = site.open("/").await;
    body.abort(io::Error::other("the disk is gone"));
    pass_through(&client, "name").await;
}

#[tokio::test]
async fn a_lease_that_is_lost_under_the_body_breaks_the_response() {
    let client = memory().await;
    let (site, _body) = streaming(layer(&client).hold_until_body_ends()).await;
    let response = site.open("/").await;

    assert!(client.force_release("name").await.unwrap());

    assert!(soon("the body ends", http_body_util::BodyExt::collect(response)).await.is_err());
}
