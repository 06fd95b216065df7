//! Promise T1: a `TestStore` follows a paused clock, has outages, and kills clients.

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use axum::BoxError;
use distlock::{Client, Error, ErrorKind, TestStore, step};
use distlock_tests::{assert_fails, millis, secs};
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

type Test = Result<(), BoxError>;

#[tokio::test(start_paused = true)]
async fn a_wait_takes_its_time_on_the_paused_clock() -> Test {
    let store = TestStore::new();
    let _guard = store.client().await.lock("coupon").acquire().await?;
    let (other, started) = (store.clone().client().await, Instant::now());
    assert_fails(other.lock("coupon").wait(secs(1)).acquire().await, ErrorKind::Busy);
    assert_eq!(started.elapsed(), secs(1));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_lease_is_renewed_for_hours_and_lost_in_an_outage() -> Test {
    let store = TestStore::new();
    let (client, other) = (store.client().await, store.client().await);
    let guard = client.lock("coupon").acquire().await?;
    sleep(secs(7200)).await;
    assert!(guard.is_held());

    store.set_available(false);
    let started = Instant::now();
    assert_fails(other.ping().await, ErrorKind::Unavailable);
    assert_fails(other.lock("free").run(async {}).await, ErrorKind::Unavailable);
    guard.lost().await;
    assert!((secs(19)..=secs(30)).contains(&started.elapsed()));

    store.set_available(true);
    assert!(other.lock("coupon").acquire().await?.token() > guard.token());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn clients_take_turns_with_no_delay() -> Test {
    let (store, order, started) =
        (TestStore::new(), std::sync::Mutex::new(Vec::new()), Instant::now());
    let work = async |name: u8| {
        let lock = store.client().await.lock("coupon");
        for _ in 0..3 {
            lock.run(async { sleep(millis(100)).await }).await?;
            order.lock().unwrap().push(name);
        }
        Ok::<_, Error>(())
    };
    try_join_all([1, 2, 3].map(work)).await?;
    assert_eq!((order.into_inner()?, started.elapsed()), ([1, 2, 3].repeat(3), millis(900)));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_result_is_shared_by_clients_until_its_retention_ends() -> Test {
    let store = TestStore::new();
    let charge = async |result: u8| {
        let once = store.client().await.idempotent("charges", "order");
        once.run(async { Ok::<_, Error>(result) }).await
    };
    assert_eq!(charge(1).await?, 1);
    sleep(secs(24 * 3600 - 1)).await;
    assert_eq!(charge(2).await?, 1);
    sleep(secs(1)).await;
    assert_eq!(charge(3).await?, 3);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_message_is_due_on_the_paused_clock() -> Test {
    let store = TestStore::new();
    let (sender, receiver) =
        (store.client().await.queue("timers"), store.client().await.queue::<u8>("timers"));
    let started = Instant::now();
    sender.send_after(&1, secs(900)).await?;
    receiver.recv().await?.ack().await?;
    assert_eq!(started.elapsed(), secs(900));

    // The system's clock is now far behind.
    sender.send_at(&2, SystemTime::now() + secs(60)).await?;
    receiver.recv().await?.ack().await?;
    assert!((secs(959)..=secs(961)).contains(&started.elapsed()));
    Ok(())
}

#[tokio::test]
async fn a_builder_takes_it_and_stores_are_apart() -> Test {
    let store = TestStore::new();
    let _guard =
        Client::builder(&store).label("first").connect().await?.lock("coupon").acquire().await?;
    let lock = store.client().await.inspect("coupon").await?.ok_or("it is held")?;
    assert_eq!(lock.holders[0].label, "first");
    assert_eq!(TestStore::new().client().await.inspect("coupon").await?, None);
    Ok(())
}

#[test]
fn an_error_can_be_made_from_its_kind() {
    let error = Error::from_kind(ErrorKind::InProgress);
    assert_eq!((error.kind(), error.to_string().as_str()), (ErrorKind::InProgress, "in progress"));
}

#[tokio::test(start_paused = true)]
async fn a_killed_clients_leases_run_out_and_its_calls_fail() -> Test {
    let store = TestStore::new();
    let (doomed, other) = (store.client().await, store.client().await);
    let (queue, started) = (other.queue::<u8>("orders"), Instant::now());
    queue.send(&7).await?;
    let delivery = doomed.queue::<u8>("orders").recv().await?;
    let crash = async {
        store.kill(&doomed);
        pending::<()>().await;
    };
    assert_fails(doomed.lock("coupon").run(crash).await, ErrorKind::Lost);
    drop(delivery);
    assert_fails(doomed.ping().await, ErrorKind::Unavailable);

    sleep(secs(29)).await;
    assert!(other.lock("coupon").try_acquire().await?.is_none());
    assert_eq!(queue.counts().await?.in_flight, 1);
    other.lock("coupon").wait_forever().run(async {}).await?;
    assert_eq!(queue.recv().await?.attempt(), 2);
    assert!(started.elapsed() < secs(32));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_checkout_is_finished_whichever_step_its_client_is_killed_in() -> Test {
    for (fatal, expected) in [
        ("reserve", &["reserve", "reserve", "charge", "mail"][..]),
        ("charge", &["reserve", "charge", "charge", "mail"]),
        ("mail", &["reserve", "charge", "mail"]),
    ] {
        let (store, calls) = (TestStore::new(), Arc::new(Mutex::new(Vec::new())));
        let (doomed, other) = (store.client().await, store.client().await);
        let call = {
            let (doomed, calls) = (doomed.clone(), calls.clone());
            move |name: &'static str| {
                let (store, doomed, calls) = (store.clone(), doomed.clone(), calls.clone());
                async move {
                    calls.lock().unwrap().push(name);
                    if name == fatal {
                        store.kill(&doomed);
                    }
                    Ok::<_, Error>(())
                }
            }
        };
        let checkout = move |order: u64| {
            let call = call.clone();
            async move {
                step("reserve").repeatable().run(call("reserve")).await?;
                step("charge").repeatable().run(call("charge")).await?;
                _ = step("mail").run(call("mail")).await;
                Ok::<_, Error>(order)
            }
        };
        let crashed = doomed.workflow("checkout", checkout.clone()).run("order-7", &7).await;
        assert_fails(crashed, ErrorKind::Lost);
        let checkouts = other.workflow("checkout", checkout);
        checkouts.recover(1, sleep(secs(60))).await?;
        assert_eq!(*calls.lock().unwrap(), expected);
        assert_eq!(checkouts.run("order-7", &7).await?, 7);
        assert_eq!(*calls.lock().unwrap(), expected);
    }
    Ok(())
}
