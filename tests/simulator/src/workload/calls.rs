//! Idempotent calls.

use std::time::Duration;

use distlock::Error;
use distlock_history::{Event, Lease, Name, Replay, Run, Time, nanos};

use super::worker::Worker;
use crate::executor::{now, one_in, random, sleep, up_to};
use crate::journal::{breach, record};
use crate::scenario::Steps;

/// Keys follow the clock, so that all workers want a new one at about the same time.
const NEW_KEY_EVERY: Duration = Duration::from_millis(250);
/// Retries reach this many keys back.
const RETRY_REACH: u64 = 16;

pub(super) async fn call(worker: &Worker, steps: Steps) -> Result<bool, Error> {
    sleep(up_to(NEW_KEY_EVERY * 2)).await;
    let (asked, age) = (now(), if one_in(2) { 0 } else { random(|rng| rng.u64(..RETRY_REACH)) });
    let key = (asked / nanos(NEW_KEY_EVERY)).saturating_sub(age);
    let once =
        worker.client.idempotent("calls", key.to_string()).payload(&key).ttl(worker.scenario.ttl);
    let once = if one_in(2) { once.wait(Duration::from_millis(100)) } else { once };
    let once = match steps {
        Steps::ChargeThenBusyLock => once.strict(),
        Steps::ChargeOnceUnderBusyLock => once.strict().at_most_once(),
        _ => once,
    };
    let outcome = worker.maybe_cancel(once.run(work(worker, steps, key, asked))).await;
    let Some(result) = outcome.transpose()? else { return Ok(false) };
    if result != asked {
        record(Event::Replayed(Replay { key, result, at: now() }));
    }
    Ok(true)
}

async fn work(worker: &Worker, steps: Steps, key: u64, asked: Time) -> Result<Time, Error> {
    let lasting = up_to(Duration::from_millis(if one_in(8) { 900 } else { 60 }));
    let charge = async {
        let attempt = distlock::attempt().expect("this runs in an idempotent call").number();
        let from = now();
        record(Event::Ran(Run { key, attempt, asked, at: from }));
        if steps == Steps::ChargeOnceUnderBusyLock && attempt > 1 {
            breach("SecondRun", format!("key {key} ran as attempt {attempt} under at_most_once"));
        }
        sleep(lasting).await;
        // The work is polled only while its claim is held.
        record(Event::Held(Lease::new(Name::Key(key), asked, from, now())));
    };
    let busy =
        worker.client.lock("points").ttl(worker.scenario.ttl).wait(Duration::from_millis(20));
    match steps {
        Steps::Charge => charge.await,
        Steps::ChargeThenBusyLock => {
            charge.await;
            busy.run(sleep(lasting)).await?;
        }
        Steps::ChargeOnceUnderBusyLock => busy.frees_key().run(charge).await?,
        Steps::LookUpThenChargeUnderBusyLock => {
            sleep(Duration::from_millis(1)).await;
            busy.run(charge).await?;
        }
    }
    Ok(asked)
}
