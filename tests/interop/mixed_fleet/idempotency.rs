//! One version's function calls, repeated on the other. A result names its process and attempt.

use crate::fleet::Fleet;

everywhere!(a_result_is_replayed, a_duplicate_is_refused_or_waits);
on_one_server!(
    the_attribute_has_one_scope,
    an_error_with_nothing_done_frees_the_key,
    a_cancelled_call_is_retried_as_attempt_two,
    a_living_call_keeps_its_claim,
    a_killed_call_is_retried_as_attempt_two,
    a_paused_call_cannot_replace_its_successors_result,
    at_most_once_blocks_a_crashed_key,
    a_result_that_is_too_large_is_not_run_again,
);

async fn a_result_is_replayed(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    let call = r#"once call order payload={"cents":1.5,"items":["é",null,true,{"n":-1}]}"#;
    a.expect(call, "a:1").await;
    b.expect(call, "a:1").await;
    b.expect(&call.replace("1.5", "2.5"), "Mismatch").await;
    b.expect("once call order", "Mismatch").await;

    b.expect("once forget order", "true").await;
    b.expect("once call order", "b:1").await;
    a.expect("once call order", "b:1").await;
}

async fn the_attribute_has_one_scope(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    a.expect("once function order", "a:1").await;
    b.expect("once function order", "a:1").await;
    b.expect("once method order", "b:1").await;
    a.expect("once method order", "b:1").await;
}

async fn a_duplicate_is_refused_or_waits(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    a.begin("once call order payload=1").await;
    b.does("start waiter once call order payload=1 wait=60000").await;
    b.expect("once call order payload=1", "InProgress").await;
    b.expect("once call order payload=2", "Mismatch").await;
    b.expect("once forget order", "InProgress").await;
    assert_eq!(a.complete().await, "a:1");
    b.expect("await waiter", "a:1").await;
}

async fn an_error_with_nothing_done_frees_the_key(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    a.expect("once call order payload=1 decline nothing_done", "declined").await;
    b.expect("once call order payload=2", "b:1").await;
}

async fn a_cancelled_call_is_retried_as_attempt_two(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    a.begin("once call order repeatable").await;
    a.does("abort work").await;
    b.expect("once call order repeatable wait=60000", "b:2").await;
}

async fn a_living_call_keeps_its_claim(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    a.begin("once call order ttl=3000").await;
    b.expect("once call order wait=4000", "InProgress").await;
    assert_eq!(a.complete().await, "a:1");
}

async fn a_killed_call_is_retried_as_attempt_two(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    a.begin("once call order repeatable payload=1 ttl=2000").await;
    a.kill().await;
    b.expect("once call order repeatable payload=2", "Mismatch").await;
    b.expect("once call order repeatable payload=1 wait=60000", "b:2").await;
    fleet.first("c").await.expect("once call order payload=1", "b:2").await;
}

async fn a_paused_call_cannot_replace_its_successors_result(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    a.begin("once call order repeatable ttl=2000").await;
    a.worker.pause();
    b.expect("once call order repeatable wait=60000", "b:2").await;
    a.worker.resume();
    assert_eq!(a.complete().await, "Lost");
    a.expect("once call order", "b:2").await;
}

async fn at_most_once_blocks_a_crashed_key(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    a.begin("once call order at_most_once ttl=2000").await;
    a.kill().await;
    b.expect("once call order at_most_once wait=60000", "Indeterminate").await;
    b.expect("once forget order", "true").await;
    b.expect("once call order at_most_once", "b:1").await;
}

async fn a_result_that_is_too_large_is_not_run_again(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    a.expect("once call order max_size=2", "a:1").await;
    b.expect("once call order", "Indeterminate").await;
}
