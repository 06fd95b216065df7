//! Consumers in processes of their own, which are really killed.

use std::time::{Duration, Instant, UNIX_EPOCH};

use distlock::Queue;
use distlock_tests::{RedisServer, Worker, millis, secs, within};
use futures_util::future::try_join_all;
use tokio::process::Command;
use tokio::time::sleep;

use crate::support::{NAME, counts, jobs_on, next, server_time, until_counts};

const TTL: Duration = secs(1);

async fn worker(server: &RedisServer) -> Worker {
    let arguments = [&server.url(), NAME, &TTL.as_millis().to_string()];
    Worker::spawn(Command::new(Worker::binary("queue_worker")).args(arguments)).await
}

async fn consumer(server: &RedisServer) -> Worker {
    let mut consumer = worker(server).await;
    assert_eq!(consumer.ask("consume").await, "ok");
    consumer
}

/// Sends a message, and gives it to a process that is then killed.
async fn abandon_a_message(server: &RedisServer) -> Queue<[u64; 2]> {
    let queue = jobs_on(&server.url()).await;
    queue.send(&[7, 0]).await.unwrap();
    let mut holder = worker(server).await;
    assert_eq!(holder.ask("hold").await, "1");
    holder.kill().await;
    queue
}

#[tokio::test]
async fn a_killed_consumers_message_goes_to_another_within_one_lease() {
    let server = RedisServer::start().await;
    let queue = abandon_a_message(&server).await;
    let delivery = within(TTL + secs(3), "the lease ends", next(&queue)).await;
    assert_eq!((*delivery.message(), delivery.attempt()), ([7, 0], 2));
}

#[tokio::test]
async fn a_message_that_kills_its_consumers_ends_as_a_dead_letter() {
    let server = RedisServer::start().await;
    let queue = abandon_a_message(&server).await.max_attempts(1);
    tokio::select! {
        delivery = queue.recv() => panic!("one attempt too many: {delivery:?}"),
        () = until_counts(&queue, [0, 0, 0, 1]) => {}
    }
    assert_eq!(queue.dead_letters(None).await.unwrap()[0].error, "the consumer's lease ended");
}

/// Each message carries a time, by the server's clock, before which it must not arrive.
async fn send_with_mixed_delays(server: &RedisServer, queue: &Queue<[u64; 2]>, messages: u64) {
    const BATCH: usize = 100;
    for first in (0..messages).step_by(BATCH) {
        let now = server_time(server).await;
        let send = async |number| {
            let delay = fastrand::Rng::with_seed(number).u64(..3_000_000);
            match number % 3 {
                0 => queue.send(&[number, now]).await,
                1 => queue.send_after(&[number, now + delay], Duration::from_micros(delay)).await,
                _ => {
                    let due = now + delay;
                    queue.send_at(&[number, due], UNIX_EPOCH + Duration::from_micros(due)).await
                }
            }
        };
        try_join_all((first..messages).take(BATCH).map(send)).await.unwrap();
        // Behind a backlog, no message would have the chance to be early.
        while counts(queue).await[0] > 10 * BATCH as u64 {
            sleep(millis(5)).await;
        }
    }
}

/// `DISTLOCK_TEST_MESSAGES` sets the number of messages.
#[tokio::test]
async fn every_message_arrives_and_none_early_while_consumers_are_killed() {
    let messages = std::env::var("DISTLOCK_TEST_MESSAGES").map_or(10_000, |n| n.parse().unwrap());
    let server = RedisServer::start().await;
    let (queue, started) = (jobs_on(&server.url()).await, Instant::now());
    let mut consumers =
        vec![consumer(&server).await, consumer(&server).await, consumer(&server).await];
    let (mut random, mut kills) = (fastrand::Rng::with_seed(1), 0);
    let kill_at_random = async {
        loop {
            sleep(millis(random.u64(50..400))).await;
            consumers.swap_remove(random.usize(..3)).kill().await;
            consumers.push(consumer(&server).await);
            kills += 1;
        }
    };
    let drain = async {
        send_with_mixed_delays(&server, &queue, messages).await;
        until_counts(&queue, [0; 4]).await;
    };
    tokio::select! {
        () = within(secs(600), "the queue is drained", drain) => {}
        () = kill_at_random => {}
    }

    let arrived: u64 = server.query(&["ZCARD", "lateness"]).await;
    let early: u64 = server.query(&["ZCOUNT", "lateness", "-inf", "(0"]).await;
    let deliveries: u64 = server.query(&["GET", "deliveries"]).await;
    let least: Vec<(u64, f64)> =
        server.query(&["ZRANGE", "lateness", "0", "0", "WITHSCORES"]).await;
    println!(
        "{messages} sent, {arrived} arrived, {early} early (the least late by {} µs), {} handled \
         again, {kills} consumers killed, in {:.1?}",
        least[0].1,
        deliveries - arrived,
        started.elapsed(),
    );
    assert_eq!((arrived, early), (messages, 0));
    assert!(kills > 0);
}
