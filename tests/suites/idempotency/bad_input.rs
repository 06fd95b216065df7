//! Requests that are malformed, too large or too slow.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::{Body, Bytes};
use axum::http::{HeaderValue, Request};
use distlock_tests::millis;
use futures_util::{StreamExt, stream};

use crate::support::{JSON, Work, ask, global, keyed, memory, post, send, serve, with_body};

const MIB: usize = 1024 * 1024;

fn stalled() -> Body {
    Body::from_stream(stream::iter([Ok::<_, Infallible>("{")]).chain(stream::pending()))
}

#[tokio::test]
async fn a_bad_key_gets_a_400_that_does_not_quote_it() {
    let app = Work::instant().behind(global(memory().await));
    let (long, long_quoted) = ("evil".repeat(64), format!("\"{}\"", "evil".repeat(64)));
    let keys: [&[u8]; 11] = [
        b"",
        b" ",
        br#""""#,
        long.as_bytes(),
        long_quoted.as_bytes(),
        br#""evil"#,
        br#""evil"x"#,
        br#""evil\n""#,
        br#""evil", "twin""#,
        b"evil, twin",
        b"evil\xff",
    ];
    let single = keys.map(|key| {
        Request::post("/").header("idempotency-key", HeaderValue::from_bytes(key).unwrap())
    });
    for head in single.into_iter().chain([keyed("evil").header("idempotency-key", "evil")]) {
        let reply = ask(&app, head).await;
        reply.assert_problem(400, "invalid");
        assert!(!format!("{reply:?}").contains("evil"), "{reply:?}");
    }
    post(&app, &"k".repeat(255)).await.assert_fresh("1");
}

#[tokio::test]
async fn a_body_past_the_limit_gets_a_413_before_it_is_all_read() {
    let app = Work::instant().behind(global(memory().await));
    let read = Arc::new(AtomicUsize::new(0));
    let counter = read.clone();
    let endless = stream::repeat_with(move || {
        counter.fetch_add(1024, Ordering::SeqCst);
        Ok::<_, Infallible>(Bytes::from_static(&[b' '; 1024]))
    });
    let reply = send(&app, with_body("key", JSON, Body::from_stream(endless))).await;
    reply.assert_problem(413, "invalid");
    assert!(reply.text().contains("2097152"), "{reply:?}");
    assert_eq!(read.load(Ordering::SeqCst), 2 * MIB + 1024);

    let sized = |size| with_body("key", "text/plain", vec![b'a'; size]);
    send(&app, sized(2 * MIB + 1)).await.assert_problem(413, "invalid");
    send(&app, sized(2 * MIB)).await.assert_fresh("1");
}

#[tokio::test]
async fn a_body_that_falls_short_leaves_the_key_unused() {
    let layer = global(memory().await).max_request_time(millis(50)).max_request_size(4);
    let app = Work::instant().behind(layer);
    let broken = Body::from_stream(stream::iter([Ok("{"), Err(std::io::Error::other("reset"))]));
    for (body, status) in [(stalled(), 408), (broken, 400), (Body::from("12345"), 413)] {
        send(&app, with_body("key", JSON, body)).await.assert_problem(status, "invalid");
    }
    send(&app, with_body("key", JSON, "{}")).await.assert_fresh("1");
}

#[tokio::test]
async fn the_body_of_a_request_with_no_key_is_not_waited_for() {
    let app = Work::instant().behind(global(memory().await));
    send(&app, Request::post("/").body(stalled()).unwrap()).await.assert_fresh("1");
}

#[tokio::test]
async fn a_body_that_cannot_be_parsed_reaches_the_handler_and_counts_as_bytes() {
    let app = serve(global(memory().await), async |body: Bytes| body);
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let cases: [(&str, Vec<u8>); 9] = [
        (JSON, br#"{"amount":"#.into()),
        (JSON, br#"{"amount":1}{}"#.into()),
        (JSON, b"\"caf\xe9\"".into()),
        (JSON, br#""\ud800""#.into()),
        (JSON, nested(129).into()),
        (JSON, nested(500_000).into()),
        ("application/json; charset=utf-16", b"{}".into()),
        ("not a media type", b"{}".into()),
        ("multipart/form-data; boundary=b", b"--b\r\nno end".into()),
    ];
    for (key, (media, body)) in cases.into_iter().enumerate() {
        let request = |body: &[u8]| with_body(&key.to_string(), media, body.to_vec());
        assert!(send(&app, request(&body)).await.body == body, "case {key}");
        assert!(send(&app, request(&body)).await.is_replay(), "case {key}");
        assert_eq!(send(&app, request(&[&body, &b" "[..]].concat())).await.status, 422, "{key}");
    }
    send(&app, with_body("deepest", JSON, nested(128))).await;
    assert!(send(&app, with_body("deepest", JSON, nested(128) + " ")).await.is_replay());
}
