//! Work of several steps, as a workflow and under a repeatable key.

use std::time::Duration;

use distlock::Error;
use distlock_history::checkout::World;
use distlock_history::{Event, Time, nanos};

use super::worker::Worker;
use crate::executor::{self, now, one_in, random, sleep, up_to};
use crate::journal;

const NEW_KEY_EVERY: Duration = Duration::from_millis(250);
/// Above the keys of the other calls.
const FIRST_KEY: u64 = 1 << 32;

#[derive(Clone)]
pub struct Simulated;

impl World for Simulated {
    fn now(&self) -> Time {
        now()
    }

    fn record(&self, event: Event) {
        journal::record(event);
    }

    fn one_in(&self, chances: u32) -> bool {
        executor::one_in(chances)
    }

    fn pause(&self) -> impl Future<Output = ()> + Send {
        sleep(up_to(Duration::from_millis(if one_in(8) { 700 } else { 40 })))
    }
}

pub(super) async fn check_out(worker: &Worker) -> Result<bool, Error> {
    sleep(up_to(NEW_KEY_EVERY * 2)).await;
    let age = if one_in(2) { 0 } else { random(|rng| rng.u64(..8)) };
    let key = FIRST_KEY + now() / nanos(NEW_KEY_EVERY) - age;
    let checkout = worker.checkouts.run(key, !key.is_multiple_of(3));
    worker.cancel_one_in(4, checkout).await.unwrap_or(Ok(false))
}

/// What it achieves shows in the workflows that end.
pub(super) async fn recover(worker: &Worker) -> Result<bool, Error> {
    let stop = sleep(up_to(Duration::from_secs(2)));
    worker.maybe_cancel(worker.checkouts.workflow.recover(2, stop)).await.transpose()?;
    Ok(true)
}
