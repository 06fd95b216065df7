//! L2, L6, L7 and L9: processes that are stopped, killed or wrong about the time.

use std::time::UNIX_EPOCH;

use distlock::ErrorKind;
use distlock_tests::{Rig, Worker, admitted, assert_fails, line_up, pass_through, secs, within};
use futures_util::future::join_all;
use tokio::process::Command;

fn number(answer: String) -> u64 {
    answer.parse().expect(&answer)
}

#[tokio::test]
async fn a_holder_stopped_past_its_ttl_cannot_write_or_release() {
    let rig = Rig::start().await;
    let mut worker = Worker::for_locks(&rig.server.url()).await;
    let stale_token = number(worker.ask("acquire stock 3000").await);
    assert_eq!(worker.ask("set stock 10").await, "ok");
    worker.pause();
    worker.tell("set stock 9").await;

    let successor = rig.direct_client().await.lock("stock").acquire().await.unwrap();
    assert!(successor.token() > stale_token);
    successor.if_held::<()>(redis::pipe().set("stock", 0)).await.unwrap();
    worker.resume();
    assert_eq!(worker.answer().await, "Lost");
    assert_eq!(worker.ask("release").await, "Lost");
    assert_eq!(rig.server.query::<u64>(&["GET", "stock"]).await, 0);
    successor.release().await.unwrap();
}

#[tokio::test]
async fn a_killed_holder_frees_its_lock_within_a_ttl() {
    let rig = Rig::start().await;
    let mut worker = Worker::for_locks(&rig.server.url()).await;
    let token = number(worker.ask("acquire name 1000").await);
    let waiter = line_up(rig.direct_client().await.lock("name"));
    rig.until_queued("name", 1).await;
    worker.kill().await;
    assert!(within(secs(4), "the waiter is in", admitted(waiter)).await.token() > token);
}

#[tokio::test]
async fn ten_killed_waiters_cost_one_delay_and_not_ten() {
    let rig = Rig::start().await;
    let (client, url) = (rig.direct_client().await, rig.server.url());
    let guard = client.lock("name").acquire().await.unwrap();
    let mut workers = join_all((0..10).map(|_| Worker::for_locks(&url))).await;
    for worker in &mut workers {
        worker.tell("acquire name 30000").await;
    }
    rig.until_queued("name", 10).await;
    let waiter = line_up(rig.direct_client().await.lock("name").wait_forever());
    rig.until_queued("name", 11).await;
    join_all(workers.into_iter().map(Worker::kill)).await;
    guard.release().await.unwrap();
    within(secs(6), "the living waiter is in", admitted(waiter)).await.release().await.unwrap();
    rig.until_clean().await;
}

#[tokio::test]
async fn the_place_of_a_killed_waiter_expires_by_itself() {
    let rig = Rig::start().await;
    let (mut holder, mut waiter) =
        (Worker::for_locks(&rig.server.url()).await, Worker::for_locks(&rig.server.url()).await);
    number(holder.ask("acquire name 1000").await);
    waiter.tell("acquire name 1000").await;
    rig.until_queued("name", 1).await;
    tokio::join!(holder.kill(), waiter.kill());
    rig.until_clean().await;
}

#[tokio::test]
async fn a_wall_clock_that_is_an_hour_off_changes_nothing() {
    for offset in [3600_i64, -3600] {
        let rig = Rig::start().await;
        let client = rig.direct_client().await;
        // tests/run installs faketime.
        let mut faketime = Command::new("faketime");
        faketime.args(["-m", "--exclude-monotonic", "-f", &format!("{offset:+}")]);
        let mut worker =
            Worker::spawn(faketime.arg(Worker::binary("lock_worker")).arg(rig.server.url())).await;
        let now = UNIX_EPOCH.elapsed().unwrap().as_secs();
        let its_clock = number(worker.ask("clock").await);
        assert!(its_clock.abs_diff(now.strict_add_signed(offset)) < 60, "the clock is not shifted");

        let guard = client.lock("name").acquire().await.unwrap();
        let before = guard.token();
        worker.tell("acquire name 1000").await;
        rig.until_queued("name", 1).await;
        guard.release().await.unwrap();
        let token = number(worker.answer().await);
        // Tokens follow the server's clock, in microseconds.
        assert!((before + 1..before + 600_000_000).contains(&token));
        assert_fails(client.lock("name").wait(secs(2)).acquire().await, ErrorKind::Busy);
        assert_eq!(worker.ask("set key 1").await, "ok");
        assert_eq!(worker.ask("release").await, "ok");
        assert!(pass_through(&client, "name").await > token);
        worker.finish().await;
    }
}
