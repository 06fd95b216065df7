//! A worker: jobs that run round after round, and record what they see.

mod calls;
mod cancel;
mod charge;
mod checkouts;
mod locks;
mod messages;
mod settle;
mod worker;

use std::rc::Rc;
use std::time::Duration;

use distlock::{Error, ErrorKind};
use distlock_history::{Event, Success};

pub use self::checkouts::Simulated;
pub use self::locks::{LINGER, is_fair, lock_name};
pub use self::messages::{QUEUE, queue};
pub use self::worker::{Orders, Worker};
use crate::executor::{now, sleep, up_to};
use crate::journal::record;
use crate::scenario::Job;

/// Runs one job until the worker is told to stop.
pub async fn repeat(worker: Rc<Worker>, index: usize) {
    let (job, mut has_reported) = (worker.scenario.jobs[index], false);
    let is_consumer = matches!(job, Job::Receive | Job::Consume | Job::Recover);
    while !worker.is_stopping.get() && (is_consumer || !worker.orders.only_consume.get()) {
        let began = now();
        let done = match job {
            Job::Burst(using, tasks) => locks::burst(&worker, using, tasks).await,
            Job::Call(steps) => calls::call(&worker, steps).await,
            Job::Send => messages::send(&worker).await,
            Job::Receive => messages::receive(&worker).await,
            Job::Consume => messages::consume(&worker).await,
            Job::CheckOut => checkouts::check_out(&worker).await,
            Job::Recover => checkouts::recover(&worker).await,
        };
        match done {
            Ok(true) if !has_reported && began >= worker.orders.healed.get() => {
                record(Event::Succeeded(Success {
                    worker: worker.index,
                    job: index,
                    began,
                    at: now(),
                }));
                has_reported = true;
            }
            Ok(_) => {}
            Err(error) if is_expected(job, &error) => sleep(up_to(Duration::from_millis(40))).await,
            Err(error) => return record(Event::Unexpected(format!("{job:?}: {error}"))),
        }
    }
}

fn is_expected(job: Job, error: &Error) -> bool {
    use ErrorKind::*;
    match (error.kind(), job) {
        // A call has dealt with it, unless its key is repeatable.
        (Indeterminate, Job::Call(_)) => false,
        (kind, _) => matches!(kind, Busy | Unavailable | InProgress | Lost | Indeterminate),
    }
}
