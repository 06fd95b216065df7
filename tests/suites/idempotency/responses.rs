//! What is stored of a response, and what a replay has of it.

use std::convert::Infallible;
use std::io::Error as IoError;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, HeaderValue, Response};
use distlock_tests::{Fixture, contract, millis, secs, soon};
use distlock_tower::IdempotencyLayer;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, Full};
use tower_http::compression::CompressionLayer;

use crate::support::{Reply, Work, ask, global, keyed, memory, open, post, serve};

contract!(
    a_replay_has_everything_but_cookies_and_hop_by_hop_headers,
    the_largest_response_is_replayed,
    a_larger_response_reaches_its_first_caller_and_never_runs_again,
);

const MIB: usize = 1024 * 1024;

fn patterned(size: usize) -> Bytes {
    (0..size).map(|index| (index % 251) as u8).collect()
}

async fn a_replay_has_everything_but_cookies_and_hop_by_hop_headers(store: &Fixture) {
    let app = serve(global(store.client().await), async || {
        let trailers = HeaderMap::from_iter([("x-sum".parse().unwrap(), HeaderValue::from(7))]);
        let body = Full::new(patterned(1000)).with_trailers(async { Some(Ok(trailers)) });
        Response::builder()
            .status(201)
            .header("link", "</first>")
            .header("link", "</second>")
            .header("x-latin", &b"caf\xe9"[..])
            .header("x-empty", "")
            .header("set-cookie", "session=1")
            .header("connection", "close, X-Hop")
            .header("x-hop", "1")
            .header("keep-alive", "timeout=5")
            .body(Body::new(body))
            .unwrap()
    });
    let (mut first, replay) = (post(&app, "key").await, post(&app, "key").await);
    assert_eq!((first.status, &first.body), (201, &patterned(1000)));
    assert_eq!(first.trailers.as_ref().unwrap()["x-sum"], "7");
    for name in ["set-cookie", "connection", "x-hop", "keep-alive"] {
        assert!(first.headers.remove(name).is_some(), "the first response lacks {name}");
    }
    assert!(first.headers.insert("idempotent-replayed", "true".parse().unwrap()).is_none());
    assert_eq!(
        (replay.status, replay.headers, replay.body, replay.trailers),
        (first.status, first.headers, first.body, first.trailers)
    );
}

async fn the_largest_response_is_replayed(store: &Fixture) {
    let app = serve(global(store.client().await), async || patterned(MIB));
    post(&app, "key").await;
    let replay = post(&app, "key").await;
    assert!(replay.is_replay() && replay.body == patterned(MIB));
}

async fn a_larger_response_reaches_its_first_caller_and_never_runs_again(store: &Fixture) {
    let layer = global(store.client().await);
    let data = patterned(5 * MIB);
    let chunks: Vec<_> = data.chunks(70_000).map(|chunk| data.slice_ref(chunk)).collect();
    let whole = data.clone();
    let sized = serve(layer.clone(), move || async move { whole });
    let chunked = serve(layer.clone(), move || async move {
        Body::from_stream(stream::iter(chunks).map(Ok::<_, Infallible>))
    });
    for (app, key) in [(sized, "sized"), (chunked, "chunked")] {
        assert!(post(&app, key).await.body == data, "{key}");
        assert_never_runs_again(&layer, key).await;
    }
}

async fn assert_never_runs_again(layer: &IdempotencyLayer, key: &str) {
    let work = Work::instant();
    let retry = post(&work.behind(layer.clone()), key).await;
    retry.assert_problem(500, "indeterminate");
    assert!(retry.text().contains("has run") && work.runs() == 0, "{retry:?}");
}

#[tokio::test]
async fn max_result_size_is_the_most_that_is_stored() {
    let layer = global(memory().await).max_result_size(3);
    let app = serve(layer.clone(), async || "four");
    post(&app, "key").await.assert_fresh("four");
    assert_never_runs_again(&layer, "key").await;
}

#[tokio::test]
async fn an_event_stream_and_a_slow_body_flow_before_they_end() {
    for (media, limit) in [("text/event-stream", secs(3600)), ("text/plain", millis(50))] {
        let (layer, work) = (global(memory().await).max_result_time(limit), Work::held());
        let rest = work.clone();
        let app = serve(layer.clone(), move || async move {
            let rest = stream::once(async { rest.run().await.map(|_| "rest") });
            let body = Body::from_stream(stream::iter([Ok("first")]).chain(rest));
            ([("content-type", media)], body)
        });
        let mut response = open(&app, keyed("key").body(Body::empty()).unwrap()).await;
        let first = soon("the first frame comes", response.frame()).await.unwrap().unwrap();
        assert_eq!(first.into_data().unwrap(), "first");
        assert_never_runs_again(&layer, "key").await;
        work.let_end();
        Reply::read(response).await.unwrap().assert_fresh("rest");
    }
}

#[tokio::test]
async fn a_body_that_breaks_is_not_replayed_as_a_short_success() {
    let layer = global(memory().await);
    let app = serve(layer.clone(), async || {
        Body::from_stream(stream::iter([Ok("half"), Err(IoError::other("the disk failed"))]))
    });
    let response = open(&app, keyed("key").body(Body::empty()).unwrap()).await;
    assert_eq!(Reply::read(response).await.unwrap_err().to_string(), "the disk failed");
    assert_never_runs_again(&layer, "key").await;
}

const RECEIPT: &str = "a receipt that is long enough to be worth compressing";

async fn accepting(app: &Router, encoding: &str) -> Reply {
    ask(app, keyed("key").header("accept-encoding", encoding)).await
}

#[tokio::test]
async fn compression_outside_suits_each_retry() {
    let app = serve(global(memory().await), async || RECEIPT).layer(CompressionLayer::new());
    let first = accepting(&app, "gzip").await;
    assert_eq!(first.headers["content-encoding"], "gzip");
    accepting(&app, "identity").await.assert_replay(RECEIPT);
    let again = accepting(&app, "gzip").await;
    assert!(again.is_replay() && again.body == first.body, "{again:?}");
}

#[tokio::test]
async fn compression_inside_never_gives_a_retry_an_encoding_it_did_not_accept() {
    let app = Router::new().fallback(async || RECEIPT).layer(CompressionLayer::new());
    let app = app.layer(global(memory().await));
    accepting(&app, "gzip").await;
    let retry = accepting(&app, "identity").await;
    assert_eq!(retry.headers.get("content-encoding"), None);
    retry.assert_replay(RECEIPT);
}
