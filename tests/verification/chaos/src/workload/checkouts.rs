//! Work of several steps, as a workflow and under a repeatable key.

use std::sync::Arc;
use std::time::Duration;

use distlock::Error;
use distlock_history::checkout::World;
use distlock_history::{Event, Time, nanos};
use distlock_tests::millis;
use fastrand::Rng;
use tokio::time::sleep;

use super::Workload;
use crate::recorder::{Recorder, now};

const NEW_KEY_EVERY: Duration = millis(100);
/// The last digit of its keys, which no other kind of call has.
const KIND: u64 = 8;

#[derive(Clone)]
pub struct Real(pub Arc<Recorder>);

impl World for Real {
    fn now(&self) -> Time {
        now()
    }

    fn record(&self, event: Event) {
        self.0.record(event);
    }

    fn one_in(&self, chances: u32) -> bool {
        fastrand::u32(..chances) == 0
    }

    fn pause(&self) -> impl Future<Output = ()> + Send {
        sleep(millis(fastrand::u64(..30)))
    }
}

impl Workload {
    pub(super) async fn check_out(&self, rng: &mut Rng) -> Result<bool, Error> {
        sleep(NEW_KEY_EVERY).await;
        let serial = now() / nanos(NEW_KEY_EVERY) - if rng.bool() { 0 } else { rng.u64(..20) };
        self.checkouts.run(serial * 10 + KIND, !serial.is_multiple_of(3)).await
    }

    /// What it achieves shows in the workflows that end.
    pub(super) async fn recover(&self) -> Result<bool, Error> {
        self.checkouts.workflow.recover(2, sleep(millis(300))).await.map(|()| true)
    }
}
