//! Idempotent calls, by hand and by attribute. Only their TTLs and waits are set, and `repeatable` for
//! some keys.

use std::sync::Arc;
use std::time::Duration;

use distlock::{Error, ErrorKind, Lock, distributed_lock, idempotent};
use distlock_history::{Event, Incident, Mode, Replay, nanos};

use super::charge::{Call, Failure, Receipt};
use super::locks::lock_name;
use super::settle::{DEFAULT_SETTLE, Settling};
use super::worker::Worker;
use crate::executor::{now, one_in, random, sleep, up_to};
use crate::journal::{note, record};
use crate::scenario::Steps;

/// Keys follow the clock, so that all workers want a new one at about the same time.
const NEW_KEY_EVERY: Duration = Duration::from_millis(250);
/// Retries reach this many keys back.
const RETRY_REACH: u64 = 16;
/// The numbers of the locks that are taken by hand, and by attribute.
const BY_HAND: u8 = 30;
const BY_ATTRIBUTE: u8 = 31;
/// Short, so that those locks are often refused.
const LOCK_WAIT: Duration = Duration::from_millis(20);

pub(super) async fn call(worker: &Worker, steps: Steps) -> Result<bool, Error> {
    sleep(up_to(NEW_KEY_EVERY)).await;
    let (asked, age) = (now(), if one_in(2) { 0 } else { random(|rng| rng.u64(..RETRY_REACH)) });
    let key = (asked / nanos(NEW_KEY_EVERY)).saturating_sub(age);
    let has_two_payloads = key.is_multiple_of(4);
    let caller = Arc::new(());
    let call = Call {
        client: worker.client.clone(),
        key,
        payload: u8::from(has_two_payloads && one_in(2)),
        is_repeatable: key.is_multiple_of(3),
        ttl: worker.scenario.ttl,
        wait: if one_in(2) { Duration::from_millis(100) } else { Duration::ZERO },
        asked,
        is_key_undisturbed: key * nanos(NEW_KEY_EVERY) >= worker.orders.recovered.get(),
        caller: Arc::downgrade(&caller),
        locks: Vec::new(),
    };
    match worker.cancel_one_in(3, perform(call.clone(), steps)).await {
        Some(Ok(result)) => {
            if result != asked {
                record(Event::Replayed(Replay { key, payload: call.payload, result, at: now() }));
            }
            return Ok(true);
        }
        Some(Err(Failure::Distlock(error))) => match error.kind() {
            ErrorKind::Mismatch if has_two_payloads => note(Incident::Mismatch),
            ErrorKind::Indeterminate if !call.is_repeatable => {
                note(Incident::RetryRefused);
                call.check_that_key_has_failed();
            }
            _ => return Err(error),
        },
        Some(Err(_)) | None => {}
    }
    Ok(false)
}

async fn perform(call: Call, steps: Steps) -> Receipt {
    let lock = call.client.lock(lock_name(BY_HAND)).ttl(call.ttl).wait(LOCK_WAIT);
    let settling = Settling {
        locks: vec![BY_HAND],
        mode: Mode::Exclusive,
        lasting: DEFAULT_SETTLE.min(call.ttl),
        // A body that outlives its caller is a holder in that time, and the checker allows only one.
        is_sure: false,
    };
    let inner = call.clone();
    match steps {
        Steps::Charge => by_hand(&call, inner.charge()).await,
        Steps::ChargeThenBusyLock => {
            let work = async {
                let receipt = inner.charge().await?;
                lock.run(settling.if_dropped(sleep(up_to(LOCK_WAIT * 3)))).await?;
                Ok(receipt)
            };
            by_hand(&call, work).await
        }
        Steps::ChargeUnderBusyLock => {
            let (lock, work) = (lock.frees_key(), async { inner.under(BY_HAND).charge().await });
            let work = async {
                lock.run(settling.if_dropped(work)).await.map_err(|error| match error.kind() {
                    ErrorKind::Busy => Failure::NothingDone,
                    _ => error.into(),
                })?
            };
            by_hand(&call, work).await
        }
        Steps::LookUpThenChargeUnderBusyLock => {
            let work = async {
                sleep(Duration::from_millis(1)).await;
                lock.run(settling.if_dropped(async { inner.under(BY_HAND).charge().await })).await?
            };
            by_hand(&call, work).await
        }
        Steps::KeyAttribute => by_attribute(call).await,
        Steps::BothAttributes if call.is_repeatable => repeatable_and_locked(call).await,
        Steps::BothAttributes => once_and_locked(call).await,
        Steps::KeyAttributeInsideLock => {
            let work = async { by_attribute(call.under(BY_HAND)).await };
            soon_lost(lock, inner.ttl).run(settling.if_dropped(work)).await?
        }
        Steps::LockAttributeInsideKey => by_hand(&call, locked(inner)).await,
        Steps::LockAttributeInsideLockInsideKey => {
            let lock = soon_lost(lock, call.ttl);
            let work = settling.if_dropped(async { locked(inner.under(BY_HAND)).await });
            by_hand(&call, async { lock.run(work).await? }).await
        }
    }
}

/// Now and then the lock is not renewed, so that a body inside it meets its loss with no fault.
fn soon_lost(lock: Lock, ttl: Duration) -> Lock {
    if one_in(3) { lock.ttl(ttl.min(Duration::from_millis(200))).renew(false) } else { lock }
}

async fn by_hand(call: &Call, work: impl Future<Output = Receipt>) -> Receipt {
    let once = call.client.idempotent("calls", call.key.to_string());
    let once = once.payload(&call.payload).ttl(call.ttl).wait(call.wait);
    let once = if call.is_repeatable { once.repeatable() } else { once };
    once.run(call.attempt(work)).await
}

async fn by_attribute(call: Call) -> Receipt {
    if call.is_repeatable { repeatable(call).await } else { once(call).await }
}

#[idempotent(
    key = "<call.key>", scope = "calls", payload = call.payload,
    client = call.client, ttl = call.ttl, wait = call.wait
)]
async fn once(call: Call) -> Receipt {
    call.attempt(call.charge_as_body()).await
}

#[idempotent(
    key = "<call.key>", scope = "calls", payload = call.payload, repeatable,
    client = call.client, ttl = call.ttl, wait = call.wait
)]
async fn repeatable(call: Call) -> Receipt {
    call.attempt(call.charge_as_body()).await
}

#[distributed_lock(key = lock_name(BY_ATTRIBUTE), client = call.client, ttl = call.ttl, wait = LOCK_WAIT)]
async fn locked(call: Call) -> Receipt {
    call.under(BY_ATTRIBUTE).charge_as_body().await
}

#[idempotent(
    key = "<call.key>", scope = "calls", payload = call.payload,
    client = call.client, ttl = call.ttl, wait = call.wait
)]
#[distributed_lock(key = lock_name(BY_ATTRIBUTE), client = call.client, ttl = call.ttl, wait = LOCK_WAIT)]
async fn once_and_locked(call: Call) -> Receipt {
    let call = call.under(BY_ATTRIBUTE);
    call.attempt(call.charge_as_body()).await
}

// In the other order, which must make no difference.
#[distributed_lock(key = lock_name(BY_ATTRIBUTE), client = call.client, ttl = call.ttl, wait = LOCK_WAIT)]
#[idempotent(
    key = "<call.key>", scope = "calls", payload = call.payload, repeatable,
    client = call.client, ttl = call.ttl, wait = call.wait
)]
async fn repeatable_and_locked(call: Call) -> Receipt {
    let call = call.under(BY_ATTRIBUTE);
    call.attempt(call.charge_as_body()).await
}
