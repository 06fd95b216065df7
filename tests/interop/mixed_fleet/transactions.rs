//! Transactional work and fences on PostgreSQL. Each attempt writes a row with its process's label.

use crate::fleet::Fleet;

on_postgres!(
    a_commit_shows_its_row_result_and_queue_together,
    an_error_commits_nothing,
    a_killed_attempt_commits_nothing,
    a_paused_attempt_is_ended_by_its_successor,
    a_later_holders_fence_ends_an_earlier_transaction,
);

async fn a_commit_shows_its_row_result_and_queue_together(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    b.number("queue schedule unpaid reminder delay=3600000").await;
    a.begin("once call order transactional payload=1 send=receipt unschedule=unpaid").await;
    b.does("start waiter once call order transactional payload=1 wait=60000").await;
    b.expect("once call order transactional payload=1", "InProgress").await;
    b.expect("queue counts", "ready=0 delayed=1 in_flight=0 dead=0").await;

    assert_eq!(a.complete().await, "a:1");
    b.expect("await waiter", "a:1").await;
    b.expect("once call order transactional payload=2", "Mismatch").await;
    b.expect("once charges", "a").await;
    b.expect("queue counts", "ready=1 delayed=0 in_flight=0 dead=0").await;
    assert!(b.ask("queue recv").await.starts_with("receipt 1 "));
}

async fn an_error_commits_nothing(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    a.expect("once call order transactional decline", "declined").await;
    // Whether the failure counts as an attempt is up to the version that met it.
    let result = b.ask("once call order transactional").await;
    assert!(result.starts_with("b:"), "{result}");
    a.expect("once call order transactional", &result).await;
    a.expect("once charges", "b").await;
}

async fn a_killed_attempt_commits_nothing(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    a.begin("once call order transactional ttl=2000").await;
    a.kill().await;
    b.expect("once call order transactional wait=60000", "b:2").await;
    b.expect("once charges", "b").await;
}

async fn a_paused_attempt_is_ended_by_its_successor(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    b.number("queue schedule unpaid reminder delay=3600000").await;
    // Its transaction locks the timer, so the successor can commit only by ending it.
    a.begin("once call order transactional unschedule=unpaid ttl=2000").await;
    a.worker.pause();
    b.expect("once call order transactional unschedule=unpaid wait=60000", "b:2").await;
    a.worker.resume();
    assert_eq!(a.complete().await, "Lost");
    a.expect("once call order transactional", "b:2").await;
    a.expect("once charges", "b").await;
}

async fn a_later_holders_fence_ends_an_earlier_transaction(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    a.acquire("stock").await;
    a.begin("lock fence stock").await;
    b.expect("lock force stock", "true").await;
    b.acquire("stock ttl=3000").await;
    b.does("lock fence stock").await;
    assert_eq!(a.complete().await, "aborted");
}
