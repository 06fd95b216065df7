//! Crowds of both versions on the same names. `journal.rs` has the promises that are checked.

use crate::crowd::Crowd;
use crate::fleet::Fleet;

everywhere!(every_kind_of_task_gets_its_turns);
once_on_each_store!(
    writers_take_turns,
    a_lone_writer_is_not_starved_by_writers,
    a_lone_writer_is_not_starved_by_readers,
    a_lone_reader_is_not_starved_by_writers,
    a_lock_that_is_often_free_still_excludes,
    a_semaphore_is_never_overfull,
    opposite_orders_of_names_do_not_deadlock,
    a_rolling_restart_by_kills_stops_nobody,
);

/// Tasks that differ in mode, TTL, renewal and patience, so that few can share a grant.
const MIXED: &[&str] = &[
    "stock",
    "stock",
    "stock ttl=4000",
    "stock ttl=8000 fixed",
    "stock read",
    "stock read ttl=4000",
    "stock permits=2",
    "stock permits=2 ttl=4000",
    "stock,ledger",
    "ledger ttl=4000 rest=10",
    "stock wait=5 rest=10",
    "stock read wait=0 rest=10",
];

/// Runs these tasks in a process of the first version, and those in one of the second.
pub async fn contend(fleet: &Fleet, first: &[&'static str], second: &[&'static str]) {
    let (mut crowd, (a, b)) = (Crowd::new().await, fleet.pair().await);
    crowd.add(a, first).await;
    // The second version arrives at a lock that is busy already.
    crowd.round().await;
    crowd.add(b, second).await;
    crowd.round().await;
    crowd.finish().await;
}

async fn every_kind_of_task_gets_its_turns(fleet: &Fleet) {
    contend(fleet, MIXED, MIXED).await;
}

async fn writers_take_turns(fleet: &Fleet) {
    let mut crowd = Crowd::new().await;
    crowd.add(fleet.first("a").await, &["stock"; 8]).await;
    crowd.add(fleet.second("b").await, &["stock"; 8]).await;
    crowd.add(fleet.first("c").await, &["stock ttl=4000", "stock ttl=3600000"].repeat(2)).await;
    crowd.add(fleet.second("d").await, &["stock ttl=4000", "stock ttl=3600000"].repeat(2)).await;
    crowd.round().await;
    crowd.finish().await;
}

async fn a_lone_writer_is_not_starved_by_writers(fleet: &Fleet) {
    // More than one grant can serve.
    contend(fleet, &["stock"; 70], &["stock"]).await;
}

async fn a_lone_writer_is_not_starved_by_readers(fleet: &Fleet) {
    contend(fleet, &["stock read"; 16], &["stock"]).await;
}

async fn a_lone_reader_is_not_starved_by_writers(fleet: &Fleet) {
    contend(fleet, &["stock"; 16], &["stock read"]).await;
}

async fn a_lock_that_is_often_free_still_excludes(fleet: &Fleet) {
    let tasks = ["stock rest=20", "stock read rest=60", "stock wait=0 rest=20"];
    contend(fleet, &tasks, &tasks).await;
}

async fn a_semaphore_is_never_overfull(fleet: &Fleet) {
    let tasks = ["stock permits=3", "stock permits=3 ttl=4000", "stock permits=3 wait=2 rest=5"];
    contend(fleet, &tasks.repeat(3), &tasks.repeat(3)).await;
}

async fn opposite_orders_of_names_do_not_deadlock(fleet: &Fleet) {
    // Their order differs by case, by length and by number, so any other way to sort them shows.
    let first = ["Z,a10,a9,b", "a9,a10", "b,Z", "a10"];
    let second = ["b,a9,a10,Z", "a10,a9", "Z,b", "b read"];
    contend(fleet, &first, &second).await;
}

async fn a_rolling_restart_by_kills_stops_nobody(fleet: &Fleet) {
    let doomed = ["stock ttl=3000", "stock read ttl=3000", "stock permits=2 ttl=3000"].repeat(2);
    let mut crowd = Crowd::new().await;
    crowd.add(fleet.first("a").await, &doomed).await;
    crowd.add(fleet.first("b").await, &doomed).await;
    for (successor, victim) in [("c", "a"), ("d", "b")] {
        crowd.add(fleet.second(successor).await, MIXED).await;
        crowd.round().await;
        crowd.kill(victim).await;
    }
    crowd.round().await;
    crowd.finish().await;
}
