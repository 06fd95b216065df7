//! One version's messages and dead letters, handled by the other.

use std::time::Instant;

use distlock_tests::secs;

use crate::fleet::Fleet;

everywhere!(messages_keep_one_order, a_dead_letter_is_listed_and_resent);
on_one_server!(
    a_delayed_message_is_never_early,
    a_message_is_cancelled_unless_it_is_delivered,
    attempts_are_counted_together,
    idle_consumers_each_get_a_message,
    a_killed_consumers_message_comes_back,
);

pub const EMPTY: &str = "ready=0 delayed=0 in_flight=0 dead=0";

async fn messages_keep_one_order(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    let one = a.number("queue send öne").await;
    let two = b.number("queue send two").await;
    let three = a.number("queue send three").await;
    b.expect("queue recv", &format!("öne 1 {one}")).await;
    a.expect("queue counts", "ready=2 delayed=0 in_flight=1 dead=0").await;
    a.expect("queue recv", &format!("two 1 {two}")).await;
    b.expect("queue recv", &format!("three 1 {three}")).await;
    b.does("queue ack öne").await;
    a.does("queue ack two").await;
    b.does("queue ack three").await;
    a.expect("queue counts", EMPTY).await;
}

async fn a_delayed_message_is_never_early(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    b.does("start consumer queue recv").await;
    a.number("queue send later delay=3600000").await;
    let sent = Instant::now();
    let id = a.number("queue send soon delay=1000").await;
    b.expect("await consumer", &format!("soon 1 {id}")).await;
    assert!(sent.elapsed() >= secs(1), "it came early");
    b.expect("queue counts", "ready=0 delayed=1 in_flight=1 dead=0").await;
}

async fn a_message_is_cancelled_unless_it_is_delivered(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    let later = a.number("queue send later delay=3600000").await;
    b.expect(&format!("queue cancel {later}"), "true").await;
    a.expect("queue counts", EMPTY).await;

    let now = a.number("queue send now").await;
    a.expect("queue recv", &format!("now 1 {now}")).await;
    b.expect(&format!("queue cancel {now}"), "false").await;
    a.does("queue ack now").await;
}

async fn attempts_are_counted_together(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    let id = a.number("queue send job").await;
    a.expect("queue recv", &format!("job 1 {id}")).await;
    let retried = Instant::now();
    a.does("queue retry job delay=1000").await;
    b.expect("queue recv", &format!("job 2 {id}")).await;
    assert!(retried.elapsed() >= secs(1), "it came early");
    b.does("queue fail job declined").await;
    a.expect("queue recv", &format!("job 3 {id}")).await;
    a.does("queue ack job").await;
    b.expect("queue counts", EMPTY).await;
}

async fn a_killed_consumers_message_comes_back(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    let id = b.number("queue send job").await;
    let asked = Instant::now();
    a.expect("queue recv ttl=2000", &format!("job 1 {id}")).await;
    a.kill().await;
    b.expect("queue recv", &format!("job 2 {id}")).await;
    assert!(asked.elapsed() >= secs(2), "the lease was cut short");
}

async fn a_dead_letter_is_listed_and_resent(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    let id = a.number("queue send job").await;
    a.expect("queue recv attempts=1", &format!("job 1 {id}")).await;
    a.does("queue fail job declined").await;
    b.expect("queue counts", "ready=0 delayed=0 in_flight=0 dead=1").await;
    b.expect("queue dead", &format!(r#"{id} "job" 1 declined"#)).await;

    b.expect(&format!("queue resend {id}"), "true").await;
    a.expect("queue recv attempts=1", &format!("job 1 {id}")).await;
    a.does("queue fail job again").await;
    b.expect(&format!("queue purge {id}"), "true").await;
    a.expect("queue counts", EMPTY).await;
}

async fn idle_consumers_each_get_a_message(fleet: &Fleet) {
    // Two of them watch, and the others stand by until they are called.
    let ((a, b), (c, d)) = (fleet.pair().await, tokio::join!(fleet.first("c"), fleet.second("d")));
    let (mut consumers, mut sender) = ([a, c, b, d], fleet.first("e").await);
    for consumer in &mut consumers {
        consumer.does("start consumer queue recv").await;
    }
    for _ in &consumers {
        sender.number("queue send job delay=300").await;
    }
    for consumer in &mut consumers {
        assert!(consumer.ask("await consumer").await.starts_with("job 1 "));
    }
    sender.expect("queue counts", "ready=0 delayed=0 in_flight=4 dead=0").await;
}
