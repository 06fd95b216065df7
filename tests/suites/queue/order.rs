//! Messages arrive by due time and then in the order of sending, and never early.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use distlock::MessageId;
use distlock_tests::{Fixture, contract, millis, secs, soon, start};

use crate::support::{counts, jobs, next, take, until_counts};

contract!(
    messages_arrive_in_the_order_of_sending,
    the_due_time_comes_before_the_order_of_sending,
    a_delayed_message_is_never_early,
    a_due_time_in_the_past_means_now,
    a_new_consumer_gets_what_fell_due_while_none_ran,
    a_cancelled_message_is_not_delivered,
    a_message_that_a_consumer_has_cannot_be_cancelled,
    the_longest_delays_do_not_overflow,
    queues_of_different_names_share_nothing,
);

async fn messages_arrive_in_the_order_of_sending(store: &Fixture) {
    let (senders, consumer) = ([jobs(store).await, jobs(store).await], jobs(store).await);
    for number in 0..50 {
        senders[number as usize % 2].send(&number).await.unwrap();
    }
    for number in 0..50 {
        assert_eq!(take(&consumer).await, number);
    }
    assert_eq!(counts(&consumer).await, [0; 4]);
}

async fn the_due_time_comes_before_the_order_of_sending(store: &Fixture) {
    let queue = jobs(store).await;
    let due = SystemTime::now() + secs(2);
    queue.send_at(&20, due + millis(1)).await.unwrap();
    for number in 1..20 {
        queue.send_at(&number, due).await.unwrap();
    }
    queue.send(&0).await.unwrap();
    until_counts(&queue, [21, 0, 0, 0]).await;
    for number in 0..=20 {
        assert_eq!(take(&queue).await, number);
    }
}

async fn a_delayed_message_is_never_early(store: &Fixture) {
    let queue = jobs(store).await;
    for delay in [1, 2, 5, 20, 150].map(millis) {
        let sent = Instant::now();
        queue.send_after(&1, delay).await.unwrap();
        let delivery = next(&queue).await;
        assert!(sent.elapsed() >= delay);
        delivery.ack().await.unwrap();

        // The servers run on this machine, so their clock is the test's.
        let due = SystemTime::now() + delay;
        queue.send_at(&2, due).await.unwrap();
        let delivery = next(&queue).await;
        assert!(SystemTime::now() >= due);
        delivery.ack().await.unwrap();
    }
}

async fn a_due_time_in_the_past_means_now(store: &Fixture) {
    let queue = jobs(store).await;
    queue.send(&0).await.unwrap();
    queue.send_at(&1, SystemTime::now() - secs(3600)).await.unwrap();
    queue.send_at(&2, UNIX_EPOCH - secs(1)).await.unwrap();
    assert_eq!([take(&queue).await, take(&queue).await, take(&queue).await], [0, 1, 2]);
}

async fn a_new_consumer_gets_what_fell_due_while_none_ran(store: &Fixture) {
    let sender = jobs(store).await;
    sender.send_after(&1, millis(20)).await.unwrap();
    sender.send_after(&2, millis(40)).await.unwrap();
    until_counts(&sender, [2, 0, 0, 0]).await;
    drop(sender);
    let consumer = jobs(store).await;
    assert_eq!([take(&consumer).await, take(&consumer).await], [1, 2]);
}

async fn a_cancelled_message_is_not_delivered(store: &Fixture) {
    let (queue, other) = (jobs(store).await, jobs(store).await);
    let ready = queue.send(&1).await.unwrap();
    let delayed = queue.send_after(&2, secs(3600)).await.unwrap();
    assert_eq!(counts(&queue).await, [1, 1, 0, 0]);

    // An id is kept as text, and works from any client.
    let ready: MessageId = ready.to_string().parse().unwrap();
    let delayed = serde_json::from_str(&serde_json::to_string(&delayed).unwrap()).unwrap();
    assert!(other.cancel(&ready).await.unwrap() && other.cancel(&delayed).await.unwrap());
    assert!(!other.cancel(&ready).await.unwrap());
    assert_eq!(counts(&queue).await, [0; 4]);

    let waiting = start(async move { take(&other).await });
    queue.send(&3).await.unwrap();
    assert_eq!(soon("the next message arrives", waiting).await.unwrap(), 3);
}

async fn a_message_that_a_consumer_has_cannot_be_cancelled(store: &Fixture) {
    let queue = jobs(store).await;
    let id = queue.send(&1).await.unwrap();
    let delivery = next(&queue).await;
    assert!(!queue.cancel(&id).await.unwrap());
    delivery.retry_after(secs(3600)).await.unwrap();
    assert!(queue.cancel(&id).await.unwrap());
}

async fn the_longest_delays_do_not_overflow(store: &Fixture) {
    let queue = jobs(store).await.backoff(Duration::MAX, Duration::MAX);
    queue.send_after(&1, Duration::MAX).await.unwrap();
    queue.send_at(&2, UNIX_EPOCH + secs(1 << 40)).await.unwrap();
    queue.send(&3).await.unwrap();
    next(&queue).await.retry_after(Duration::MAX).await.unwrap();
    queue.send(&4).await.unwrap();
    next(&queue).await.fail("no").await.unwrap();
    assert_eq!(counts(&queue).await, [0, 4, 0, 0]);
}

async fn queues_of_different_names_share_nothing(store: &Fixture) {
    let client = store.client().await;
    let queues = ["a", "{a}", "a}", "{}", "é ü", &"x".repeat(1024)].map(|name| client.queue(name));
    for (number, queue) in (0..).zip(&queues) {
        queue.send(&number).await.unwrap();
    }
    for (number, queue) in (0..).zip(&queues) {
        assert_eq!(counts(queue).await, [1, 0, 0, 0]);
        assert_eq!(take(queue).await, number);
    }
}
