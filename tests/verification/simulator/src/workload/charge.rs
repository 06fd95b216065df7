//! The effect of an idempotent call, and what is recorded of it.

use std::sync::Weak;
use std::time::Duration;

use distlock::{Client, Error};
use distlock_history::{Event, Incident, Lease, Name, Run, Time, nanos};

use super::settle::DEFAULT_SETTLE;
use crate::executor::{Process, now, one_in, sleep, up_to};
use crate::journal::{self, LeaseLoss, breach, note, record};

/// When the call that charged was made, which tells the runs of a key apart.
pub type Receipt = Result<Time, Failure>;

#[derive(Debug)]
pub enum Failure {
    AfterCharge,
    NothingDone,
    Distlock(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Distlock(error)
    }
}

/// It borrows nothing, so that a body which takes it can outlive its caller.
#[derive(Clone)]
pub struct Call {
    pub client: Client,
    pub key: u64,
    pub payload: u8,
    pub is_repeatable: bool,
    pub ttl: Duration,
    pub wait: Duration,
    pub asked: Time,
    /// Every call with this key has come after the faults.
    pub is_key_undisturbed: bool,
    pub caller: Weak<()>,
    /// Those around the charge, with their numbers.
    pub locks: Vec<(u8, distlock::Lease)>,
}

impl Call {
    /// Adds the innermost lock that the caller runs under.
    pub fn under(mut self, lock: u8) -> Self {
        self.locks.push((lock, distlock::current().expect("this runs under a lock")));
        self
    }

    /// Runs all the work of the key, and notes whether that gives the key a reason to fail.
    pub async fn attempt(&self, work: impl Future<Output = Receipt>) -> Receipt {
        if attempt_number() > 1 {
            self.check_that_key_has_failed();
        }
        let mut failing = Failing(Some(self.key));
        let receipt = work.await;
        if matches!(receipt, Ok(_) | Err(Failure::NothingDone)) {
            failing.0 = None;
        }
        receipt
    }

    /// With no fault, a result is stored even if its caller is gone, and a key is freed if nothing
    /// was done.
    pub fn check_that_key_has_failed(&self) {
        if self.is_key_undisturbed && !journal::with(|it| it.failed_keys.contains(&self.key)) {
            breach("WronglyFailed", format!("key {}, as found at {}", self.key, now()));
        }
    }

    pub async fn charge(&self) -> Receipt {
        if one_in(6) {
            note(Incident::NothingDone);
            distlock::nothing_done();
            return Err(Failure::NothingDone);
        }
        let Self { key, payload, is_repeatable, asked, .. } = *self;
        let (attempt, at) = (attempt_number(), now());
        record(Event::Ran(Run { key, payload, is_repeatable, attempt, asked, at }));
        let mut polled = Polled { call: self, process: Process::current(), from: at, until: at };
        let lasting = up_to(Duration::from_millis(if one_in(6) { 900 } else { 60 }));
        for _ in 0..4 {
            sleep(lasting / 4).await;
            polled.until = now();
            if !self.has_its_locks() {
                breach("Unprotected", format!("key {key} went on at {} with no lock", now()));
            }
        }
        if one_in(4) {
            note(Incident::FailedAfterCharge);
            return Err(Failure::AfterCharge);
        }
        Ok(asked)
    }

    /// For an attribute's body, which only the loss of a lease may stop (L14).
    pub async fn charge_as_body(&self) -> Receipt {
        let mut body =
            Body { call: self, process: Process::current(), began: now(), has_ended: false };
        let receipt = self.charge().await;
        body.has_ended = true;
        if self.caller.strong_count() == 0 {
            note(Incident::BodyOutlivedCaller);
        }
        receipt
    }

    fn has_its_locks(&self) -> bool {
        self.locks.iter().all(|(_, lease)| lease.is_held())
    }
}

fn attempt_number() -> u32 {
    distlock::attempt().expect("this runs in an idempotent call").number()
}

/// Its key has failed when this is dropped.
struct Failing(Option<u64>);

impl Drop for Failing {
    fn drop(&mut self) {
        journal::with(|journal| journal.failed_keys.extend(self.0));
    }
}

/// Work is polled only while its claim and its locks are held, so each is on record for that time.
struct Polled<'a> {
    call: &'a Call,
    process: Process,
    from: Time,
    until: Time,
}

impl Drop for Polled<'_> {
    fn drop(&mut self) {
        let Call { key, asked, locks, .. } = self.call;
        for name in locks.iter().map(|(lock, _)| Name::Lock(*lock)).chain([Name::Key(*key)]) {
            let lease = Lease::new(name, *asked, self.from, self.until);
            record(Event::Held(Lease { client: self.process.0, ..lease }));
        }
    }
}

struct Body<'a> {
    call: &'a Call,
    process: Process,
    began: Time,
    has_ended: bool,
}

impl Drop for Body<'_> {
    fn drop(&mut self) {
        let Self { call, process, began, has_ended } = *self;
        if has_ended || process.is_dead() {
            return;
        }
        // Its locks stay taken, for as long as they do after work under `run`.
        let until = now() + nanos(DEFAULT_SETTLE.min(call.ttl));
        let settlings = call.locks.iter().map(|(lock, _)| (*lock, now()..until));
        journal::with(|journal| journal.settlings.extend(settlings));
        if call.has_its_locks() {
            record(Event::CutShort(Lease::new(Name::Key(call.key), call.asked, began, now())));
            let loss = LeaseLoss { process, held_at: call.asked, lost_at: now() };
            journal::with(|journal| journal.losses.push(loss));
        }
    }
}
