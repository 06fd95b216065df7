//! A delivery is a lease on one message.

use std::time::Instant;

use distlock::ErrorKind;
use distlock_tests::{Fixture, assert_fails, contract, millis, secs, soon, start};
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use tokio::time::timeout;

use crate::support::{NAME, counts, jobs, next, take, until_counts};

contract!(
    a_delivery_has_the_id_and_the_attempt,
    a_dropped_delivery_is_delivered_again,
    retry_after_puts_the_message_off,
    the_watchdog_keeps_a_delivery_past_its_ttl,
    a_cancelled_recv_costs_neither_the_place_nor_an_attempt,
    competing_consumers_get_each_message_once,
    a_burst_reaches_every_idle_receiver,
    shutdown_fails_receivers_and_waits_for_deliveries,
);

async fn a_delivery_has_the_id_and_the_attempt(store: &Fixture) {
    let queue = jobs(store).await;
    let id = queue.send(&7).await.unwrap();
    let delivery = next(&queue).await;
    assert_eq!((*delivery.message(), delivery.id(), delivery.attempt()), (7, id, 1));
    assert!(delivery.is_held());
    assert_eq!(counts(&queue).await, [0, 0, 1, 0]);
    delivery.ack().await.unwrap();
    assert_eq!(counts(&queue).await, [0; 4]);
}

async fn a_dropped_delivery_is_delivered_again(store: &Fixture) {
    let (queue, other) = (jobs(store).await, jobs(store).await);
    let id = queue.send(&7).await.unwrap();
    drop(next(&queue).await);
    let again = next(&other).await;
    assert_eq!((*again.message(), again.id(), again.attempt()), (7, id, 2));
}

async fn retry_after_puts_the_message_off(store: &Fixture) {
    let queue = jobs(store).await;
    queue.send(&7).await.unwrap();
    let (delivery, asked) = (next(&queue).await, Instant::now());
    delivery.retry_after(millis(200)).await.unwrap();
    assert_eq!(next(&queue).await.attempt(), 2);
    assert!(asked.elapsed() >= millis(200));
}

async fn the_watchdog_keeps_a_delivery_past_its_ttl(store: &Fixture) {
    let (queue, other) = (jobs(store).await.ttl(secs(2)), jobs(store).await);
    queue.send(&7).await.unwrap();
    let delivery = next(&queue).await;
    assert!(timeout(secs(3), other.recv()).await.is_err());
    delivery.ack().await.unwrap();
}

async fn a_cancelled_recv_costs_neither_the_place_nor_an_attempt(store: &Fixture) {
    let (client, queue) = (store.client().await, jobs(store).await);
    queue.send(&1).await.unwrap();
    queue.send(&2).await.unwrap();
    let cancelled = client.queue::<u64>(NAME).max_attempts(1);
    for _ in 0..20 {
        // With no budget left, even a store that answers at once leaves the call pending.
        while tokio::task::consume_budget().now_or_never().is_some() {}
        assert!(cancelled.recv().now_or_never().is_none());
        tokio::task::yield_now().await;
    }
    // A shutdown waits for requests that are still on their way, of which `memory://` has none.
    if store.url() != "memory://" {
        client.shutdown().await;
    }
    until_counts(&queue, [2, 0, 0, 0]).await;
    let (first, second) = (next(&queue).await, next(&queue).await);
    assert_eq!(
        [(*first.message(), first.attempt()), (*second.message(), second.attempt())],
        [(1, 1), (2, 1)]
    );
}

async fn competing_consumers_get_each_message_once(store: &Fixture) {
    let queues = [jobs(store).await, jobs(store).await];
    let consumers = (0..10).map(|index| queues[index % 2].clone()).map(|queue| {
        tokio::spawn(async move {
            let mut taken = Vec::new();
            for _ in 0..30 {
                taken.push(take(&queue).await);
            }
            taken
        })
    });
    let consumers = try_join_all(consumers);
    for number in 0..300 {
        queues[0].send_after(&number, millis(number % 7)).await.unwrap();
    }
    let mut taken = consumers.await.unwrap().concat();
    taken.sort_unstable();
    assert_eq!(taken, Vec::from_iter(0..300));
    assert_eq!(counts(&queues[0]).await, [0; 4]);
}

async fn a_burst_reaches_every_idle_receiver(store: &Fixture) {
    let (queue, sender) = (jobs(store).await, jobs(store).await);
    // One fallback look for each would take longer than the test waits.
    let receivers = (0..40).map(|_| queue.clone());
    let receivers = try_join_all(receivers.map(|queue| start(async move { next(&queue).await })));
    for number in 0..40 {
        sender.send_after(&number, millis(100)).await.unwrap();
    }
    let _deliveries = receivers.await.unwrap();
    assert_eq!(counts(&queue).await, [0, 0, 40, 0]);
}

async fn shutdown_fails_receivers_and_waits_for_deliveries(store: &Fixture) {
    let client = store.client().await;
    let queue = client.queue::<u64>(NAME);
    queue.send(&1).await.unwrap();
    let delivery = next(&queue).await;
    let idle = start({
        let queue = queue.clone();
        async move { queue.recv().await }
    });
    let shutdown = start(async move { client.shutdown().await });

    assert_fails(soon("the receiver fails", idle).await.unwrap(), ErrorKind::Unavailable);
    assert_fails(queue.recv().await, ErrorKind::Unavailable);
    assert!(!shutdown.is_finished());
    // Work that is finishing can still send its follow-up.
    queue.send(&2).await.unwrap();
    delivery.ack().await.unwrap();
    soon("the shutdown ends", shutdown).await.unwrap();
    assert_eq!(counts(&queue).await, [1, 0, 0, 0]);
}
