//! A PostgreSQL database that one version has made and is using, when the other first opens it.
//!
//! With the release first, that migrates the schema under a running process. With today's code first,
//! it is a rollback.

use crate::crowd::Crowd;
use crate::fleet::Fleet;

on_postgres!(stored_data_outlasts_the_opening, running_work_outlasts_the_opening);

async fn stored_data_outlasts_the_opening(fleet: &Fleet) {
    let mut a = fleet.first("a").await;
    let token = a.acquire("stock").await;
    a.does("lock fence stock").await;
    a.expect("once call plain", "a:1").await;
    a.expect("once call paid transactional", "a:1").await;
    a.begin("once call crashed repeatable").await;
    a.does("abort work").await;
    assert!(a.ask("post order").await.starts_with("201 a:1"));
    let dead = a.number("queue send bad").await;
    a.expect("queue recv attempts=1", &format!("bad 1 {dead}")).await;
    a.does("queue fail bad declined").await;
    let ready = a.number("queue send job").await;
    a.number("queue schedule unpaid reminder delay=3600000").await;
    a.does("lock release stock").await;
    a.kill().await;

    let mut b = fleet.second("b").await;
    // The first version must still be able to start, as it does when a deploy is rolled back.
    let mut c = fleet.first("c").await;
    for process in [&mut b, &mut c] {
        assert!(process.acquire("stock").await > token);
        process.does("lock fence stock").await;
        process.does("lock release stock").await;
        process.expect("once call plain", "a:1").await;
        process.expect("once call paid transactional", "a:1").await;
        process.expect("once call crashed repeatable wait=60000", "b:2").await;
        assert!(process.ask("post order").await.starts_with("201 a:1"));
        process.expect("queue counts", "ready=1 delayed=1 in_flight=0 dead=1").await;
        process.expect("queue dead", &format!(r#"{dead} "bad" 1 declined"#)).await;
    }
    b.expect("queue recv", &format!("job 1 {ready}")).await;
    b.expect("queue unschedule unpaid", "true").await;
}

async fn running_work_outlasts_the_opening(fleet: &Fleet) {
    let tasks = ["ledger", "ledger", "ledger read"];
    let mut crowd = Crowd::new().await;
    crowd.add(fleet.first("busy").await, &tasks).await;
    crowd.round().await;
    let (mut a, mut waiter) = tokio::join!(fleet.first("a"), fleet.first("waiter"));
    let token = a.acquire("stock ttl=3000").await;
    waiter.line_up("stock", 1).await;
    let id = a.number("queue send job").await;
    a.expect("queue recv ttl=3000", &format!("job 1 {id}")).await;
    a.begin("once call order transactional ttl=3000").await;

    let mut b = fleet.second("b").await;
    crowd.add(fleet.second("new").await, &tasks).await;
    crowd.round().await;
    crowd.finish().await;
    // Longer than each TTL above, so those leases last only if they are still renewed.
    b.expect("once call order transactional wait=4000", "InProgress").await;

    assert_eq!(a.complete().await, "a:1");
    b.expect("once call order transactional", "a:1").await;
    b.expect("once charges", "a").await;
    a.does("queue ack job").await;
    b.expect("lock holders stock", &format!("a:{token}")).await;
    a.does("lock release stock").await;
    assert!(waiter.admitted().await > token);
}
