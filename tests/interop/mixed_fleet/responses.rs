//! One version's HTTP requests, repeated on the other through `IdempotencyLayer`.

use distlock_tests::eventually;

use crate::fleet::Fleet;

everywhere!(a_response_is_replayed_whole);
on_one_server!(
    the_same_requests_are_the_same,
    a_request_in_progress_is_a_conflict,
    a_503_with_nothing_done_frees_the_key_and_a_500_does_not,
    a_killed_request_is_retried_as_attempt_two,
    at_most_once_blocks_a_crashed_key,
    a_response_that_is_too_large_is_not_run_again,
);

#[track_caller]
fn assert_starts(answer: String, start: &str) {
    assert!(answer.starts_with(start), "expected {start}, but got {answer}");
}

#[track_caller]
fn assert_rejected(answer: String, status: &str, code: &str) {
    assert!(answer.starts_with(status) && answer.contains(code), "{answer}");
}

async fn a_response_is_replayed_whole(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    let rest = r"x-tag=a x-tag=caf\xe9 x-tag=] [x-signed=a]";
    a.expect("post order", &format!("201 a:1 [set-cookie=visit=1 {rest}")).await;
    b.expect("post order", &format!("201 a:1 [idempotent-replayed=true {rest}")).await;
    assert_starts(b.ask(r#"post "order""#).await, "201 a:1");
    assert_starts(b.ask("post order account=8").await, "201 b:1");
}

async fn the_same_requests_are_the_same(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    let json = |body| format!("type=application/json body={body}");
    let form = |body| format!("type=application/x-www-form-urlencoded body={body}");
    let multipart = |boundary, value| {
        let part = format!(r#"Content-Disposition:form-data;name="n"||{value}"#);
        format!(
            "type=multipart/form-data;boundary={boundary} body=--{boundary}|{part}|--{boundary}--|"
        )
    };
    // A request, another spelling of it, and another request.
    let cases = [
        ["body=1", "body=1", "body=2"].map(str::to_owned),
        ["uri=/pay?a=1&b=2", "uri=/pay?b=%32&a=1", "uri=/refund?a=1&b=2"].map(str::to_owned),
        [r#"{"a":1,"b":["x"]}"#, r#"{"b":["\u0078"],"a":1}"#, r#"{"a":1.0,"b":["x"]}"#].map(json),
        ["a=1&b=2", "b=%32&a=1", "a=2&b=1"].map(form),
        [multipart("x", 1), multipart("y", 1), multipart("x", 2)],
    ];
    for (key, [request, respelt, other]) in cases.iter().enumerate() {
        assert_starts(a.ask(&format!("post {key} {request}")).await, "201 a:1");
        assert_starts(b.ask(&format!("post {key} {respelt}")).await, "201 a:1");
        assert_rejected(b.ask(&format!("post {key} {other}")).await, "422", "mismatch");
    }
}

async fn a_request_in_progress_is_a_conflict(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    a.begin("post order").await;
    assert_rejected(b.ask("post order").await, "409", "in_progress");
    assert_starts(a.complete().await, "201 a:1");
    assert_starts(b.ask("post order").await, "201 a:1");
}

async fn a_503_with_nothing_done_frees_the_key_and_a_500_does_not(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    assert_starts(a.ask("post order status=503 nothing_done").await, "503 a:1");
    assert_starts(b.ask("post order status=500").await, "500 b:1");
    assert_starts(a.ask("post order").await, "500 b:1");
}

async fn a_killed_request_is_retried_as_attempt_two(fleet: &Fleet) {
    assert_starts(retry_after_a_kill(fleet, "post order repeatable").await, "201 b:2");
}

async fn at_most_once_blocks_a_crashed_key(fleet: &Fleet) {
    let answer = retry_after_a_kill(fleet, "post order at_most_once").await;
    assert_rejected(answer, "500", "indeterminate");
}

/// The first answer that is no conflict.
async fn retry_after_a_kill(fleet: &Fleet, request: &str) -> String {
    let (mut a, mut b) = fleet.pair().await;
    a.begin(&format!("{request} ttl=2000")).await;
    a.kill().await;
    let mut answer = String::new();
    eventually("the claim ends", async || {
        answer = b.ask(request).await;
        !answer.starts_with("409")
    })
    .await;
    answer
}

async fn a_response_that_is_too_large_is_not_run_again(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    assert_starts(a.ask("post order max_size=2").await, "201 a:1");
    assert_rejected(b.ask("post order").await, "500", "indeterminate");
}
