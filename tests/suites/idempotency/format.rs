//! Version 1 of the stored format. Records outlive a deployment, so a release that fails one of
//! these tests would charge twice or refuse retries. Do not update the digests.

use axum::Router;
use axum::body::Body;
use distlock::{ErrorKind, Idempotent};
use distlock_tests::{Fixture, assert_fails, contract};
use distlock_tower::{IdempotencyLayer, Scope};
use serde_json::json;

use crate::support::{FORM, JSON, Reply, Work, attempt_number, keyed, send};

contract!(redis:
    a_call_writes_version_1,
    a_request_writes_version_1,
    a_stored_call_is_replayed,
    a_stored_response_is_replayed,
    a_response_that_was_stored_for_a_spaced_media_type_is_replayed,
    a_result_that_was_not_stored_is_not_run_again,
    a_running_record_refuses_a_duplicate,
    a_crashed_record_keeps_its_fingerprint_and_its_count,
    a_record_that_cannot_be_read_is_an_error_and_no_run,
);

const CALL_ID: &str = "3c1c973c897393c088e788c4357054e817f04392389577f549e0264055467c57";
const CALL_PRINT: &str = "5be73ff4ed3d9bcffbac608c75e769cb131c91ebd4441f629008775ce0feaf95";
const REQUEST_ID: &str = "bc13e748f4210ed3bc50c2bf087d5bb515bcc015b5e2a09042f0892d23e99ab4";
const ORDER: &str = r#"{"currency":"EUR","amount":100,"tags":[true,"é"]}"#;
const JSON_PRINT: &str = "85c0faa889e23db07c066761ecb776506dab961db2e6c803dd9efe74060daccd";
const FORM_PRINT: &str = "2c5d63fb318a15fa211aac7b2ad5dbff1861d91f43d67c56adbcfd5aca8d9cd9";
const PARTS_PRINT: &str = "c3cd8b9b7e2dcc9cf3063ba964544cf728c18e86d92a0d4b7290120c02d5b4db";
const BYTES_PRINT: &str = "8b85a922d456c41aa59ba5d8c3ab61c5b7909f088f6cf0739130ea1d5a323a23";
/// Of `ORDER` as `application/json ; charset=utf-8`, which version 0.1 took for plain bytes.
const SPACED_PRINT: &str = "4cd31b19b9f605ef20af9c54ad9ffee8ea20f3e2f2ac0c361cae054e9cfca79a";
const RESPONSE: &[u8] =
    b"=\x00\xc9\0\0\0\x08location\0\0\0\x02/7\0\0\0\0\0\0\0\x05x-sum\0\0\0\x019\0\0\0\0paid";

pub fn record_key(store: &Fixture, id: &str) -> String {
    format!("{}:once:{id}", store.prefix())
}

async fn call(store: &Fixture) -> Idempotent {
    let order = json!({"currency": "EUR", "amount": 100});
    store.client().await.idempotent("charges", "order-7").payload(&order)
}

async fn layer(store: &Fixture) -> IdempotencyLayer {
    IdempotencyLayer::new(store.client().await, Scope::from_fn(|_| Some("account-1")))
}

async fn request(app: &Router, media: &str, body: &'static str) -> Reply {
    let head = keyed("order-7").uri("/payments?b=2&a=1").header("content-type", media);
    send(app, head.body(Body::from(body)).unwrap()).await
}

async fn load(store: &Fixture, id: &str, version: &str, fingerprint: &str, result: &[u8]) {
    let key = record_key(store, id);
    let mut command = redis::cmd("HSET");
    command.arg(&key).arg(&["v", version, "fingerprint", fingerprint, "attempt", "1"]);
    command.arg(&["owner", "0123:1:ended", "until", "0", "retain", "86400000"]);
    command.arg("result").arg(result);
    command.exec_async(&mut store.server_of(&key).connection().await).await.unwrap();
}

/// A record of `call` in its second attempt, with no result.
async fn load_unfinished(store: &Fixture, owner: &str, until: &str) {
    let key = record_key(store, CALL_ID);
    let mut command = vec!["HSET", &key, "v", "1", "fingerprint", CALL_PRINT, "attempt", "2"];
    command.extend(["owner", owner, "until", until, "retain", "86400000", "waited", "1"]);
    store.server_of(&key).query::<()>(&command).await;
}

async fn field<T: redis::FromRedisValue>(store: &Fixture, id: &str, name: &str) -> T {
    let key = record_key(store, id);
    store.server_of(&key).query(&["HGET", &key, name]).await
}

async fn a_call_writes_version_1(store: &Fixture) {
    call(store).await.run(attempt_number()).await.unwrap();
    for (name, value) in [
        ("v", "1"),
        ("fingerprint", CALL_PRINT),
        ("attempt", "1"),
        ("until", "0"),
        ("retain", "86400000"),
        ("result", "=1"),
    ] {
        assert_eq!(field::<String>(store, CALL_ID, name).await, value, "{name}");
    }
    let key = record_key(store, CALL_ID);
    let seconds_left: u64 = store.server_of(&key).query(&["TTL", &key]).await;
    assert!((86_300..=86_400).contains(&seconds_left), "{seconds_left}");
}

async fn a_request_writes_version_1(store: &Fixture) {
    let layer = layer(store).await;
    let app = Work::instant().behind(layer.clone());
    let parts = "--b\r\nContent-Disposition: form-data; name=\"amount\"\r\n\r\n100\r\n--b--\r\n";
    for (media, body, fingerprint) in [
        (JSON, ORDER, JSON_PRINT),
        (FORM, "currency=EUR&amount=100", FORM_PRINT),
        ("multipart/form-data; boundary=b", parts, PARTS_PRINT),
        ("text/plain; charset=latin1; v=2", "100", BYTES_PRINT),
    ] {
        layer.forget("account-1", "order-7").await.unwrap();
        request(&app, media, body).await;
        assert_eq!(field::<String>(store, REQUEST_ID, "fingerprint").await, fingerprint, "{media}");
    }
    assert_eq!(
        field::<Vec<u8>>(store, REQUEST_ID, "result").await.escape_ascii().to_string(),
        b"=\x00\xc8\0\0\0\x0ccontent-type\0\0\0\x19text/plain; charset=utf-8\0\0\0\0\0\0\0\x004"
            .escape_ascii()
            .to_string()
    );
}

async fn a_stored_call_is_replayed(store: &Fixture) {
    load(store, CALL_ID, "1", CALL_PRINT, b"=41").await;
    assert_eq!(call(store).await.run(attempt_number()).await.unwrap(), 41);
}

async fn a_stored_response_is_replayed(store: &Fixture) {
    load(store, REQUEST_ID, "1", JSON_PRINT, RESPONSE).await;
    let reply = request(&Work::instant().behind(layer(store).await), JSON, ORDER).await;
    reply.assert_replay("paid");
    assert_eq!((reply.status, reply.headers["location"].as_bytes()), (201, &b"/7"[..]));
    assert_eq!(reply.trailers.unwrap()["x-sum"], "9");
}

async fn a_response_that_was_stored_for_a_spaced_media_type_is_replayed(store: &Fixture) {
    load(store, REQUEST_ID, "1", SPACED_PRINT, RESPONSE).await;
    let app = Work::instant().behind(layer(store).await);
    request(&app, "application/json ; charset=utf-8", ORDER).await.assert_replay("paid");
    request(&app, "application/json ; charset=utf-8", "{}").await.assert_problem(422, "mismatch");
}

async fn a_result_that_was_not_stored_is_not_run_again(store: &Fixture) {
    let work = Work::instant();
    // With no cause after the mark.
    load(store, CALL_ID, "1", CALL_PRINT, b"!").await;
    assert_fails(call(store).await.run(work.clone().run()).await, ErrorKind::Indeterminate);
    load(store, REQUEST_ID, "1", JSON_PRINT, b"!").await;
    let app = work.behind(layer(store).await);
    request(&app, JSON, ORDER).await.assert_problem(500, "indeterminate");
    assert_eq!(work.runs(), 0);
}

async fn a_running_record_refuses_a_duplicate(store: &Fixture) {
    load_unfinished(store, "0123:1", "4000000000000").await;
    assert_fails(call(store).await.run(attempt_number()).await, ErrorKind::InProgress);
}

async fn a_crashed_record_keeps_its_fingerprint_and_its_count(store: &Fixture) {
    let once = call(store).await;
    // One whose process died, and one that was cancelled.
    for (owner, until) in [("0123:1", "1700000000000"), ("0123:1:ended", "0")] {
        load_unfinished(store, owner, until).await;
        assert_fails(once.clone().payload(&1).run(attempt_number()).await, ErrorKind::Mismatch);
        assert_fails(once.run(attempt_number()).await, ErrorKind::Indeterminate);
        assert_eq!(once.clone().repeatable().run(attempt_number()).await.unwrap(), 3);
        assert!(once.forget().await.unwrap());
    }
}

async fn a_record_that_cannot_be_read_is_an_error_and_no_run(store: &Fixture) {
    let (once, work) = (call(store).await, Work::instant());
    for (version, result) in [("2", "=41"), ("1", ""), ("1", "?41"), ("1", "={")] {
        load(store, CALL_ID, version, CALL_PRINT, result.as_bytes()).await;
        assert_fails(once.run(work.clone().run()).await, ErrorKind::Config);
    }
    let key = record_key(store, CALL_ID);
    store.server_of(&key).query::<()>(&["SET", &key, "not a hash"]).await;
    assert_fails(once.run(work.clone().run()).await, ErrorKind::Config);

    let app = work.behind(layer(store).await);
    for length in 0..RESPONSE.len() - "paid".len() {
        load(store, REQUEST_ID, "1", JSON_PRINT, &RESPONSE[..length]).await;
        request(&app, JSON, ORDER).await.assert_problem(500, "config");
    }
    assert_eq!(work.runs(), 0);
    assert!(once.forget().await.unwrap());
    assert_eq!(once.run(work.run()).await.unwrap(), 1);
}
