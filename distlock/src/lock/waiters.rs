//! The tasks of this process that wait for one name, in order of arrival and of deadline.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::seat::Seat;
use crate::error::{Error, Result};
use crate::store::ops::Mode;

/// The most waiters that one grant serves.
const MAX_BATCH: usize = 64;

/// What a waiter asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Terms {
    pub(super) mode: Mode,
    pub(super) ttl: Duration,
    pub(super) renew_for: Duration,
    /// Renewed without limit and freed on release, so that it matters to nobody when the store's
    /// lease began.
    pub(super) plain: bool,
}

impl Terms {
    /// Writers share a grant one after another, and readers all at once. A permit is one holder's.
    pub(super) fn shares_with(self, other: Self) -> bool {
        self == other && self.plain && !matches!(self.mode, Mode::Permit(_))
    }
}

pub(super) struct Waiter {
    pub(super) terms: Terms,
    pub(super) deadline: Instant,
    pub(super) outlasts_shutdown: bool,
    pub(super) outcome: oneshot::Sender<Result<Arc<Seat>>>,
}

#[derive(Default)]
pub(super) struct Waiters {
    by_arrival: BTreeMap<u64, Box<Waiter>>,
    by_deadline: BTreeSet<(Instant, u64)>,
}

impl Waiters {
    pub(super) fn push(&mut self, id: u64, waiter: Waiter) {
        self.by_deadline.insert((waiter.deadline, id));
        self.by_arrival.insert(id, Box::new(waiter));
    }

    pub(super) fn remove(&mut self, id: u64) -> Option<Waiter> {
        let waiter = self.by_arrival.remove(&id)?;
        self.by_deadline.remove(&(waiter.deadline, id));
        Some(*waiter)
    }

    pub(super) fn front(&self) -> Option<Terms> {
        self.by_arrival.values().next().map(|waiter| waiter.terms)
    }

    /// Ends the first waiter's wait. A waiter leaves the line before it drops its receiver, so the
    /// outcome always arrives.
    pub(super) fn answer_front(&mut self, outcome: Result<Arc<Seat>>) {
        let first = self.by_arrival.keys().next().copied();
        if let Some(waiter) = first.and_then(|id| self.remove(id)) {
            _ = waiter.outcome.send(outcome);
        }
    }

    /// Fails every waiter whose deadline is at or before `now`.
    pub(super) fn refuse_overdue(&mut self, now: Instant, error: &Error) {
        while let Some(&(deadline, id)) = self.by_deadline.first()
            && deadline <= now
            && let Some(waiter) = self.remove(id)
        {
            _ = waiter.outcome.send(Err(error.clone()));
        }
    }

    pub(super) fn refuse_for_shutdown(&mut self, error: &Error) {
        for (id, waiter) in self.by_arrival.extract_if(.., |_, waiter| !waiter.outlasts_shutdown) {
            self.by_deadline.remove(&(waiter.deadline, id));
            _ = waiter.outcome.send(Err(error.clone()));
        }
    }

    pub(super) fn first_deadline(&self) -> Option<Instant> {
        self.by_deadline.first().map(|&(deadline, _)| deadline)
    }

    pub(super) fn any_waits_past(&self, now: Instant) -> bool {
        self.by_deadline.last().is_some_and(|&(deadline, _)| deadline > now)
    }

    /// How many waiters at the front can share one grant.
    pub(super) fn batch_size(&self) -> u32 {
        let mut terms = self.by_arrival.values().take(MAX_BATCH).map(|waiter| waiter.terms);
        let Some(first) = terms.next() else { return 1 };
        1 + terms.take_while(|&next| first.shares_with(next)).count() as u32
    }
}
