//! The tasks of this process that wait for one name, in order of arrival and of deadline.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use smallvec::{SmallVec, smallvec};

use crate::limits::FOREVER;
use crate::store::Mode;

/// The most waiting writers that one grant serves, one after another.
pub(super) const MAX_WRITERS: usize = 64;
/// For a turn that may have a slice. Each token takes a microsecond of the store's clock.
const TOKENS_WITH_SLICE: usize = 256;
/// The most readers or permits that one request asks for.
const MAX_SHARERS: usize = 512;

/// What a waiter asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Terms {
    pub(super) mode: Mode,
    pub(super) ttl: Duration,
    pub(super) renew_for: Duration,
    /// It has `hold_at_least`.
    pub(super) lingers: bool,
}

impl Terms {
    /// Writers share a grant one after another, and readers all at once. A permit is one holder's.
    pub(super) fn shares_with(self, other: Self) -> bool {
        self == other && self.is_shareable()
    }

    /// Whether it matters to nobody when the store's lease began, or who else has used it.
    fn is_shareable(self) -> bool {
        self.renew_for == FOREVER && !self.lingers && !matches!(self.mode, Mode::Permit(_))
    }
}

/// What to ask the store for, on behalf of the first waiters.
#[derive(Debug, Default)]
pub(super) struct Wish {
    pub(super) leases: SmallVec<[Terms; 1]>,
    /// For each lease.
    pub(super) tokens: u32,
    /// The id of the last waiter that it may serve. A reader or permit holder that came later could
    /// get a lower token than one who had come and gone before it asked.
    last_waiter: u64,
}

/// `T` is how its task is told the outcome.
pub(super) struct Waiter<T> {
    pub(super) terms: Terms,
    pub(super) deadline: Instant,
    pub(super) outlasts_shutdown: bool,
    /// Its task has just left the lock while other processes waited, and has asked again at once.
    pub(super) is_back: bool,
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

    pub(super) fn front(&self) -> Option<&Waiter<T>> {
        self.by_arrival.values().next().map(Box::as_ref)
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
        let ended = self.by_arrival.iter().filter(|(_, waiter)| !waiter.outlasts_shutdown);
        let ids: Vec<_> = ended.map(|(id, _)| *id).collect();
        ids.into_iter().filter_map(|id| self.remove(id))
    }

    pub(super) fn first_deadline(&self) -> Option<Instant> {
        self.by_deadline.first().map(|&(deadline, _)| deadline)
    }

    pub(super) fn any_waits_past(&self, now: Instant) -> bool {
        self.by_deadline.last().is_some_and(|&(deadline, _)| deadline > now)
    }

    pub(super) fn first_is_served_by(&self, wish: &Wish, lease: Terms) -> bool {
        let is_in_time = |id| id <= wish.last_waiter || lease.mode == Mode::Exclusive;
        let first = self.by_arrival.first_key_value();
        first.is_some_and(|(&id, waiter)| is_in_time(id) && waiter.terms == lease)
    }

    /// One lease where most of the first waiters can share it, and else one for each that can hold
    /// at once.
    pub(super) fn wish(&self) -> Wish {
        let (Some(front), Some(&last_waiter)) = (self.front(), self.by_arrival.keys().next_back())
        else {
            return Wish::default();
        };
        let first = front.terms;
        let limit = match first.mode {
            Mode::Exclusive => MAX_WRITERS,
            Mode::Read => MAX_SHARERS,
            Mode::Permit(permits) => MAX_SHARERS.min(permits as usize),
        };
        let terms = self.by_arrival.values().map(|waiter| waiter.terms);
        let alike = terms.take(limit).take_while(|terms| terms.mode == first.mode);
        let sharing = 1 + alike.clone().skip(1).take_while(|&it| first.shares_with(it)).count();
        let is_writer = first.mode == Mode::Exclusive;
        if is_writer || 2 * sharing > alike.clone().count() {
            let tokens = if front.is_back && is_writer && first.is_shareable() {
                TOKENS_WITH_SLICE
            } else if is_writer && sharing > 1 {
                // As many again may come during the turn, and a change of process costs two round trips.
                limit.min(2 * sharing)
            } else {
                sharing
            };
            Wish { leases: smallvec![first], tokens: tokens as u32, last_waiter }
        } else {
            Wish { leases: alike.collect(), tokens: 1, last_waiter }
        }
    }
}
