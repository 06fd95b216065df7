//! Which requests the layer runs, replays and refuses.

use axum::http::Request;
use distlock_tests::{Fixture, PATIENCE, contract, start};
use distlock_tower::{IdempotencyLayer, Scope};

use crate::support::{JSON, Work, ask, global, keyed, memory, post, send, with_body};

contract!(
    a_retry_is_a_replay_on_any_server,
    a_duplicate_gets_a_409_or_waits,
    another_amount_gets_a_422,
    two_users_with_one_key_each_get_their_own_run,
    a_function_and_a_request_share_no_record,
);
contract!(redis: neither_scope_nor_key_nor_request_reaches_redis);

async fn a_retry_is_a_replay_on_any_server(store: &Fixture) {
    let work = Work::instant();
    post(&work.behind(global(store.client().await)), "key").await.assert_fresh("1");
    let other = work.behind(global(store.client().await));
    post(&other, "key").await.assert_replay("1");
    post(&other, "next-key").await.assert_fresh("2");
}

async fn a_duplicate_gets_a_409_or_waits(store: &Fixture) {
    let (layer, work) = (global(store.client().await), Work::held());
    let app = work.behind(layer.clone());
    let first = start(post(&app, "key"));
    work.until_started().await;
    let waiters = [layer.clone().wait(PATIENCE), layer.wait_forever()]
        .map(|layer| start(post(&work.behind(layer), "key")));

    let duplicate = post(&app, "key").await;
    duplicate.assert_problem(409, "in_progress");
    assert_eq!(duplicate.headers["retry-after"], "10");

    work.let_end();
    first.await.unwrap().assert_fresh("1");
    for waiter in waiters {
        waiter.await.unwrap().assert_replay("1");
    }
}

async fn another_amount_gets_a_422(store: &Fixture) {
    let app = Work::instant().behind(global(store.client().await));
    send(&app, with_body("key", JSON, r#"{"amount":100}"#)).await.assert_fresh("1");
    send(&app, with_body("key", JSON, r#"{"amount":999}"#)).await.assert_problem(422, "mismatch");
    send(&app, with_body("key", JSON, r#"{"amount":100}"#)).await.assert_replay("1");
}

async fn two_users_with_one_key_each_get_their_own_run(store: &Fixture) {
    let layer = IdempotencyLayer::new(store.client().await, Scope::header("x-user"));
    let app = Work::instant().behind(layer.clone());
    let as_user = async |user| ask(&app, keyed("key").header("x-user", user)).await;
    as_user("one").await.assert_fresh("1");
    as_user("two").await.assert_fresh("2");
    as_user("one").await.assert_replay("1");

    assert!(layer.forget("one", "key").await.unwrap());
    as_user("one").await.assert_fresh("3");
    as_user("two").await.assert_replay("2");
}

async fn a_function_and_a_request_share_no_record(store: &Fixture) {
    let (client, work) = (store.client().await, Work::instant());
    client.idempotent("one", "key").run(work.clone().run()).await.unwrap();
    let app = work.behind(IdempotencyLayer::new(client, Scope::from_fn(|_| Some("one"))));
    post(&app, "key").await.assert_fresh("2");
}

async fn neither_scope_nor_key_nor_request_reaches_redis(store: &Fixture) {
    let scope = Scope::from_fn(|_| Some("secret-token"));
    let app = Work::instant().behind(IdempotencyLayer::new(store.client().await, scope));
    send(&app, with_body("secret-key", "text/plain", "secret-body")).await.assert_fresh("1");

    let key = crate::format::record_key(store, SECRET_ID);
    let fields: Vec<Vec<u8>> = store.server_of(&key).query(&["HGETALL", &key]).await;
    let stored = String::from_utf8_lossy(&fields.concat()).into_owned();
    assert!(stored.contains("result") && !stored.contains("secret"), "{stored}");
}

const SECRET_ID: &str = "757db8fb1d9beb2a1872d930fab4dbbf2d3b3edb1eb8aec1664c607338dbbf29";

#[tokio::test]
async fn a_keyed_request_with_no_single_scope_is_refused() {
    let work = Work::instant();
    let app = work.behind(IdempotencyLayer::new(memory().await, Scope::header("x-user")));
    let twice = keyed("key").header("x-user", "one").header("x-user", "two");
    for head in [keyed("key"), keyed("key").header("x-user", ""), twice] {
        ask(&app, head).await.assert_problem(400, "invalid");
    }
    ask(&app, Request::post("/payments")).await.assert_fresh("1");
}

#[tokio::test]
async fn quoted_and_bare_keys_are_one_key() {
    let app = Work::instant().behind(global(memory().await));
    for (bare, quoted) in [("8e03-978e", r#""8e03-978e""#), (r#"a"\b"#, r#""a\"\\b""#)] {
        let first = post(&app, bare).await;
        post(&app, quoted).await.assert_replay(first.text());
    }
}

#[tokio::test]
async fn only_post_and_patch_with_a_key_are_covered() {
    let app = Work::instant().behind(global(memory().await));
    for method in ["POST", "PATCH", "GET", "PUT", "DELETE"] {
        ask(&app, keyed(method).method(method)).await;
        let is_replay = ask(&app, keyed(method).method(method)).await.is_replay();
        assert_eq!(is_replay, matches!(method, "POST" | "PATCH"), "{method}");
    }
    ask(&app, Request::post("/payments")).await.assert_fresh("9");
    ask(&app, Request::post("/payments")).await.assert_fresh("10");
}

#[tokio::test]
async fn a_second_layer_whose_options_could_not_apply_is_refused() {
    let layer = global(memory().await);
    let work = Work::instant();
    let app = work.behind(layer.clone().at_most_once()).layer(layer);
    post(&app, "key").await.assert_problem(500, "config");
    assert_eq!(work.runs(), 0);
}
