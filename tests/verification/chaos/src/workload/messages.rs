//! Sending to the queue, and consuming from it.

use distlock::{Client, Error, Queue};
use distlock_history::{Delivery, Event, Lease, Message, Name, nanos};
use distlock_tests::millis;
use fastrand::Rng;
use tokio::time::sleep;

use super::{TTL, Workload, seen};
use crate::recorder::now;

pub const QUEUE: &str = "orders";
/// One message in this many fails every attempt.
const POISON: u64 = 50;

pub fn queue(client: &Client) -> Queue<Message> {
    client.queue(QUEUE).ttl(TTL).max_attempts(3).backoff(millis(10), millis(50))
}

impl Workload {
    pub(super) async fn send(&self, rng: &mut Rng) -> Result<bool, Error> {
        // Slow enough for the consumers to keep up, also on a busy machine.
        sleep(millis(25)).await;
        let delay = millis(if rng.bool() { 0 } else { rng.u64(..1500) });
        let asked = now();
        let message = Message { serial: rng.u64(..), asked, due: asked + nanos(delay) };
        self.queue.send_after(&message, delay).await?;
        self.recorder.record(Event::Accepted(message, now()));
        Ok(true)
    }

    pub(super) async fn receive(&self, rng: &mut Rng) -> Result<bool, Error> {
        let asked = now();
        let delivery = self.queue.recv().await?;
        let (message, id, at) = (*delivery.message(), delivery.id(), now());
        sleep(millis(rng.u64(..10))).await;
        if let Some(until) = seen(|| delivery.is_held()) {
            let name = Name::Message(message.serial);
            self.recorder.record(Event::Held(Lease::new(name, asked, at, until)));
        }
        let (is_poison, is_dropped) = (message.serial.is_multiple_of(POISON), rng.u8(..20) == 0);
        let handled = !(is_poison || is_dropped);
        self.recorder.record(Event::Delivered(Delivery { message, id, at, handled }));
        if handled {
            delivery.ack().await?;
        } else if is_poison {
            delivery.fail("poison").await?;
        }
        Ok(handled)
    }
}
