//! The effect of an idempotent call, and what is recorded of it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use distlock::Error;
use distlock_history::{Event, Incident, Lease, Name, Run, Time};
use tokio::sync::Notify;
use tokio::task::yield_now;
use tokio::time::sleep;

use super::Workload;
use crate::recorder::now;

/// When the call that charged was made, which tells the runs of a key apart.
pub type Receipt = Result<Time, Failure>;

#[derive(Debug)]
pub enum Failure {
    Declined,
    Distlock(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Distlock(error)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Succeeds,
    FailsAfterCharge,
    DoesNothing,
}

/// It borrows nothing, so that a body which takes it can outlive its caller.
#[derive(Clone)]
pub struct Call {
    pub(super) workload: Arc<Workload>,
    pub key: u64,
    pub payload: u8,
    pub is_repeatable: bool,
    pub wait: Duration,
    /// The lock that it takes, if it takes one.
    pub lock: u8,
    /// Of that lock, if it is around the charge.
    pub lease: Option<distlock::Lease>,
    pub asked: Time,
    pub lasting: Duration,
    pub ending: Ending,
    /// It is told of the charge, unless it has hung up.
    pub caller: Weak<Notify>,
}

impl Call {
    pub fn under_lock(self) -> Self {
        Self { lease: Some(distlock::current().expect("this runs under a lock")), ..self }
    }

    pub async fn charge(&self) -> Receipt {
        let Self { key, payload, is_repeatable, asked, .. } = *self;
        let recorder = &self.workload.recorder;
        if self.ending == Ending::DoesNothing {
            recorder.note(Incident::NothingDone);
            distlock::nothing_done();
            return Err(Failure::Declined);
        }
        let attempt = distlock::attempt().expect("this runs in an idempotent call").number();
        let from = now();
        recorder.record(Event::Ran(Run { key, payload, is_repeatable, attempt, asked, at: from }));
        if let Some(caller) = self.caller.upgrade() {
            caller.notify_one();
        }
        sleep(self.lasting).await;
        let until = now();
        // The work is polled only while its claim and its lock are held, so to get past here proves
        // `until`.
        yield_now().await;
        let lock = self.lease.as_ref().map(|_| Name::Lock(self.lock));
        for name in lock.into_iter().chain([Name::Key(key)]) {
            recorder.record(Event::Held(Lease::new(name, asked, from, until)));
        }
        if self.ending == Ending::FailsAfterCharge {
            recorder.note(Incident::FailedAfterCharge);
            return Err(Failure::Declined);
        }
        Ok(asked)
    }

    /// For an attribute's body, which only the loss of a lease may stop (L14).
    pub async fn charge_as_body(&self) -> Receipt {
        let mut body = Body { call: self, began: now(), has_ended: false };
        let receipt = self.charge().await;
        body.has_ended = true;
        if self.caller.strong_count() == 0 {
            self.workload.recorder.note(Incident::BodyOutlivedCaller);
        }
        receipt
    }
}

struct Body<'a> {
    call: &'a Call,
    began: Time,
    has_ended: bool,
}

impl Drop for Body<'_> {
    fn drop(&mut self) {
        let Call { workload, key, lease, asked, .. } = self.call;
        if !self.has_ended && lease.as_ref().is_none_or(distlock::Lease::is_held) {
            let claim = Lease::new(Name::Key(*key), *asked, self.began, now());
            workload.recorder.record(Event::CutShort(claim));
        }
    }
}
