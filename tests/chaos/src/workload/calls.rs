//! Idempotent calls.

use std::time::Duration;

use distlock::Error;
use distlock_history::{Event, Lease, Name, Replay, Run, Time, nanos};
use distlock_tests::{millis, secs};
use fastrand::Rng;
use tokio::task::yield_now;
use tokio::time::sleep;

use super::{TTL, Workload};
use crate::recorder::now;

/// Keys follow the clock, so that all workers want a new one at about the same time.
const NEW_KEY_EVERY: Duration = millis(20);
/// Retries reach this many keys back, which is further than a fault lasts.
const RETRY_REACH: u64 = 250;

/// What a call's work does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Steps {
    Charge,
    /// Under `strict`.
    ChargeThenBusyLock,
    LookUpThenChargeUnderBusyLock,
    /// Only a shutdown could refuse this lock.
    ChargeThenFreeLock,
}

impl Workload {
    pub(super) async fn call(&self, steps: Steps, rng: &mut Rng) -> Result<bool, Error> {
        sleep(NEW_KEY_EVERY).await;
        let asked = now();
        let age = if rng.bool() { 0 } else { rng.u64(..RETRY_REACH) };
        let key = (asked / nanos(NEW_KEY_EVERY)).saturating_sub(age) * 4 + steps as u64;
        let once = self.client.idempotent("calls", key.to_string()).payload(&key).ttl(TTL);
        let once = if rng.bool() { once.wait(millis(100)) } else { once };
        let once = if steps == Steps::ChargeThenBusyLock { once.strict() } else { once };
        let result = once.run(self.work(steps, key, asked, millis(rng.u64(..30)))).await?;
        if result != asked {
            self.recorder.record(Event::Replayed(Replay { key, result, at: now() }));
        }
        Ok(true)
    }

    async fn work(
        &self,
        steps: Steps,
        key: u64,
        asked: Time,
        lasting: Duration,
    ) -> Result<Time, Error> {
        let charge = self.charge(key, asked, lasting);
        let busy = self.client.lock("points").ttl(TTL).wait(millis(20));
        match steps {
            Steps::Charge => charge.await,
            Steps::ChargeThenBusyLock => {
                charge.await;
                busy.run(sleep(lasting)).await?;
            }
            Steps::LookUpThenChargeUnderBusyLock => {
                sleep(millis(1)).await;
                busy.run(charge).await?;
            }
            Steps::ChargeThenFreeLock => {
                charge.await;
                let free = self.client.lock(format!("points-{asked}")).ttl(TTL);
                free.wait(secs(3600)).run(async {}).await?;
            }
        }
        Ok(asked)
    }

    async fn charge(&self, key: u64, asked: Time, lasting: Duration) {
        let attempt = distlock::attempt().expect("this runs in an idempotent call").number();
        let from = now();
        self.recorder.record(Event::Ran(Run { key, attempt, asked, at: from }));
        sleep(lasting).await;
        let until = now();
        // The work is polled only while its claim is held, so to get past here proves `until`.
        yield_now().await;
        self.recorder.record(Event::Held(Lease::new(Name::Key(key), asked, from, until)));
    }
}
