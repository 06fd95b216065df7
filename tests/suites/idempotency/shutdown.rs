//! Promise I10: a shutdown lets running work finish.

use std::future::pending;

use axum::BoxError;
use distlock::{Client, Error, ErrorKind, Received, TestStore, distributed_lock, idempotent};
use distlock_tests::{Fixture, assert_fails, contract, eventually, secs, soon, start};
use distlock_tower::LockLayer;
use futures_util::future::try_join_all;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::support::{Work, attempt_number, global, memory, post, serve};

contract!(
    a_handler_that_has_charged_still_gets_its_lock,
    work_that_is_in_line_keeps_its_place,
    a_wait_ends_some_seconds_after_the_shutdown,
);

/// The client is shut down when this returns.
fn shut_down(client: &Client) -> JoinHandle<()> {
    let client = client.clone();
    start(async move { client.shutdown().await })
}

#[distributed_lock(key = "account", client = client)]
async fn add_points(client: &Client) -> Result<(), Error> {
    Ok(())
}

async fn a_handler_that_has_charged_still_gets_its_lock(store: &Fixture) {
    let (client, work) = (store.client().await, Work::held());
    let (locks, charge) = (client.clone(), work.clone());
    let layer = global(client.clone());
    let app = serve(layer.clone(), async move || {
        let charge = charge.run().await?;
        add_points(&locks).await?;
        locks.idempotent("mail", "key").run(add_points(&locks)).await?;
        Ok::<_, Error>(charge.to_string())
    });
    let caller = start(post(&app, "key"));
    work.until_started().await;
    caller.abort();
    let shutdown = shut_down(&client);
    post(&app, "another").await.assert_problem(503, "unavailable");
    work.let_end();
    soon("the shutdown ends", shutdown).await.unwrap();
    let record = layer.inspect("", "key").await.unwrap().unwrap();
    assert_eq!((record.state, work.runs()), (distlock::RecordState::Done, 1));
}

async fn work_that_is_in_line_keeps_its_place(store: &Fixture) {
    let (client, rival, work) = (store.client().await, store.client().await, Work::instant());
    let guard = rival.lock("account").acquire().await.unwrap();
    let (once, lock) = (client.idempotent("charges", "key"), client.lock("account"));
    let (charge, outsider) = (work.clone(), distlock_tests::line_up(lock.clone()));
    let payment = start(async move {
        once.run(async { charge.run().await.and(lock.run(async {}).await) }).await
    });
    work.until_started().await;
    let shutdown = shut_down(&client);
    assert_fails(soon("the outsider is refused", outsider).await.unwrap(), ErrorKind::Unavailable);
    guard.release().await.unwrap();
    soon("the payment ends", payment).await.unwrap().unwrap();
    soon("the shutdown ends", shutdown).await.unwrap();
}

async fn a_wait_ends_some_seconds_after_the_shutdown(store: &Fixture) {
    let (client, rival, stuck) = (store.client().await, store.client().await, Work::held());
    let _guard = rival.lock("account").acquire().await.unwrap();
    let (elsewhere, running) = (rival.idempotent("mail", "key"), stuck.clone());
    let _running = start(async move { elsewhere.run(running.run()).await });
    stuck.until_started().await;
    let lock = client.lock("account").wait_forever();
    let duplicate = client.idempotent("mail", "key").wait_forever();
    let work = async {
        let begun = lock.run(async {});
        let new = async {
            shut_down(&client);
            tokio::join!(lock.run(async {}), duplicate.run(attempt_number()))
        };
        let (begun, (new, duplicate)) = tokio::join!(biased; begun, new);
        for wait in [begun, new, duplicate.map(drop)] {
            assert!(assert_fails(wait, ErrorKind::Unavailable).contains("shut down"));
        }
        client.lock("free").run(async {}).await
    };
    soon("the waits end", client.idempotent("charges", "key").run(work)).await.unwrap();
}

#[tokio::test]
async fn detached_work_and_a_lock_layer_inside_go_on_too() -> Result<(), BoxError> {
    #[idempotent(key = "<id>", scope = "charges", detach)]
    async fn charge(id: u8, work: Work, app: axum::Router) -> Result<u16, Error> {
        work.run().await?;
        Ok(post(&app, "unused").await.status)
    }
    let (client, work) = (memory().await, Work::held());
    let lock = LockLayer::from_fn(client.clone(), |_| Some("account"));
    let app = axum::Router::new().fallback(async || "locked").layer(lock);
    let payment = start(client.as_default(charge(1, work.clone(), app)));
    work.until_started().await;
    let shutdown = shut_down(&client);
    work.let_end();
    assert_eq!(payment.await??, 200);
    Ok(soon("the shutdown ends", shutdown).await?)
}

#[tokio::test]
async fn a_queues_handler_goes_on_but_takes_no_more_messages() -> Result<(), BoxError> {
    let (client, work) = (memory().await, Work::held());
    let queue = client.queue::<u32>("orders");
    for order in [1, 2] {
        queue.send(&order).await?;
    }
    let (locks, charge, inner) = (client.clone(), work.clone(), queue.clone());
    let handler = move |_: Received<u32>| {
        let (locks, charge, inner) = (locks.clone(), charge.clone(), inner.clone());
        async move {
            charge.run().await?;
            assert_fails(inner.recv().await, ErrorKind::Unavailable);
            locks.idempotent("mail", "key").run(add_points(&locks)).await
        }
    };
    let (consumed, ()) = tokio::join!(queue.consume(1, pending::<()>(), handler), async {
        work.until_started().await;
        shut_down(&client);
        work.let_end();
    });
    consumed?;
    let counts = queue.counts().await?;
    assert_eq!((counts.ready, counts.delayed, counts.in_flight, work.runs()), (1, 0, 0, 1));
    Ok(())
}

#[tokio::test]
async fn work_that_is_only_under_a_lock_is_refused() -> Result<(), Error> {
    let client = memory().await;
    let leads = async {
        shut_down(&client);
        assert_fails(add_points(&client).await, ErrorKind::Unavailable);
        let call = client.idempotent("charges", "key").run(attempt_number()).await;
        assert_fails(call, ErrorKind::Unavailable);
    };
    client.lock("leader").run(leads).await
}

#[tokio::test]
async fn another_client_serves_only_work_that_began_before_its_shutdown() -> Result<(), Error> {
    let (records, locks) = (memory().await, memory().await);
    let shuts_down = async {
        locks.shutdown().await;
        add_points(&locks).await
    };
    records.idempotent("charges", "before").run(shuts_down).await?;
    // Two readings of the clock can be the same.
    let shut = std::time::Instant::now();
    eventually("the clock has moved on", async || std::time::Instant::now() > shut).await;
    let later = records.idempotent("charges", "after").run(add_points(&locks)).await;
    assert_fails(later, ErrorKind::Unavailable);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn nested_calls_take_their_turns_however_long_after_the_shutdown() -> Result<(), Error> {
    let client = TestStore::new().client().await;
    let account = client.lock("account");
    let charges = async {
        shut_down(&client);
        try_join_all((0..4).map(|_| account.run(sleep(secs(2))))).await.map(drop)
    };
    client.idempotent("charges", "key").run(async { account.run(charges).await? }).await
}

#[tokio::test(start_paused = true)]
async fn a_loop_that_retries_a_busy_lock_learns_of_the_shutdown() -> Result<(), Error> {
    let store = TestStore::new();
    let (client, rival) = (store.client().await, store.client().await);
    let _guard = rival.lock("account").acquire().await?;
    let retries = async {
        shut_down(&client);
        for _ in 0..60 {
            match client.lock("account").wait(secs(1)).run(async {}).await {
                Err(error) if error.kind() == ErrorKind::Busy => {}
                outcome => return outcome,
            }
        }
        Ok(())
    };
    assert_fails(client.idempotent("charges", "key").run(retries).await, ErrorKind::Unavailable);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_task_that_outlives_its_attempt_is_only_under_a_lock() -> Result<(), BoxError> {
    #[distributed_lock(key = "leader", client = client, detach)]
    async fn lead(client: Client) -> Result<(), Error> {
        loop {
            add_points(&client).await?;
            sleep(secs(1)).await;
        }
    }
    let client = TestStore::new().client().await;
    let starts_a_leader =
        async { Ok::<_, Error>(timeout(secs(3), lead(client.clone())).await.is_err()) };
    assert!(client.idempotent("starts", "key").run(starts_a_leader).await?);
    Ok(timeout(secs(60), client.shutdown()).await?)
}
