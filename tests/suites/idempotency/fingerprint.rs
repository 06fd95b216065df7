//! Which differences between two requests count.

use axum::Router;
use axum::routing::post;

use crate::support::{FORM, JSON, Work, ask, global, keyed, memory, send, with_body};

/// Whether the layer takes the second media type and body for a retry of the first.
pub async fn is_retry(first: (&str, &str), second: (&str, &str)) -> bool {
    let app = Work::instant().behind(global(memory().await));
    send(&app, with_body("key", first.0, first.1.to_owned())).await.assert_fresh("1");
    let reply = send(&app, with_body("key", second.0, second.1.to_owned())).await;
    assert!(reply.is_replay() || reply.status == 422, "{reply:?}");
    reply.is_replay()
}

#[tokio::test]
async fn method_path_and_query_count() {
    let app = Work::instant().behind(global(memory().await));
    let at = |uri| keyed("key").uri(uri);
    ask(&app, at("/payments?a=1&b=x+y")).await.assert_fresh("1");
    ask(&app, at("/payments?b=x%20y&a=1")).await.assert_replay("1");
    let patch = at("/payments?a=1&b=x+y").method("PATCH");
    for other in [at("/refunds?a=1&b=x+y"), at("/payments?a=2&b=x+y"), at("/payments"), patch] {
        ask(&app, other).await.assert_problem(422, "mismatch");
    }
}

#[tokio::test]
async fn the_prefix_of_a_nested_router_counts() {
    let inner = Router::new().route("/new", post(async || "made")).layer(global(memory().await));
    let app = Router::new().nest("/payments", inner.clone()).nest("/refunds", inner);
    ask(&app, keyed("key").uri("/payments/new")).await.assert_fresh("made");
    ask(&app, keyed("key").uri("/refunds/new")).await.assert_problem(422, "mismatch");
}

#[tokio::test]
async fn the_media_type_counts_and_its_spelling_does_not() {
    assert!(is_retry((JSON, "{}"), ("Application/JSON; charset=\"UTF-8\"", "{ }")).await);
    for spaced in ["application/json ; charset=utf-8", "application/json;\tcharset=utf-8 ;"] {
        assert!(is_retry((JSON, "{}"), (spaced, "{ }")).await, "{spaced}");
    }
    assert!(is_retry(("application/x+json", "{}"), ("application/x+json", "{ }")).await);
    for other in ["text/plain", "application/json; v=2", "application/json; charset=utf-16"] {
        assert!(!is_retry((JSON, "{}"), (other, "{}")).await, "{other}");
    }
}

#[tokio::test]
async fn values_that_a_lossy_parser_would_confuse_differ() {
    for (media, one, other) in [
        (JSON, "9007199254740992", "9007199254740993"),
        (JSON, "123456789012345678901234567890", "123456789012345678901234567891"),
        (JSON, "0.10000000000000000001", "0.10000000000000000002"),
        (JSON, r#"{"a":1,"a":2}"#, r#"{"a":2,"a":1}"#),
        (JSON, r#"{"a":1,"a":2}"#, r#"{"a":2}"#),
        (JSON, r#"{"a":null}"#, "{}"),
        (JSON, "[1,23]", "[12,3]"),
        (JSON, "[[1],2]", "[[1,2]]"),
        (JSON, "1", r#""1""#),
        (FORM, "a=%FE", "a=%FF"),
        (FORM, "a=1&a=2", "a=2&a=1"),
        (FORM, "a=1&b=2", "a=1%26b=2"),
        (FORM, "a=%2B", "a=+"),
    ] {
        assert!(!is_retry((media, one), (media, other)).await, "{one} and {other}");
    }
}

#[tokio::test]
async fn a_multipart_files_name_counts() {
    let media = "multipart/form-data; boundary=b";
    let file = |name| {
        format!("--b\r\nContent-Disposition: form-data; name=f; filename={name}\r\n\r\n1\r\n--b--")
    };
    assert!(!is_retry((media, &file("one")), (media, &file("two"))).await);
}

#[tokio::test]
async fn every_byte_of_an_unusual_part_counts() {
    let media = "multipart/mixed; boundary=b";
    for part in [
        "\r\nAMOUNT\r\n\r\nrest",
        "A: AMOUNT\r\nA: 0\r\n\r\n",
        "A: 0\n\nAMOUNT\r\n\r\n",
        "\r\n\r\n--b--AMOUNT",
    ] {
        let body = |amount| format!("--b\r\n{}\r\n--b--", part.replace("AMOUNT", amount));
        assert!(!is_retry((media, &body("100")), (media, &body("999"))).await, "{part:?}");
    }
}
