//! Who may hold a name beside whom, and what an operator sees of it.

use crate::fleet::Fleet;

everywhere!(a_holder_excludes_and_tokens_rise, any_name_is_one_lock, an_operator_frees_a_lock);
on_one_server!(
    the_attribute_renders_one_name,
    readers_share_and_exclude_a_writer,
    permits_are_counted_together,
    several_names_exclude_each_of_them,
);

pub async fn a_holder_excludes_and_tokens_rise(fleet: &Fleet) {
    let (mut holder, mut rival) = fleet.pair().await;
    let mut last = 0;
    for _ in 0..6 {
        let token = holder.acquire("stock").await;
        assert!(token > last, "{token} follows {last}");
        rival.expect("lock try stock", "taken").await;
        rival.waits_in_vain("stock wait=50").await;
        rival.expect("lock holders stock", &format!("{}:{token}", holder.label)).await;
        holder.does("lock write stock").await;
        holder.does("lock release stock").await;
        last = token;
        std::mem::swap(&mut holder, &mut rival);
    }
}

async fn any_name_is_one_lock(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    let names = ["a%5F:b", "größe", &"n".repeat(1024), "{user}:1", "{}", "}{"];
    for name in names {
        a.acquire(name).await;
        b.expect(&format!("lock try {name}"), "taken").await;
    }
    b.expect("lock held", &names.join(" ")).await;
}

async fn the_attribute_renders_one_name(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    a.begin("lock seat a_b% 7").await;
    b.expect("lock seat a_b% 7", "Busy").await;
    b.does("lock seat a b%_7").await;
    assert_eq!(a.complete().await, "ok");
    b.does("lock seat a_b% 7").await;
}

async fn readers_share_and_exclude_a_writer(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    let (one, other) = (a.acquire("stock read").await, b.acquire("stock read").await);
    b.expect("lock holders stock", &format!("a:{one} b:{other}")).await;
    b.does("lock release stock").await;
    b.expect("lock try stock", "taken").await;
    a.does("lock release stock").await;

    assert!(a.acquire("stock").await > one.max(other));
    b.expect("lock try stock read", "taken").await;
    b.expect("lock try stock permits=2", "taken").await;
}

async fn permits_are_counted_together(fleet: &Fleet) {
    let ((mut a, mut b), mut c) = (fleet.pair().await, fleet.second("c").await);
    a.acquire("stock permits=2").await;
    b.expect("lock try stock permits=3", "Config").await;
    b.expect("lock try stock", "taken").await;
    b.acquire("stock permits=2").await;
    for process in [&mut a, &mut b, &mut c] {
        process.expect("lock try stock permits=2", "taken").await;
    }
    c.line_up("stock permits=2", 1).await;
    a.does("lock release stock").await;
    c.admitted().await;
    a.expect("lock try stock permits=2", "taken").await;
}

pub async fn several_names_exclude_each_of_them(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    a.acquire("stock,ledger").await;
    b.expect("lock try stock", "taken").await;
    b.expect("lock try ledger", "taken").await;
    a.does("lock release stock,ledger").await;

    for (held, other) in [("stock", "ledger"), ("ledger", "stock")] {
        a.acquire(held).await;
        b.waits_in_vain("ledger,stock wait=50").await;
        a.until(&format!("lock try {other}"), "free").await;
        b.does("start waiter lock acquire ledger,stock").await;
        a.does(&format!("lock release {held}")).await;
        b.admitted().await;
        b.does("lock release ledger,stock").await;
    }
}

async fn an_operator_frees_a_lock(fleet: &Fleet) {
    let ((mut a, mut operator), mut c) = (fleet.pair().await, fleet.first("c").await);
    operator.expect("lock force stock", "false").await;
    // The next renewals are twenty minutes away, so only a notice can tell these holders.
    a.acquire("stock ttl=3600000").await;
    operator.expect("lock force stock", "true").await;
    a.does("lock lost stock").await;

    a.acquire("ledger read ttl=3600000").await;
    let token = operator.acquire("ledger read ttl=3600000").await;
    c.line_up("ledger", 1).await;
    operator.expect("lock force ledger", "true").await;
    a.does("lock lost ledger").await;
    operator.does("lock lost ledger").await;
    assert!(c.admitted().await > token);
}
