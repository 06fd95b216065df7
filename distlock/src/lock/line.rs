//! One name in this process: who holds it, who waits, and what happens next.
//!
//! This is a pure state machine. [`Line::step`] reads no clock, takes no lock and does no I/O;
//! `driver.rs` brings it the events and carries out the effects.

use std::ops::Range;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::request::{Ask, Request, SLOW, Traces, Won};
use super::waiters::{Terms, Waiter, Waiters};
use crate::error::{Error, Result};
use crate::lease::Validity;
use crate::store::{Acquired, Grant, Mode};

/// How long one grant is handed on within the process while other processes may be waiting.
const BATCH_TIME: Duration = Duration::from_millis(25);
/// How long past its deadline a waiter stays in a line that the store never calls busy.
const MAX_OVERSTAY: Duration = Duration::from_secs(2);

/// Numbers a line's batches.
pub(super) type BatchId = u64;

pub(super) enum Event<T> {
    /// A task starts to wait. Ids must rise.
    Joined(u64, Waiter<T>),
    Cancelled(u64),
    /// The driver is being polled. Only this event makes the line ask the store, because the
    /// others can come from a thread that has no runtime.
    Tick,
    /// To the latest [`Effect::Ask`].
    Answered {
        answer: Result<Acquired>,
        random: u64,
    },
    /// A release has granted the lock to the request, on the strength of that round.
    Offered {
        round: u64,
        grant: Grant,
    },
    /// The lock may have changed in the store.
    Hinted,
    /// What the store had granted to the request was ended by force.
    Revoked,
    /// A batch's lease has ended under its holders.
    Lost(BatchId),
    /// A holder is done. With `hand_on`, an exclusive grant may pass to the next waiter.
    Left {
        batch: BatchId,
        hand_on: bool,
    },
    /// An [`Effect::Release`] or [`Effect::Withdraw`] is over, however it went.
    Released,
    ShutDown,
}

#[derive(Debug)]
pub(super) enum Effect<T> {
    Ask(Ask),
    /// The request has a place, and wants to hear of releases.
    Watch,
    /// The request has ended with no grant. It is to be undone once its answer is in.
    Withdraw(Traces),
    /// The request has ended with a grant, whose lease is to be kept.
    Keep {
        batch: BatchId,
        terms: Terms,
        token: u64,
        validity: Validity,
    },
    Admit {
        task: T,
        batch: BatchId,
        token: u64,
    },
    Refuse {
        task: T,
        error: Error,
    },
    /// The batch's last holder has left.
    Release(BatchId),
}

pub(super) type Effects<T> = SmallVec<[Effect<T>; 2]>;

pub(super) struct Line<T> {
    batches: SmallVec<[Batch; 1]>,
    batches_made: BatchId,
    /// Present while any task waits. Boxed, so that a lock which is only held stays small.
    waiting: Option<Box<Waiting<T>>>,
    /// How many of this process's own releases and withdrawals are on their way.
    releasing: u32,
}

/// A grant from the store, and the holders that it serves.
struct Batch {
    id: BatchId,
    terms: Terms,
    unused_tokens: Range<u64>,
    holders: u32,
    hands_on_until: Instant,
    is_lost: bool,
}

struct Waiting<T> {
    waiters: Waiters<T>,
    stage: Stage,
}

enum Stage {
    /// There is no request, as while this process's own writer holds the lock.
    NotAsking,
    /// For the releases that were on their way before, so that the process is not in its own way.
    AwaitingReleases {
        left: u32,
        until: Instant,
    },
    Requesting(Request),
}

impl<T> Line<T> {
    pub(super) fn new() -> Self {
        Self { batches: SmallVec::new(), batches_made: 0, waiting: None, releasing: 0 }
    }

    pub(super) fn step(&mut self, now: Instant, event: Event<T>) -> Effects<T> {
        let mut effects = Effects::new();
        let may_ask = matches!(event, Event::Tick);
        self.apply(now, event, &mut effects);
        if self.has_waiters() {
            self.advance(now, may_ask, &mut effects);
        }
        effects
    }

    /// When the line next needs an [`Event::Tick`], if no other event comes.
    pub(super) fn next_tick(&self, now: Instant) -> Option<Instant> {
        let Waiting { waiters, stage } = self.waiting.as_deref()?;
        let next_ask = match stage {
            Stage::NotAsking => None,
            Stage::AwaitingReleases { left: 0, .. } => Some(now),
            Stage::AwaitingReleases { until, .. } => Some(*until),
            Stage::Requesting(request) => request.due(waiters.any_waits_past(now)),
        };
        next_ask.into_iter().chain(self.refusal(now).and(waiters.first_deadline())).min()
    }

    pub(super) fn has_waiters(&self) -> bool {
        self.waiting.is_some()
    }

    /// The batch of this process's own exclusive holder.
    pub(super) fn writer(&self) -> Option<BatchId> {
        let last = self.batches.last()?;
        (last.terms.mode == Mode::Exclusive && !last.is_lost).then_some(last.id)
    }

    /// What waiters whose time is up are told, if it is known why they cannot have the lock.
    fn refusal(&self, now: Instant) -> Option<Error> {
        match &self.waiting.as_ref()?.stage {
            Stage::Requesting(request) => request.refusal(now),
            _ => self.writer().map(|_| Error::busy()),
        }
    }

    fn request(&mut self) -> Option<&mut Request> {
        match &mut self.waiting.as_mut()?.stage {
            Stage::Requesting(request) => Some(request),
            _ => None,
        }
    }

    fn apply(&mut self, now: Instant, event: Event<T>, effects: &mut Effects<T>) {
        match event {
            Event::Joined(id, waiter) => self.join(id, waiter, effects),
            Event::Cancelled(id) => _ = self.waiting.as_mut().map(|it| it.waiters.remove(id)),
            Event::Tick => {}
            Event::Answered { answer, random } => self.read(now, answer, random, effects),
            Event::Offered { round, grant } => _ = self.request().map(|it| it.offer(round, grant)),
            Event::Hinted => _ = self.request().map(Request::hurry),
            Event::Revoked => self.withdraw(effects),
            Event::Lost(id) => {
                self.batches.iter_mut().for_each(|batch| batch.is_lost |= batch.id == id);
            }
            Event::Left { batch, hand_on } => self.leave(now, batch, hand_on, effects),
            Event::Released => {
                self.releasing -= 1;
                if let Some(waiting) = &mut self.waiting
                    && let Stage::AwaitingReleases { left, .. } = &mut waiting.stage
                {
                    *left = left.saturating_sub(1);
                }
            }
            Event::ShutDown => {
                let Some(waiting) = &mut self.waiting else { return };
                let ended = waiting.waiters.take_those_that_a_shutdown_ends();
                effects
                    .extend(ended.map(|task| Effect::Refuse { task, error: Error::shut_down() }));
            }
        }
    }

    fn join(&mut self, id: u64, waiter: Waiter<T>, effects: &mut Effects<T>) {
        let front = self.waiting.as_ref().and_then(|waiting| waiting.waiters.front());
        if let Some(present) = front.or(self.batches.last().map(|batch| batch.terms))
            && let Err(error) = waiter.terms.mode.agree_with(present.mode)
        {
            return effects.push(Effect::Refuse { task: waiter.task, error });
        }
        let new = || Box::new(Waiting { waiters: Waiters::new(), stage: Stage::NotAsking });
        self.waiting.get_or_insert_with(new).waiters.push(id, waiter);
    }

    fn read(
        &mut self,
        now: Instant,
        answer: Result<Acquired>,
        random: u64,
        effects: &mut Effects<T>,
    ) {
        let Some(request) = self.request() else { return };
        match request.read(now, answer, random) {
            Ok(Some(won)) => self.begin_batch(now, won, effects),
            Ok(None) => effects.extend(request.has_place().then_some(Effect::Watch)),
            Err(error) => {
                let task = self.waiting.as_mut().and_then(|waiting| waiting.waiters.pop_front());
                effects.extend(task.map(|task| Effect::Refuse { task, error }));
                self.withdraw(effects);
            }
        }
    }

    fn begin_batch(&mut self, now: Instant, won: Won, effects: &mut Effects<T>) {
        let Some(Waiting { waiters, stage }) = self.waiting.as_deref_mut() else { return };
        let Some(terms) = waiters.front() else { return };
        *stage = Stage::NotAsking;
        self.batches_made += 1;
        let (id, Won { tokens, validity }) = (self.batches_made, won);
        effects.push(Effect::Keep { batch: id, terms, token: tokens.start, validity });
        let hands_on_until = now + BATCH_TIME;
        let mut batch =
            Batch { id, terms, unused_tokens: tokens, holders: 0, hands_on_until, is_lost: false };
        batch.admit_front(waiters, effects);
        while terms.mode == Mode::Read && batch.admit_if_it_can_share(waiters, effects) {}
        self.batches.push(batch);
        // Permits come one a round trip, so a long line may never be told "busy".
        while let Some(task) =
            now.checked_sub(MAX_OVERSTAY).and_then(|then| waiters.pop_overdue(then))
        {
            effects.push(Effect::Refuse { task, error: Error::busy() });
        }
    }

    fn leave(&mut self, now: Instant, id: BatchId, hand_on: bool, effects: &mut Effects<T>) {
        let Some(index) = self.batches.iter().position(|batch| batch.id == id) else { return };
        let batch = &mut self.batches[index];
        batch.holders -= 1;
        if (hand_on && batch.terms.mode == Mode::Exclusive && now < batch.hands_on_until)
            && let Some(waiting) = &mut self.waiting
        {
            batch.admit_if_it_can_share(&mut waiting.waiters, effects);
        }
        if batch.holders == 0 {
            self.batches.remove(index);
            self.releasing += 1;
            effects.push(Effect::Release(id));
        }
    }

    fn withdraw(&mut self, effects: &mut Effects<T>) {
        let Some(waiting) = &mut self.waiting else { return };
        if let Stage::Requesting(request) = std::mem::replace(&mut waiting.stage, Stage::NotAsking)
        {
            self.releasing += 1;
            effects.push(Effect::Withdraw(request.traces));
        }
    }

    /// Does all that follows from the state, whichever event led to it.
    fn advance(&mut self, now: Instant, may_ask: bool, effects: &mut Effects<T>) {
        self.withdraw_if_stale(effects);
        if let Some(won) = self.request().and_then(|request| request.accept_offer(now)) {
            self.begin_batch(now, won, effects);
        }
        if let Some(error) = self.refusal(now)
            && let Some(waiting) = &mut self.waiting
        {
            while let Some(task) = waiting.waiters.pop_overdue(now) {
                effects.push(Effect::Refuse { task, error: error.clone() });
            }
            self.withdraw_if_stale(effects);
        }
        self.waiting.take_if(|waiting| waiting.waiters.front().is_none());

        let (has_writer, releasing) = (self.writer().is_some(), self.releasing);
        let Some(Waiting { waiters, stage }) = self.waiting.as_deref_mut() else { return };
        if matches!(stage, Stage::NotAsking) && !has_writer {
            *stage = Stage::AwaitingReleases { left: releasing, until: now + SLOW };
        }
        if !may_ask {
            return;
        }
        if let (Stage::AwaitingReleases { left, until }, Some(terms)) = (&*stage, waiters.front())
            && (*left == 0 || now >= *until)
        {
            *stage = Stage::Requesting(Request::new(terms, now));
        }
        let wants_place = waiters.any_waits_past(now);
        if let Stage::Requesting(request) = stage
            && request.due(wants_place).is_some_and(|due| due <= now)
        {
            effects.push(Effect::Ask(request.ask(now, waiters.batch_size(), wants_place)));
        }
    }

    /// A request is for the first waiter.
    fn withdraw_if_stale(&mut self, effects: &mut Effects<T>) {
        let front = self.waiting.as_ref().and_then(|waiting| waiting.waiters.front());
        if self.request().is_some_and(|request| Some(request.terms) != front) {
            self.withdraw(effects);
        }
    }
}

impl Batch {
    fn admit_if_it_can_share<T>(
        &mut self,
        waiters: &mut Waiters<T>,
        effects: &mut Effects<T>,
    ) -> bool {
        let fits = waiters.front().is_some_and(|terms| self.terms.shares_with(terms));
        fits && self.admit_front(waiters, effects)
    }

    fn admit_front<T>(&mut self, waiters: &mut Waiters<T>, effects: &mut Effects<T>) -> bool {
        let Some(token) = self.unused_tokens.next() else { return false };
        let Some(task) = waiters.pop_front() else { return false };
        self.holders += 1;
        effects.push(Effect::Admit { task, batch: self.id, token });
        true
    }
}

#[cfg(test)]
mod tests;
