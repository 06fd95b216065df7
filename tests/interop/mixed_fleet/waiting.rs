//! Both versions stand in one line.

use crate::fleet::Fleet;

everywhere!(a_lock_passes_back_and_forth);
on_one_server!(
    processes_enter_in_the_order_that_they_came,
    readers_and_writers_do_not_overtake,
    a_waiter_keeps_its_place_through_a_long_hold,
    a_waiter_that_gives_up_leaves_the_line,
    a_killed_waiter_is_passed_over,
    a_paused_waiter_does_not_enter_beside_its_successor,
);
// Only Redis keeps a long line in two parts.
on_sites!(a_long_line_keeps_its_order: server_under_acl);

async fn a_lock_passes_back_and_forth(fleet: &Fleet) {
    let (mut holder, mut waiter) = fleet.pair().await;
    let mut last = holder.acquire("stock").await;
    for lock in ["stock", "stock read", "stock", "stock permits=1", "stock permits=1", "stock"] {
        waiter.line_up(lock, 1).await;
        holder.expect("lock waiting stock", "1").await;
        holder.does("lock release stock").await;
        // The releaser cannot slip in again ahead of the waiter.
        holder.expect("lock try stock", "taken").await;
        let token = waiter.admitted().await;
        assert!(token > last, "{token} follows {last}");
        waiter.does("lock write stock").await;
        last = token;
        std::mem::swap(&mut holder, &mut waiter);
    }
}

async fn processes_enter_in_the_order_that_they_came(fleet: &Fleet) {
    let (mut holder, b) = fleet.pair().await;
    let (c, d, e) = tokio::join!(fleet.first("c"), fleet.first("d"), fleet.second("e"));
    let mut line = [b, c, d, e];
    let mut last = holder.acquire("stock").await;
    for (ahead, waiter) in line.iter_mut().enumerate() {
        waiter.line_up(&format!("stock ttl={}", [30_000, 5_000][ahead % 2]), ahead + 1).await;
    }
    for mut waiter in line {
        holder.does("lock release stock").await;
        let token = waiter.admitted().await;
        assert!(token > last, "{token} follows {last}");
        holder.expect("lock holders stock", &format!("{}:{token}", waiter.label)).await;
        (holder, last) = (waiter, token);
    }
}

async fn a_long_line_keeps_its_order(fleet: &Fleet) {
    let mut holder = fleet.first("a").await;
    let mut last = holder.acquire("stock").await;
    let mut line = Vec::new();
    // More than the head holds, even when it is refilled from the tail.
    for place in 1..=20 {
        let mut waiter =
            if place % 2 == 0 { fleet.first("b").await } else { fleet.second("c").await };
        waiter.line_up("stock", place).await;
        line.push(waiter);
    }
    for mut waiter in line {
        holder.does("lock release stock").await;
        let token = waiter.admitted().await;
        assert!(token > last, "{token} follows {last}");
        (holder, last) = (waiter, token);
    }
}

async fn readers_and_writers_do_not_overtake(fleet: &Fleet) {
    let (mut reader, mut writer) = fleet.pair().await;
    let (mut c, mut d) = tokio::join!(fleet.first("c"), fleet.second("d"));
    reader.acquire("stock read").await;
    writer.line_up("stock", 1).await;
    c.expect("lock try stock read", "taken").await;
    c.line_up("stock read", 2).await;
    d.line_up("stock read", 3).await;

    reader.does("lock release stock").await;
    let token = writer.admitted().await;
    reader.line_up("stock", 3).await;
    writer.does("lock release stock").await;
    let (one, other) = (c.admitted().await, d.admitted().await);
    assert!(one > token && other > token);
    c.does("lock release stock").await;
    writer.expect("lock holders stock", &format!("d:{other}")).await;
    d.does("lock release stock").await;
    assert!(reader.admitted().await > one.max(other));
}

async fn a_waiter_keeps_its_place_through_a_long_hold(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    let (mut c, mut d) = tokio::join!(fleet.first("c"), fleet.first("d"));
    a.acquire("stock").await;
    b.line_up("stock", 1).await;
    c.line_up("stock", 2).await;
    // Longer than a place lasts unless it is refreshed.
    d.waits_in_vain("stock wait=4000").await;
    a.does("lock release stock").await;
    b.admitted().await;
    b.does("lock release stock").await;
    c.admitted().await;
}

async fn a_waiter_that_gives_up_leaves_the_line(fleet: &Fleet) {
    let ((mut a, mut b), mut c) = (fleet.pair().await, fleet.first("c").await);
    a.acquire("stock read").await;
    b.line_up("stock", 1).await;
    c.line_up("stock read", 2).await;
    b.does("abort waiter").await;
    c.admitted().await;
    a.expect("lock waiting stock", "0").await;
}

async fn a_killed_waiter_is_passed_over(fleet: &Fleet) {
    for (name, mode) in [("stock", ""), ("ledger", "permits=1")] {
        let (mut a, mut b) = fleet.pair().await;
        let mut c = fleet.first("c").await;
        let lock = format!("{name} {mode} ttl=3600000");
        let token = a.acquire(&lock).await;
        b.line_up(&lock, 1).await;
        c.line_up(&lock, 2).await;
        b.kill().await;
        a.does(&format!("lock release {name}")).await;
        assert!(c.admitted().await > token);
    }
}

async fn a_paused_waiter_does_not_enter_beside_its_successor(fleet: &Fleet) {
    let ((mut a, mut b), mut c) = (fleet.pair().await, fleet.first("c").await);
    a.acquire("stock").await;
    b.line_up("stock", 1).await;
    c.line_up("stock", 2).await;
    b.worker.pause();
    a.does("lock release stock").await;
    let token = c.admitted().await;
    // It wakes to the news of a grant that has ended.
    b.worker.resume();
    b.until("lock waiting stock", "1").await;
    c.does("lock write stock").await;
    c.does("lock release stock").await;
    assert!(b.admitted().await > token);
    b.does("lock write stock").await;
}
