//! Idempotent calls, by hand and by attribute. Only their TTLs and waits are set, and `repeatable` for
//! some keys.

use std::sync::Arc;
use std::time::Duration;

use distlock::{Error, ErrorKind, distributed_lock, idempotent};
use distlock_history::{Event, Incident, Replay, nanos};
use distlock_tests::{millis, secs};
use fastrand::Rng;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::charge::{Call, Ending, Failure, Receipt};
use super::locks::{LOCKS, lock_name};
use super::{TTL, Workload};
use crate::recorder::now;

/// Keys follow the clock, so that all workers want a new one at about the same time.
pub const NEW_KEY_EVERY: Duration = millis(20);
/// Retries reach this many keys back, which is further than a fault lasts.
const RETRY_REACH: u64 = 250;
/// Short, so that the calls' locks are often refused.
const LOCK_WAIT: Duration = millis(20);
/// How many locks the calls share, so that some are free while others settle.
const BUSY_LOCKS: u8 = 8;

/// How a call comes to its charge. Keys and locks are taken by hand, unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Steps {
    Charge,
    ChargeThenBusyLock,
    LookUpThenChargeUnderBusyLock,
    /// Only a shutdown could refuse this lock.
    ChargeThenFreeLock,
    BothAttributes,
    KeyAttributeInsideLock,
    LockAttributeInsideKey,
}

impl Workload {
    pub(super) async fn call(self: &Arc<Self>, steps: Steps, rng: &mut Rng) -> Result<bool, Error> {
        sleep(NEW_KEY_EVERY).await;
        let age = if rng.bool() { 0 } else { rng.u64(..RETRY_REACH) };
        let period = (now() / nanos(NEW_KEY_EVERY)).saturating_sub(age);
        // Like a real caller, it tries again if it has got no result.
        Ok(self.try_call(steps, period, rng).await? || self.try_call(steps, period, rng).await?)
    }

    async fn try_call(
        self: &Arc<Self>,
        steps: Steps,
        period: u64,
        rng: &mut Rng,
    ) -> Result<bool, Error> {
        let asked = now();
        // Each kind of call has keys of its own.
        let key = period * 10 + steps as u64;
        let has_two_payloads = period.is_multiple_of(4);
        let (payload, is_repeatable) =
            (u8::from(has_two_payloads && rng.bool()), period.is_multiple_of(3));
        let caller = Arc::new(Notify::new());
        let call = Call {
            workload: self.clone(),
            key,
            payload,
            is_repeatable,
            wait: if rng.bool() { millis(100) } else { Duration::ZERO },
            lock: LOCKS + rng.u8(..BUSY_LOCKS),
            lease: None,
            asked,
            lasting: millis(rng.u64(..30)),
            ending: match rng.u8(..8) {
                0 => Ending::FailsAfterCharge,
                1 => Ending::DoesNothing,
                _ => Ending::Succeeds,
            },
            caller: Arc::downgrade(&caller),
        };
        let receipt = tokio::select! {
            receipt = perform(call, steps) => receipt,
            () = hang_up(&caller, rng) => return Ok(false),
        };
        match receipt {
            Ok(result) => {
                if result != asked {
                    let replay = Replay { key, payload, result, at: now() };
                    self.recorder.record(Event::Replayed(replay));
                }
                return Ok(true);
            }
            Err(Failure::Distlock(error)) => self.recorder.note(match error.kind() {
                ErrorKind::Mismatch if has_two_payloads => Incident::Mismatch,
                ErrorKind::Indeterminate if !is_repeatable => Incident::RetryRefused,
                _ => return Err(error),
            }),
            Err(Failure::Declined) => {}
        }
        Ok(false)
    }
}

/// Most callers never do. Half of the others wait for the charge, so that they leave during the work
/// however slow the machine is.
async fn hang_up(charged: &Notify, rng: &mut Rng) {
    match rng.u8(..12) {
        0 => sleep(millis(rng.u64(..30))).await,
        1 => charged.notified().await,
        _ => std::future::pending().await,
    }
}

async fn perform(call: Call, steps: Steps) -> Receipt {
    let client = &call.workload.client;
    let busy = client.lock(lock_name(call.lock)).ttl(TTL).wait(LOCK_WAIT);
    let inner = call.clone();
    match steps {
        Steps::Charge => by_hand(&call, inner.charge()).await,
        Steps::ChargeThenBusyLock => {
            let work = async {
                let receipt = inner.charge().await?;
                busy.run(sleep(call.lasting)).await?;
                Ok(receipt)
            };
            by_hand(&call, work).await
        }
        Steps::LookUpThenChargeUnderBusyLock => {
            let work = async {
                sleep(millis(1)).await;
                busy.run(async { inner.under_lock().charge().await }).await?
            };
            by_hand(&call, work).await
        }
        Steps::ChargeThenFreeLock => {
            let work = async {
                let receipt = inner.charge().await?;
                let free = client.lock(format!("points-{}", call.asked)).ttl(TTL);
                free.wait(secs(3600)).run(async {}).await?;
                Ok(receipt)
            };
            by_hand(&call, work).await
        }
        Steps::BothAttributes if call.is_repeatable => repeatable_and_locked(inner).await,
        Steps::BothAttributes => once_and_locked(inner).await,
        Steps::KeyAttributeInsideLock if call.is_repeatable => {
            busy.run(async { repeatable(inner.under_lock()).await }).await?
        }
        Steps::KeyAttributeInsideLock => busy.run(async { once(inner.under_lock()).await }).await?,
        Steps::LockAttributeInsideKey => by_hand(&call, locked(inner)).await,
    }
}

async fn by_hand(call: &Call, work: impl Future<Output = Receipt>) -> Receipt {
    let once = call.workload.client.idempotent("calls", call.key.to_string());
    let once = once.payload(&call.payload).ttl(TTL).wait(call.wait);
    let once = if call.is_repeatable { once.repeatable() } else { once };
    once.run(work).await
}

#[idempotent(
    key = "<call.key>", scope = "calls", payload = call.payload,
    client = call.workload.client, ttl = TTL, wait = call.wait
)]
async fn once(call: Call) -> Receipt {
    call.charge_as_body().await
}

#[idempotent(
    key = "<call.key>", scope = "calls", payload = call.payload, repeatable,
    client = call.workload.client, ttl = TTL, wait = call.wait
)]
async fn repeatable(call: Call) -> Receipt {
    call.charge_as_body().await
}

#[distributed_lock(key = lock_name(call.lock), client = call.workload.client, ttl = TTL, wait = LOCK_WAIT)]
async fn locked(call: Call) -> Receipt {
    call.under_lock().charge_as_body().await
}

#[idempotent(
    key = "<call.key>", scope = "calls", payload = call.payload,
    client = call.workload.client, ttl = TTL, wait = call.wait
)]
#[distributed_lock(key = lock_name(call.lock), client = call.workload.client, ttl = TTL, wait = LOCK_WAIT)]
async fn once_and_locked(call: Call) -> Receipt {
    call.under_lock().charge_as_body().await
}

#[idempotent(
    key = "<call.key>", scope = "calls", payload = call.payload, repeatable,
    client = call.workload.client, ttl = TTL, wait = call.wait
)]
#[distributed_lock(key = lock_name(call.lock), client = call.workload.client, ttl = TTL, wait = LOCK_WAIT)]
async fn repeatable_and_locked(call: Call) -> Receipt {
    call.under_lock().charge_as_body().await
}
