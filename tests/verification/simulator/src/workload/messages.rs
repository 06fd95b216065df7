//! Sending to the queue, and consuming from it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use distlock::{Client, Error, Queue, Received};
use distlock_history::{Delivery, Event, Lease, Message, Name, Time, nanos};

use super::worker::Worker;
use crate::executor::{now, one_in, random, sleep, up_to};
use crate::journal::record;

pub const QUEUE: &str = "orders";
/// One message in this many fails every attempt.
const POISON: u64 = 20;

pub fn queue(client: &Client, ttl: Duration) -> Queue<Message> {
    let queue = client.queue(QUEUE).ttl(ttl).max_attempts(3);
    queue.backoff(Duration::from_millis(10), Duration::from_millis(50))
}

pub(super) async fn send(worker: &Worker) -> Result<bool, Error> {
    sleep(up_to(Duration::from_millis(if worker.orders.flood.get() { 10 } else { 400 }))).await;
    let delay = if one_in(2) { Duration::ZERO } else { up_to(Duration::from_millis(1500)) };
    let message =
        Message { serial: random(|rng| rng.u64(..)), asked: now(), due: now() + nanos(delay) };
    let sent = worker.maybe_cancel(worker.queue.send_after(&message, delay)).await.transpose()?;
    Ok(sent.map(|_| record(Event::Accepted(message, now()))).is_some())
}

/// Answers whether the message is to be acknowledged. A lease that `is_held` afterwards is recorded.
async fn handle(received: &Received<Message>, asked: Time, is_held: impl Fn() -> bool) -> bool {
    let (message, id, at) = (*received.message(), received.id(), now());
    let delivered = |handled| record(Event::Delivered(Delivery { message, id, at, handled }));
    delivered(false);
    sleep(up_to(Duration::from_millis(if one_in(16) { 900 } else { 10 }))).await;
    if is_held() {
        record(Event::Held(Lease::new(Name::Message(message.serial), asked, at, now())));
    }
    let handled = !message.serial.is_multiple_of(POISON) && !one_in(20);
    handled.then(|| delivered(true)).is_some()
}

pub(super) async fn receive(worker: &Worker) -> Result<bool, Error> {
    let round = async {
        let asked = now();
        let delivery = worker.queue.recv().await?;
        match handle(&delivery, asked, || delivery.is_held()).await {
            true => delivery.ack().await?,
            false if one_in(2) => delivery.fail("it cannot be handled").await?,
            false => drop(delivery),
        }
        Ok(true)
    };
    worker.maybe_cancel(round).await.unwrap_or(Ok(false))
}

pub(super) async fn consume(worker: &Worker) -> Result<bool, Error> {
    let (asked, has_worked) = (now(), Arc::new(AtomicBool::new(false)));
    let handler = {
        let has_worked = has_worked.clone();
        move |received| {
            has_worked.store(true, Ordering::Relaxed);
            // A handler is polled only while its lease is held.
            async move { handle(&received, asked, || true).await.then_some(()).ok_or("it failed") }
        }
    };
    let stop = sleep(up_to(Duration::from_secs(2)));
    worker.maybe_cancel(worker.queue.consume(2, stop, handler)).await.transpose()?;
    Ok(has_worked.load(Ordering::Relaxed))
}
