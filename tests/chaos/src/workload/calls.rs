//! Idempotent calls.

use std::time::Duration;

use distlock::Error;
use distlock_tests::millis;
use fastrand::Rng;
use tokio::task::yield_now;
use tokio::time::sleep;

use super::{TTL, Workload};
use crate::history::{Event, Lease, Name, Replay, Run, Time, nanos, now};

/// Keys follow the clock, so that all workers want a new one at about the same time.
const NEW_KEY_EVERY: Duration = millis(20);
/// Retries reach this many keys back, which is further than a fault lasts.
const RETRY_REACH: u64 = 250;

impl Workload {
    pub(super) async fn call(&self, rng: &mut Rng) -> Result<bool, Error> {
        sleep(NEW_KEY_EVERY).await;
        let asked = now();
        let age = if rng.bool() { 0 } else { rng.u64(..RETRY_REACH) };
        let key = (asked / nanos(NEW_KEY_EVERY)).saturating_sub(age);
        let once = self.client.idempotent("calls", key.to_string()).payload(&key).ttl(TTL);
        let once = if rng.bool() { once.wait(millis(100)) } else { once };
        let result = once.run(self.run_once(key, asked, millis(rng.u64(..30)))).await?;
        if result != asked {
            self.recorder.record(Event::Replayed(Replay { key, result, at: now() }));
        }
        Ok(true)
    }

    async fn run_once(&self, key: u64, asked: Time, lasting: Duration) -> Result<Time, Error> {
        let attempt = distlock::attempt().expect("this runs in an idempotent call").number();
        let from = now();
        self.recorder.record(Event::Ran(Run { key, attempt, asked, at: from }));
        sleep(lasting).await;
        let until = now();
        // The work is polled only while its claim is held, so to get past here proves `until`.
        yield_now().await;
        self.recorder.record(Event::Held(Lease::new(Name::Key(key), asked, from, until)));
        Ok(asked)
    }
}
