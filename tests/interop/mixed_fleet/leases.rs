//! Each version honours the other's deadlines: no sooner and not for ever.

use std::time::Instant;

use distlock_tests::secs;

use crate::fleet::Fleet;

everywhere!(a_living_holder_keeps_a_lock_that_was_passed_to_it);
on_one_server!(
    a_killed_holders_lock_comes_back,
    a_killed_readers_share_comes_back,
    a_killed_holders_permit_comes_back,
    a_short_ttl_does_not_shorten_a_long_one,
    a_paused_holder_is_fenced_off,
    a_fixed_lease_ends_for_its_holder_first,
    hold_at_least_outlasts_the_release,
);

pub async fn a_living_holder_keeps_a_lock_that_was_passed_to_it(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    a.acquire("stock").await;
    b.does("start waiter lock acquire stock ttl=3000").await;
    // Gives `b` the time to line up. Redisson mode has no line to look at.
    fleet.first("c").await.waits_in_vain("stock wait=300").await;
    a.does("lock release stock").await;
    b.admitted().await;
    a.waits_in_vain("stock wait=4500").await;
    b.does("lock write stock").await;
}

pub async fn a_killed_holders_lock_comes_back(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    let asked = Instant::now();
    let token = a.acquire("stock ttl=2000").await;
    a.kill().await;
    assert!(b.acquire("stock").await > token);
    assert!(asked.elapsed() >= secs(2), "the lease was cut short");
}

async fn a_killed_readers_share_comes_back(fleet: &Fleet) {
    let ((mut a, mut b), mut c) = (fleet.pair().await, fleet.second("c").await);
    a.acquire("stock read ttl=2000").await;
    let token = b.acquire("stock read ttl=3600000").await;
    c.line_up("stock", 1).await;
    a.kill().await;
    c.until("lock holders stock", &format!("b:{token}")).await;
    b.does("lock release stock").await;
    assert!(c.admitted().await > token);
}

async fn a_killed_holders_permit_comes_back(fleet: &Fleet) {
    let ((mut a, mut b), mut c) = (fleet.pair().await, fleet.second("c").await);
    a.acquire("stock permits=2 ttl=2000").await;
    b.acquire("stock permits=2 ttl=3600000").await;
    c.line_up("stock permits=2", 1).await;
    a.kill().await;
    c.admitted().await;
    b.does("lock write stock").await;
    fleet.first("d").await.expect("lock try stock permits=2", "taken").await;
}

async fn a_short_ttl_does_not_shorten_a_long_one(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    let token = a.acquire("stock read ttl=3600000").await;
    b.acquire("stock read ttl=1000 fixed").await;
    b.until("lock holders stock", &format!("a:{token}")).await;
    b.waits_in_vain("stock ttl=100 wait=3000").await;
    a.does("lock write stock").await;
}

pub async fn a_paused_holder_is_fenced_off(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    let stale = a.acquire("stock ttl=1000").await;
    a.worker.pause();
    let token = b.acquire("stock").await;
    assert!(token > stale);
    a.worker.resume();
    a.expect("lock write stock", "Lost").await;
    a.ask("lock release stock").await;
    a.expect("lock holders stock", &format!("b:{token}")).await;
    b.does("lock write stock").await;
}

pub async fn a_fixed_lease_ends_for_its_holder_first(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    let token = a.acquire("stock ttl=2000 fixed").await;
    assert!(b.acquire("stock").await > token);
    a.expect("lock is_held stock", "false").await;
}

pub async fn hold_at_least_outlasts_the_release(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    a.acquire("ledger at_least=3600000").await;
    a.does("lock release ledger").await;
    b.expect("lock try ledger at_least=3600000", "taken").await;
    b.expect("lock force ledger", "true").await;
    b.expect("lock try ledger", "free").await;

    let asked = Instant::now();
    let token = a.acquire("stock at_least=2100").await;
    b.does("start waiter lock acquire stock").await;
    a.does("lock release stock").await;
    assert!(b.admitted().await > token);
    assert!(asked.elapsed() >= secs(2), "the lock was not kept");
}
