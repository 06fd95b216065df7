//! Readers, permit holders and holders of several names that are really killed.

use std::time::Instant;

use distlock_tests::{Fixture, Worker, contract, is_taken, millis, secs, within};
use futures_util::future::join_all;
use tokio::process::Command;
use tokio::time::sleep;

contract!(redis: a_dead_readers_share_comes_back, a_dead_holders_permit_comes_back);

/// The workers' TTL of one second, and room for a busy machine.
const ONE_TTL: std::time::Duration = secs(4);

async fn worker(store: &Fixture) -> Worker {
    let arguments = [&store.url(), store.prefix()];
    Worker::spawn(Command::new(Worker::binary("sharing_worker")).args(arguments)).await
}

async fn a_dead_readers_share_comes_back(store: &Fixture) {
    let (client, mut doomed) = tokio::join!(store.client(), worker(store));
    assert_eq!(doomed.ask("read catalog").await, "ok");
    // A living reader's long lease must not keep the dead one's share alive.
    let living = client.read_lock("catalog").ttl(secs(3600)).acquire().await.unwrap();
    living.release().await.unwrap();
    assert!(is_taken(&client, "catalog").await);

    doomed.kill().await;
    let writer = client.lock("catalog").wait_forever();
    within(ONE_TTL, "the writer is in", writer.run(async {})).await.unwrap();
}

async fn a_dead_holders_permit_comes_back(store: &Fixture) {
    let (client, mut doomed) = tokio::join!(store.client(), worker(store));
    let exports = client.semaphore("exports", 2).ttl(secs(3600)).wait_forever();
    let living = exports.acquire().await.unwrap();
    assert_eq!(doomed.ask("permit exports 2").await, "ok");
    assert!(exports.try_acquire().await.unwrap().is_none());

    doomed.kill().await;
    let _successor = within(ONE_TTL, "the permit is back", exports.acquire()).await.unwrap();
    assert!(living.is_held() && exports.try_acquire().await.unwrap().is_none());
}

/// The steady workers wait with no limit and are never killed, so a deadlock would stop them.
#[tokio::test]
async fn random_transfers_keep_the_total_and_never_deadlock_while_workers_are_killed() {
    const ROUND: u64 = 100;
    const KILLS: u64 = 5;
    let (store, started) = (&Fixture::standalone().await, Instant::now());
    let server = store.server_of("transfers");
    let accounts: Vec<_> = (0..10).map(|id| format!("account_{id}")).collect();
    for account in &accounts {
        server.query::<()>(&["SET", account, "1000"]).await;
    }
    let mut steady = join_all((0..3).map(|_| worker(store))).await;
    let (mut random, mut lost) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..KILLS {
        let mut doomed = worker(store).await;
        doomed.tell(&format!("transfer {} {}", random.u64(..), u64::MAX)).await;
        for worker in &mut steady {
            worker.tell(&format!("transfer {} {}", random.u64(..), ROUND / 4)).await;
        }
        sleep(millis(random.u64(20..150))).await;
        doomed.kill().await;
        for worker in &mut steady {
            lost += worker.answer().await.parse::<u64>().unwrap();
        }
    }

    let balances = join_all(accounts.iter().map(async |key| server.query(&["GET", key]).await));
    let balances: Vec<i64> = balances.await;
    let (total, transfers): (i64, u64) =
        (balances.iter().sum(), server.query(&["GET", "transfers"]).await);
    println!(
        "{transfers} transfers, {KILLS} workers killed, {lost} leases lost, total {total} of 10000, \
         in {:.1?}",
        started.elapsed(),
    );
    assert_eq!(total, 10_000, "{balances:?}");
    assert!(transfers + lost >= 3 * ROUND * KILLS && lost < ROUND);
}
