//! Timers by key (Q3), many messages at once, and messages for a newer consumer.

use std::time::Duration;

use distlock::ErrorKind;
use distlock_tests::{Fixture, Rig, Then, assert_fails, contract, millis, secs, start};
use futures_util::future::try_join_all;

use crate::support::{NAME, counts, jobs, jobs_on, key, next, proxied_jobs, take, until_counts};

contract!(
    a_key_has_one_waiting_message,
    a_message_that_was_taken_is_never_its_keys_again,
    a_key_is_any_text_of_a_bounded_length,
    many_messages_keep_their_order,
    an_undecodable_message_can_wait_for_a_newer_consumer,
);

const LATER: Duration = secs(3600);

async fn a_key_has_one_waiting_message(store: &Fixture) {
    let queues = [jobs(store).await, jobs(store).await];
    let schedule = async |n: u64| queues[n as usize % 2].schedule("a", &n, LATER).await;
    try_join_all((0..50).map(schedule)).await.unwrap();
    let queue = &queues[0];
    let other = queue.schedule("b", &2, LATER).await.unwrap();
    assert_eq!(counts(queue).await, [0, 2, 0, 0]);
    assert!(queue.cancel(&other).await.unwrap() && !queue.unschedule("b").await.unwrap());

    let id = queue.schedule("a", &100, millis(50)).await.unwrap();
    let delivery = next(queue).await;
    assert_eq!((delivery.id(), *delivery.message()), (id, 100));
    delivery.ack().await.unwrap();
    queue.schedule("a", &101, Duration::ZERO).await.unwrap();
    assert!(queues[1].unschedule("a").await.unwrap() && !queue.unschedule("a").await.unwrap());
    assert_eq!(counts(queue).await, [0; 4]);
}

async fn a_message_that_was_taken_is_never_its_keys_again(store: &Fixture) {
    let queue = jobs(store).await.max_attempts(2);
    let id = queue.schedule("a", &1, Duration::ZERO).await.unwrap();
    let delivery = next(&queue).await;
    assert!(!queue.unschedule("a").await.unwrap());
    queue.schedule("a", &2, LATER).await.unwrap();
    delivery.retry_after(Duration::ZERO).await.unwrap();
    queue.schedule("a", &3, LATER).await.unwrap();
    assert_eq!(counts(&queue).await, [1, 1, 0, 0]);

    next(&queue).await.fail("no").await.unwrap();
    assert!(queue.resend_dead_letter(&id).await.unwrap());
    assert!(queue.unschedule("a").await.unwrap() && !queue.unschedule("a").await.unwrap());
    assert_eq!((take(&queue).await, counts(&queue).await), (1, [0; 4]));
}

async fn a_key_is_any_text_of_a_bounded_length(store: &Fixture) {
    let queue = jobs(store).await;
    let id = queue.send_after(&0, LATER).await.unwrap().to_string();
    let keys = [&*id, "a\0b", "a", "key:a", "{é}' --", &"k".repeat(1024)];
    for key in keys {
        queue.schedule(key, &1, LATER).await.unwrap();
    }
    for key in keys {
        assert!(queue.unschedule(key).await.unwrap(), "{key}");
    }
    for key in [String::new(), "k".repeat(1025)] {
        assert_fails(queue.schedule(&key, &1, LATER).await, ErrorKind::Invalid);
        assert_fails(queue.unschedule(&key).await, ErrorKind::Invalid);
    }
    assert_eq!(counts(&queue).await, [0, 1, 0, 0]);
}

async fn many_messages_keep_their_order(store: &Fixture) {
    let queue = store.client().await.queue::<String>(NAME).max_message_size(200_000);
    let text = |n: usize| format!("{n} {}", "é".repeat(if n == 140 { 50_000 } else { n % 7 }));
    assert_fails(queue.send_all([text(0), "x".repeat(200_000)]).await, ErrorKind::Invalid);
    assert_eq!(queue.send_all(&[]).await.unwrap(), []);
    for (n, id) in queue.send_all((0..300).map(text)).await.unwrap().into_iter().enumerate() {
        let delivery = next(&queue).await;
        assert!((delivery.id(), delivery.message()) == (id, &text(n)), "{n}");
        delivery.ack().await.unwrap();
    }
    assert_eq!(counts(&queue).await, [0; 4]);
}

async fn an_undecodable_message_can_wait_for_a_newer_consumer(store: &Fixture) {
    let newer = store.client().await.queue::<String>(NAME);
    newer.send(&"new".to_owned()).await.unwrap();
    let older = jobs(store).await.retry_undecodable().backoff(secs(2), secs(2));
    let consumer = start(async move { older.recv().await.map(drop) });
    until_counts(&newer, [0, 1, 0, 0]).await;
    consumer.abort();
    assert_eq!(next(&newer).await.message(), "new");
}

#[tokio::test]
async fn a_resent_call_spares_a_timer_that_was_set_meanwhile() {
    let rig = Rig::start().await;
    let (queue, other) = (proxied_jobs(&rig).await, jobs_on::<u64>(&rig.server.url()).await);
    let set_after = async |delayed| {
        until_counts(&other, [0, delayed, 0, 0]).await;
        other.schedule("a", &9, LATER).await.unwrap()
    };
    rig.proxy.drop_reply_to("send", Then::StaySilent);
    let (scheduled, newer) = tokio::join!(queue.schedule("a", &1, LATER), set_after(1));
    assert!(scheduled.unwrap() < newer);
    rig.proxy.drop_reply_to("unschedule 4", Then::StaySilent);
    let (was_waiting, newest) = tokio::join!(queue.unschedule("a"), set_after(0));
    assert!(was_waiting.unwrap() && other.cancel(&newest).await.unwrap());
    assert_eq!((rig.proxy.dropped_replies(), counts(&other).await), (2, [0; 4]));

    other.schedule("a", &1, Duration::ZERO).await.unwrap();
    take(&other).await;
    for part in ["messages", "timers"] {
        assert_eq!(rig.server.keys(&key(part)).await, [""; 0]);
    }
}
