//! What a run records: the chaos run's history, and what only a simulation can know.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Range;

use distlock::ErrorKind;
use distlock_history::{Event, History, Incident, Time};

use crate::executor::Process;

thread_local! {
    static JOURNAL: RefCell<Journal> = RefCell::default();
}

#[derive(Debug, Default)]
pub struct Journal {
    pub history: History,
    pub waits: Vec<Wait>,
    /// When a waiter for a lock was dropped.
    pub abandoned_waits: Vec<(u8, Time)>,
    /// When a lock was taken for work that had been dropped halfway.
    pub settlings: Vec<(u8, Range<Time>)>,
    /// The keys whose work has ended with no result, and may have done something.
    pub failed_keys: BTreeSet<u64>,
    pub losses: Vec<LeaseLoss>,
    pub disturbances: Vec<Disturbance>,
    /// What was found wrong on the spot, by the name of its rule.
    pub breaches: Vec<(&'static str, String)>,
}

/// A wait for one name, which was not cancelled.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub process: Process,
    pub lock: u8,
    pub asked: Time,
    pub is_reader: bool,
    pub deadline: Time,
    pub ended: Time,
    /// The token, if it got the lock.
    pub outcome: Result<u64, ErrorKind>,
}

/// A lease that was being renewed, and was lost between two looks.
#[derive(Clone, Copy, Debug)]
pub struct LeaseLoss {
    pub process: Process,
    pub held_at: Time,
    pub lost_at: Time,
}

/// A time in which a process, or else every one, may be unable to keep its leases.
#[derive(Clone, Copy, Debug)]
pub struct Disturbance {
    pub process: Option<Process>,
    pub began: Time,
    pub ended: Time,
    /// The store did nothing in that time, and then went on.
    pub is_stall: bool,
}

pub fn with<T>(use_journal: impl FnOnce(&mut Journal) -> T) -> T {
    JOURNAL.with_borrow_mut(use_journal)
}

pub fn record(event: Event) {
    with(|journal| journal.history.add(event));
}

pub fn note(incident: Incident) {
    record(Event::Noted(incident));
}

pub fn breach(rule: &'static str, evidence: String) {
    with(|journal| journal.breaches.push((rule, evidence)));
}
