//! The tasks of this process that wait for one name, in order of arrival and of deadline.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::store::Mode;

/// The most waiters that one grant serves.
const MAX_BATCH: usize = 64;

/// What a waiter asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Terms {
    pub(super) mode: Mode,
    pub(super) ttl: Duration,
    pub(super) renew_for: Duration,
    /// Renewed without limit and freed on release, so that it matters to nobody when the store's
    /// lease began.
    pub(super) is_shareable: bool,
}

impl Terms {
    /// Writers share a grant one after another, and readers all at once. A permit is one holder's.
    pub(super) fn shares_with(self, other: Self) -> bool {
        self == other && self.is_shareable && !matches!(self.mode, Mode::Permit(_))
    }
}

/// `T` is how its task is told the outcome.
pub(super) struct Waiter<T> {
    pub(super) terms: Terms,
    pub(super) deadline: Instant,
    pub(super) outlasts_shutdown: bool,
    pub(super) task: T,
}

pub(super) struct Waiters<T> {
    by_arrival: BTreeMap<u64, Box<Waiter<T>>>,
    by_deadline: BTreeSet<(Instant, u64)>,
}

impl<T> Waiters<T> {
    pub(super) fn new() -> Self {
        Self { by_arrival: BTreeMap::new(), by_deadline: BTreeSet::new() }
    }

    /// Ids must rise.
    pub(super) fn push(&mut self, id: u64, waiter: Waiter<T>) {
        self.by_deadline.insert((waiter.deadline, id));
        self.by_arrival.insert(id, Box::new(waiter));
    }

    pub(super) fn remove(&mut self, id: u64) -> Option<T> {
        let waiter = self.by_arrival.remove(&id)?;
        self.by_deadline.remove(&(waiter.deadline, id));
        Some(waiter.task)
    }

    pub(super) fn front(&self) -> Option<Terms> {
        self.by_arrival.values().next().map(|waiter| waiter.terms)
    }

    pub(super) fn pop_front(&mut self) -> Option<T> {
        self.remove(*self.by_arrival.keys().next()?)
    }

    /// Takes out a waiter whose deadline is at or before `now`.
    pub(super) fn pop_overdue(&mut self, now: Instant) -> Option<T> {
        let &(_, id) = self.by_deadline.first().filter(|(deadline, _)| *deadline <= now)?;
        self.remove(id)
    }

    pub(super) fn take_those_that_a_shutdown_ends(&mut self) -> impl Iterator<Item = T> {
        let ended = self.by_arrival.extract_if(.., |_, waiter| !waiter.outlasts_shutdown);
        ended.map(|(id, waiter)| {
            self.by_deadline.remove(&(waiter.deadline, id));
            waiter.task
        })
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
