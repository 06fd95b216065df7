//! The layer's settings. Those for waiting, crashes and sizes are tested with their topics.

use axum::http::{HeaderName, Method, Request, StatusCode};
use axum::response::IntoResponse;
use distlock::{ErrorKind, OnLost};
use distlock_tests::{PATIENCE, Rig, eventually, millis, secs, start};

use crate::support::{JSON, Work, ask, global, keyed, memory, post, send, serve, with_body};

#[tokio::test]
async fn header_names_where_the_key_is() {
    let layer = global(memory().await).header(HeaderName::from_static("x-request-id"));
    let app = Work::instant().behind(layer);
    let named = || Request::post("/").header("x-request-id", "key");
    ask(&app, named()).await.assert_fresh("1");
    ask(&app, named()).await.assert_replay("1");
    post(&app, "key").await.assert_fresh("2");
}

#[tokio::test]
async fn methods_replaces_those_that_are_covered() {
    let app = Work::instant().behind(global(memory().await).methods([Method::DELETE]));
    ask(&app, keyed("key").method("DELETE")).await.assert_fresh("1");
    ask(&app, keyed("key").method("DELETE")).await.assert_replay("1");
    post(&app, "key").await.assert_fresh("2");
}

#[tokio::test]
async fn required_refuses_only_covered_requests() {
    let app = Work::instant().behind(global(memory().await).required());
    ask(&app, Request::post("/")).await.assert_problem(400, "invalid");
    ask(&app, Request::get("/")).await.assert_fresh("1");
}

#[tokio::test]
async fn retain_ends_the_replays() {
    let app = Work::instant().behind(global(memory().await).retain(millis(50)));
    eventually("the key runs again", async || post(&app, "key").await.text() == "2").await;
}

#[tokio::test]
async fn store_if_frees_what_it_turns_down_and_adds_nothing() {
    let layer = global(memory().await).store_if(|head, _| head.status != StatusCode::NOT_FOUND);
    for (status, is_stored) in [(404, false), (401, false), (400, true)] {
        let status = StatusCode::from_u16(status).unwrap();
        let app = serve(layer.clone(), move || async move { status });
        post(&app, status.as_str()).await;
        let retry = post(&app, status.as_str()).await;
        assert_eq!((retry.status, retry.is_replay()), (status.as_u16(), is_stored));
    }
}

#[tokio::test]
async fn fingerprint_replaces_what_must_be_the_same() {
    let app = Work::instant().behind(global(memory().await).fingerprint(|_, body| [body[0]]));
    send(&app, with_body("key", JSON, "1 at noon")).await.assert_fresh("1");
    send(&app, with_body("key", "text/plain", "1 at night")).await.assert_replay("1");
    send(&app, with_body("key", JSON, "2 at noon")).await.assert_problem(422, "mismatch");
}

#[tokio::test]
async fn on_reject_renders_the_rejections() {
    let layer = global(memory().await).on_reject(|rejection| {
        assert_eq!(rejection.error().kind(), ErrorKind::Invalid);
        (StatusCode::IM_A_TEAPOT, rejection.status().as_u16().to_string()).into_response()
    });
    let reply = post(&Work::instant().behind(layer), "").await;
    assert_eq!((reply.status, reply.text()), (418, "400"));
}

#[tokio::test]
async fn on_lost_decides_whether_a_handler_outlives_its_claim() {
    let rig = Rig::start().await;
    let layer = global(rig.proxied_client().await).ttl(secs(1));
    let (cancelled, continued) = (Work::held(), Work::held());
    let patient = layer.clone().on_lost(OnLost::Continue);
    let first = start(post(&continued.behind(patient), "continued"));
    continued.until_started().await;
    let second = start(post(&cancelled.behind(layer), "cancelled"));
    cancelled.until_started().await;

    rig.proxy.refuse();
    second.await.unwrap().assert_problem(500, "lost");
    let successor = global(rig.direct_client().await).repeatable().wait(PATIENCE);
    let successor = serve(successor, async || "successor");
    post(&successor, "continued").await.assert_fresh("successor");

    rig.proxy.heal();
    continued.let_end();
    first.await.unwrap().assert_fresh("1");
    post(&successor, "continued").await.assert_replay("successor");
}
