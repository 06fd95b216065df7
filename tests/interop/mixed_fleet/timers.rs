//! One version's timers, moved, cleared and taken by the other.

use crate::fleet::Fleet;
use crate::queue::EMPTY;

everywhere!(a_key_has_one_timer);
on_one_server!(a_timer_that_was_taken_is_never_its_keys_again);

async fn a_key_has_one_timer(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    a.number("queue schedule cleared job delay=3600000").await;
    b.expect("queue unschedule cleared", "true").await;
    a.expect("queue unschedule cleared", "false").await;

    let id = a.number("queue schedule cancelled job delay=3600000").await;
    b.expect(&format!("queue cancel {id}"), "true").await;
    a.expect("queue unschedule cancelled", "false").await;

    a.number("queue schedule moved later delay=3600000").await;
    let id = b.number("queue schedule moved soon delay=100").await;
    a.expect("queue recv", &format!("soon 1 {id}")).await;
    a.does("queue ack soon").await;
    b.expect("queue counts", EMPTY).await;
}

async fn a_timer_that_was_taken_is_never_its_keys_again(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    let id = a.number("queue schedule order job delay=0").await;
    b.expect("queue recv", &format!("job 1 {id}")).await;
    b.does("queue retry job delay=0").await;
    a.expect("queue unschedule order", "false").await;

    b.expect("queue recv attempts=2", &format!("job 2 {id}")).await;
    b.does("queue fail job declined").await;
    b.expect(&format!("queue resend {id}"), "true").await;
    a.number("queue schedule order next delay=3600000").await;
    a.expect("queue counts", "ready=1 delayed=1 in_flight=0 dead=0").await;
}
