//! One lease from the store, and the tasks that it serves. Part of the state machine in `line.rs`.
//!
//! Readers all enter at once. Writers enter one after another, each with the next of the grant's tokens,
//! and that is the process's *turn* (promise L7). It has two phases:
//!
//! 1. It serves up to [`MAX_WRITERS`] who are waiting, for up to [`TURN`].
//! 2. If other processes wait, giving the lock up costs two round trips and a whole round of the line. So
//!    tasks that ask again as soon as they have left may go on for one [`SLICE`]. Between two of their
//!    sections the lease may be *kept*, with no holder.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::waiters::{MAX_WRITERS, Terms, Waiter};
use crate::store::{Contention, Mode};

pub(super) const TURN: Duration = Duration::from_millis(25);
pub(super) const SLICE: Duration = Duration::from_millis(1);

/// Numbers a line's batches.
pub(super) type BatchId = u64;

pub(super) struct Batch {
    pub(super) id: BatchId,
    pub(super) terms: Terms,
    pub(super) contention: Contention,
    pub(super) holders: u32,
    pub(super) is_lost: bool,
    unused_tokens: Range<u64>,
    phase: Phase,
    phase_ends: Instant,
    /// Whether the latest holder had asked again at once, and so is likely to do that again.
    expects_return: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Waiters { served: u8 },
    Slice,
}

impl Batch {
    pub(super) fn new(
        id: BatchId,
        terms: Terms,
        tokens: Range<u64>,
        contention: Contention,
        now: Instant,
    ) -> Self {
        Self {
            id,
            terms,
            contention,
            holders: 0,
            is_lost: false,
            unused_tokens: tokens,
            phase: Phase::Waiters { served: 0 },
            phase_ends: now + TURN,
            expects_return: false,
        }
    }

    pub(super) fn has_token(&self) -> bool {
        !self.unused_tokens.is_empty()
    }

    /// Gives the waiter's token. There must be one.
    pub(super) fn admit<T>(&mut self, waiter: &Waiter<T>) -> u64 {
        if let Phase::Waiters { served } = &mut self.phase {
            *served = served.saturating_add(1);
        }
        self.holders += 1;
        self.expects_return = waiter.is_back;
        self.unused_tokens.start += 1;
        self.unused_tokens.start - 1
    }

    /// Whether the turn goes on with this waiter, now that the lease has no holder.
    pub(super) fn goes_on_with<T>(&mut self, next: &Waiter<T>, now: Instant) -> bool {
        if !self.can_go_on(now) || !self.terms.shares_with(next.terms) {
            return false;
        }
        match self.phase {
            Phase::Waiters { served } if usize::from(served) < MAX_WRITERS => true,
            _ => next.is_back && self.enter_slice(now),
        }
    }

    /// Whether the lease is kept for its last holder, now that it has none and no task waits.
    pub(super) fn is_kept_after_last_holder(&mut self, now: Instant) -> bool {
        self.expects_return && self.can_go_on(now) && self.enter_slice(now)
    }

    /// `None` until the slice has begun.
    pub(super) fn slice_ends(&self) -> Option<Instant> {
        (self.phase == Phase::Slice).then_some(self.phase_ends)
    }

    pub(super) fn end_turn(&mut self) {
        self.unused_tokens = 0..0;
    }

    fn can_go_on(&self, now: Instant) -> bool {
        let is_writers = self.terms.mode == Mode::Exclusive;
        is_writers && !self.is_lost && self.has_token() && now < self.phase_ends
    }

    /// Answers `false` if there is no slice, because no other process waits.
    fn enter_slice(&mut self, now: Instant) -> bool {
        if self.contention == Contention::Ongoing && self.phase != Phase::Slice {
            (self.phase, self.phase_ends) = (Phase::Slice, self.phase_ends.min(now + SLICE));
        }
        self.phase == Phase::Slice
    }
}
