//! What a caller is told when the layer gets no lock, or loses it.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use axum::http::{Request, Response, StatusCode};
use distlock::{Client, ErrorKind};
use distlock_tests::{RedisServer, lock_key, millis};
use distlock_tower::{LockLayer, Rejection};
use hyper::body::Incoming;
use tower::{Layer, service_fn};

use crate::site::{Reply, Site};
use crate::support::memory;

const NAME: &str = "private_name";

/// Locks `NAME` with no wait, and finds no name for the path `/nameless`.
fn layer(client: &Client) -> LockLayer {
    let layer = LockLayer::from_fn(client.clone(), |parts| {
        (parts.uri.path() != "/nameless").then(|| NAME.to_owned())
    });
    layer.wait(Duration::ZERO)
}

/// A server whose handler never answers, so that any response is the layer's.
async fn serve(layer: LockLayer) -> Site {
    let hang = |_: Request<Incoming>| pending::<Result<Response<String>, Infallible>>();
    Site::hyper(layer.layer(service_fn(hang))).await
}

#[track_caller]
fn assert_hides(reply: &Reply, internals: &[&str]) {
    let shown = format!("{reply:?}");
    assert!(!internals.iter().any(|internal| shown.contains(internal)), "{shown}");
}

#[tokio::test]
async fn a_busy_lock_is_a_429_that_says_when_to_retry() {
    let client = memory().await;
    let _taken = client.lock(NAME).acquire().await.unwrap();
    let reply = serve(layer(&client)).await.post("/").await;
    reply.assert_problem(429);
    assert!(reply.retry_after() >= Some(1));
    assert_hides(&reply, &[NAME]);
}

#[tokio::test]
async fn a_request_with_no_name_is_a_400() {
    let client = memory().await;
    let reply = serve(layer(&client)).await.post("/nameless").await;
    reply.assert_problem(400);
    assert_eq!(reply.retry_after(), None);

    let empty_list = LockLayer::from_fn(client, |_| Some(Vec::<String>::new()));
    serve(empty_list).await.post("/").await.assert_problem(400);
}

#[tokio::test]
async fn an_outage_is_a_503_that_shows_no_address() {
    let mut redis = RedisServer::start().await;
    let site = serve(layer(&Client::connect(redis.url()).await.unwrap())).await;
    redis.stop();

    let (reply, grpc) = tokio::join!(site.post("/"), site.call_grpc("/"));

    reply.assert_problem(503);
    assert!(reply.retry_after() >= Some(1));
    assert_eq!(grpc.headers["grpc-status"], "14");
    for reply in [reply, grpc] {
        assert_hides(&reply, &["127.0.0.1", &redis.address().port().to_string(), "os error", NAME]);
    }
}

#[tokio::test]
async fn a_foreign_value_is_a_500_that_shows_no_key() {
    let redis = RedisServer::start().await;
    redis.query::<()>(&["RPUSH", &lock_key("distlock", NAME), "foreign"]).await;
    let reply = serve(layer(&Client::connect(redis.url()).await.unwrap())).await.post("/").await;
    reply.assert_problem(500);
    assert_hides(&reply, &[NAME, "WRONGTYPE"]);
}

#[tokio::test]
async fn a_lost_lease_is_a_500_that_invites_no_retry() {
    let fixed = layer(&memory().await).ttl(millis(500)).renew(false);
    let reply = serve(fixed).await.post("/").await;
    reply.assert_problem(500);
    assert_eq!(reply.retry_after(), None);
}

#[tokio::test]
async fn a_grpc_caller_gets_a_grpc_status() {
    let client = memory().await;
    let _taken = client.lock(NAME).acquire().await.unwrap();
    let site = serve(layer(&client)).await;
    for (path, code) in [("/", "8"), ("/nameless", "3")] {
        let reply = site.call_grpc(path).await;
        assert_eq!(reply.summary(), (200, ""));
        assert_eq!(reply.headers["content-type"], "application/grpc");
        assert_eq!(reply.headers["grpc-status"], code);
    }
}

#[tokio::test]
async fn a_closure_replaces_the_rejection() {
    let client = memory().await;
    let _taken = client.lock(NAME).acquire().await.unwrap();
    let custom = layer(&client).on_reject(|rejection: Rejection| {
        let text = format!("{:?} {}", rejection.error().kind(), rejection.status().as_u16());
        Response::builder().status(StatusCode::CONFLICT).body(text).unwrap()
    });
    let site = serve(custom).await;
    assert_eq!(site.post("/").await.summary(), (409, "Busy 429"));
    assert_eq!(site.post("/nameless").await.summary(), (409, "Invalid 400"));
}

#[tokio::test]
async fn a_closure_can_amend_the_standard_rejection() {
    let client = memory().await;
    let _taken = client.lock(NAME).acquire().await.unwrap();
    let amended = layer(&client).on_reject(|rejection: Rejection| {
        assert_eq!(rejection.error().kind(), ErrorKind::Busy);
        let mut response = rejection.into_response();
        response.headers_mut().insert("retry-after", 30.into());
        response
    });
    let reply = serve(amended).await.post("/").await;
    reply.assert_problem(429);
    assert_eq!(reply.retry_after(), Some(30));
}
