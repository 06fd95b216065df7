//! Promise L15: a lock stays taken for a while after its work was dropped halfway.

use std::future::pending;

use distlock::{Client, Error, Lock, TestStore};
use distlock_tests::{Fixture, contract, eventually, is_taken, millis, pass_through, secs, start};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

contract!(
    a_dropped_run_keeps_others_out,
    a_finished_run_and_a_dropped_guard_do_not,
    another_process_gets_in_when_a_short_settle_ends
);

async fn drop_halfway(lock: &Lock) {
    let (started, has_started) = oneshot::channel();
    let work = async {
        _ = started.send(());
        pending::<()>().await
    };
    tokio::select! {
        ended = lock.run(work) => panic!("{ended:?}"),
        _ = has_started => {}
    }
}

async fn a_dropped_run_keeps_others_out(store: &Fixture) {
    let (client, rival) = (store.client().await, store.client().await);
    drop_halfway(&client.lock("name").ttl(secs(600)).settle(secs(300))).await;
    eventually("the lease is cut to the time that it settles for", async || {
        let lock = rival.inspect("name").await.unwrap().expect("it is still taken");
        lock.holders[0].time_left <= secs(300)
    })
    .await;
    assert!(is_taken(&rival, "name").await && is_taken(&client, "name").await);
}

async fn a_finished_run_and_a_dropped_guard_do_not(store: &Fixture) {
    let client = store.client().await;
    let lock = client.lock("name").ttl(secs(600)).settle(secs(300));
    lock.run(async {}).await.unwrap();
    assert!(!is_taken(&client, "name").await);
    drop(lock.acquire().await.unwrap());
    pass_through(&client, "name").await;
}

async fn another_process_gets_in_when_a_short_settle_ends(store: &Fixture) {
    let (client, rival) = (store.client().await, store.client().await);
    // In memory the rival is a clone, which takes no place behind its own holder.
    let places = usize::from(!store.url().starts_with("memory"));
    // A busy machine can make any one try late.
    eventually("the waiter is in before it would ask again by itself", async || {
        let (since, lock) = (Instant::now(), client.lock("name").settle(millis(50)));
        let (started, has_started) = oneshot::channel();
        let holder = start(async move {
            let work = async {
                _ = started.send(());
                pending::<()>().await
            };
            lock.run(work).await
        });
        has_started.await.unwrap();
        let waiter = rival.lock("name");
        let waiter = start(async move { waiter.run(async { since.elapsed() }).await });
        eventually("it is in line", async || {
            client.inspect("name").await.unwrap().is_some_and(|lock| lock.waiting == places)
        })
        .await;
        holder.abort();
        waiter.await.unwrap().unwrap() < millis(700)
    })
    .await;
}

/// In whole tenths of a second.
async fn wait_for(client: &Client, name: &str) -> Result<u128, Error> {
    let since = Instant::now();
    client.lock(name).run(async { since.elapsed().as_millis() / 100 }).await
}

#[tokio::test(start_paused = true)]
async fn it_lasts_a_second_unless_set_and_never_longer_than_the_ttl() -> Result<(), Error> {
    let client = TestStore::new().client().await;
    let lock = client.lock("name");
    for (lock, tenths) in [
        (lock.clone(), 10),
        (lock.clone().settle(secs(0)), 0),
        (lock.clone().settle(secs(3)), 30),
        (lock.clone().ttl(millis(300)), 3),
        (lock.clone().hold_at_least(secs(2)).wait(secs(1)), 20),
        (lock.clone().read(), 10),
        (client.lock_all(["other", "name"]), 10),
    ] {
        drop_halfway(&lock).await;
        assert_eq!(wait_for(&client, "name").await?, tenths, "{lock:?}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_waiter_of_the_same_process_waits_too_when_nested_work_was_dropped() -> Result<(), Error>
{
    let client = TestStore::new().client().await;
    let (lock, guard) = (client.lock("name"), client.lock("name").acquire().await?);
    let gives_up = start(async move {
        lock.run(async { timeout(millis(1), lock.run(pending::<()>())).await.is_err() }).await
    });
    let next = client.clone();
    let next = start(async move { wait_for(&next, "name").await });
    guard.release().await?;
    assert!(gives_up.await.unwrap()?);
    assert_eq!(next.await.unwrap()?, 10);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_cool_down_says_when_it_ends() -> Result<(), Error> {
    let lock = TestStore::new().client().await.lock("name").hold_at_least(secs(60));
    lock.run(async {}).await?;
    assert_eq!(lock.run(async {}).await.unwrap_err().retry_after(), Some(secs(60)));
    Ok(())
}
