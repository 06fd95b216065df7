//! Steps that many queue tests share.

use distlock::{Client, Delivery, MessageId, Queue, QueueCounts};
use distlock_tests::{Fixture, PATIENCE, RedisServer, Rig, eventually, soon};
use serde::de::DeserializeOwned;

pub const NAME: &str = "jobs";

/// The queue, on a client of its own.
pub async fn jobs(store: &Fixture) -> Queue<u64> {
    store.client().await.queue(NAME)
}

/// The queue, on a client that waits out a busy machine.
pub async fn jobs_on<T>(url: &str) -> Queue<T> {
    let client = Client::builder(url).timeout(PATIENCE).connect().await;
    client.expect("the client connects").queue(NAME)
}

/// The queue through the proxy, with its scripts loaded so that the next fault strikes a real call.
pub async fn proxied_jobs(rig: &Rig) -> Queue<u64> {
    let queue = rig.proxied_client().await.queue(NAME);
    queue.send(&0).await.unwrap();
    assert_eq!(take(&queue).await, 0);
    assert_eq!(counts(&queue).await, [0; 4]);
    queue
}

/// One of the queue's keys under the default prefix.
pub fn key(part: &str) -> String {
    format!("distlock:queue:{part}:{{{NAME}}}")
}

pub async fn next<T: DeserializeOwned>(queue: &Queue<T>) -> Delivery<T> {
    soon("a message is delivered", queue.recv()).await.expect("a delivery")
}

/// Receives and acknowledges the next message.
pub async fn take(queue: &Queue<u64>) -> u64 {
    let delivery = next(queue).await;
    let message = *delivery.message();
    delivery.ack().await.expect("the lease holds");
    message
}

/// Makes a dead letter on an otherwise idle queue.
pub async fn bury(queue: &Queue<u64>, message: u64, error: &str) -> MessageId {
    let id = queue.send(&message).await.unwrap();
    next(&queue.clone().max_attempts(1)).await.fail(error).await.unwrap();
    id
}

/// Ready, delayed, in flight and dead.
pub async fn counts<T>(queue: &Queue<T>) -> [u64; 4] {
    let QueueCounts { ready, delayed, in_flight, dead, .. } = queue.counts().await.unwrap();
    [ready, delayed, in_flight, dead]
}

pub async fn until_counts<T>(queue: &Queue<T>, expected: [u64; 4]) {
    let what = format!("the counts are {expected:?}");
    eventually(&what, async || counts(queue).await == expected).await;
}

/// Waits until an idle consumer listens for the queue's announcements.
pub async fn until_watched(server: &RedisServer) {
    eventually("a consumer subscribes", async || {
        server.query::<Vec<String>>(&["PUBSUB", "CHANNELS"]).await.contains(&key("waiting"))
    })
    .await;
}

/// The server's clock, in microseconds since 1970.
pub async fn server_time(server: &RedisServer) -> u64 {
    let (seconds, micros): (u64, u64) = server.query(&["TIME"]).await;
    seconds * 1_000_000 + micros
}
