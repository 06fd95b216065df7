//! One name in this process: who holds it, who waits, and what happens next.
//!
//! This is a pure state machine. [`Line::step`] reads no clock, takes no lock and does no I/O;
//! `driver/` brings it the events and carries out the effects.
//!
//! Tasks wait in order of arrival, and share one `request` at the store. Its grant becomes a `batch`, which
//! admits the first of them. When a batch has no more to serve, its lease is released, and those who still
//! wait make a new request.

use std::time::Instant;

use smallvec::SmallVec;

use super::batch::{Batch, BatchId};
use super::request::{Ask, Request, SLOW, Traces};
use super::waiters::{Terms, Waiter, Waiters};
use crate::error::{Error, Result};
use crate::lease::Validity;
use crate::store::{Acquired, Contention, Grant, Mode};

/// A request whose waiters keep leaving just before their grant gives up its turn after this many.
const MAX_UNUSED_GRANTS: u8 = 3;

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
    /// The time of an [`Effect::EndSliceAt`] has come.
    SliceEnded(BatchId),
    /// An [`Effect::Release`], [`Effect::GiveBack`] or [`Effect::Withdraw`] is over, however it went.
    Released,
    ShutDown,
}

#[derive(Debug)]
pub(super) enum Effect<T> {
    Ask(Ask),
    /// The request has a place, and wants to hear of releases.
    Watch,
    /// The request has ended unused. It is to be undone once its answer is in.
    Withdraw(Traces),
    /// The request has ended with nothing to undo. What becomes of its leases comes before this.
    EndRequest,
    /// The lease with this token has no waiter left.
    GiveBack(u64),
    Keep {
        batch: BatchId,
        terms: Terms,
        token: u64,
        validity: Validity,
        contention: Contention,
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
    /// The batch's lease may be kept with no holder, and must not outlast its slice.
    EndSliceAt(BatchId, Instant),
    /// The batch has no holder, and will have no more.
    Release(BatchId),
}

pub(super) type Effects<T> = SmallVec<[Effect<T>; 3]>;

pub(super) struct Line<T> {
    batches: SmallVec<[Batch; 1]>,
    batches_made: BatchId,
    /// Present while any task waits. Boxed, so that a lock which is only held stays small.
    waiting: Option<Box<Waiting<T>>>,
    /// How many of this process's own releases and withdrawals are on their way.
    releasing: u32,
}

struct Waiting<T> {
    waiters: Waiters<T>,
    stage: Stage,
}

enum Stage {
    /// There is no request, as while this process's own writer holds the lock.
    NotAsking,
    /// It waits for its own earlier releases, or it would queue behind its own lease.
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
        let has_read_answer = may_ask || matches!(event, Event::Answered { .. });
        self.apply(now, event, &mut effects);
        if self.has_waiters() {
            self.follow_first_waiter(&mut effects);
            // Nobody is refused while a grant may lie unread.
            if has_read_answer || self.request().is_none() {
                self.refuse_overdue(now, &mut effects);
            }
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
            Event::Joined(id, waiter) => self.join(now, id, waiter, effects),
            Event::Cancelled(id) => {
                if let Some(waiting) = &mut self.waiting {
                    waiting.waiters.remove(id);
                }
            }
            Event::Tick => {}
            Event::Answered { answer, random } => self.read(now, answer, random, effects),
            Event::Hinted => {
                if let Some(request) = self.request() {
                    request.hurry();
                }
            }
            Event::Revoked => self.withdraw(effects),
            Event::Lost(id) => self.change_batch(now, id, effects, |batch| batch.is_lost = true),
            Event::SliceEnded(id) => self.change_batch(now, id, effects, Batch::end_turn),
            Event::Left { batch, hand_on } => self.change_batch(now, batch, effects, |batch| {
                batch.holders -= 1;
                if !hand_on {
                    batch.end_turn();
                }
            }),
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

    fn join(&mut self, now: Instant, id: u64, waiter: Waiter<T>, effects: &mut Effects<T>) {
        let front = self.waiting.as_ref().and_then(|waiting| waiting.waiters.front());
        let present = front.map(|front| front.terms).or(self.batches.last().map(|it| it.terms));
        if let Some(present) = present
            && let Err(error) = waiter.terms.mode.agree_with(present.mode)
        {
            return effects.push(Effect::Refuse { task: waiter.task, error });
        }
        let new = || Box::new(Waiting { waiters: Waiters::new(), stage: Stage::NotAsking });
        self.waiting.get_or_insert_with(new).waiters.push(id, waiter);
        if self.batches.last().is_some_and(|kept| kept.holders == 0) {
            self.serve_or_release(now, self.batches.len() - 1, effects);
        }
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
            Ok(Some(grant)) => self.use_grant(now, grant, effects),
            Ok(None) => effects.extend(request.has_place().then_some(Effect::Watch)),
            Err(error) => {
                let task = self.waiting.as_mut().and_then(|waiting| waiting.waiters.pop_front());
                effects.extend(task.map(|task| Effect::Refuse { task, error }));
                self.withdraw(effects);
            }
        }
    }

    fn use_grant(&mut self, now: Instant, grant: Grant, effects: &mut Effects<T>) {
        let Some(Waiting { waiters, stage }) = self.waiting.as_deref_mut() else { return };
        let Stage::Requesting(request) = stage else { return };
        let (batches_before, mut unused) = (self.batches.len(), Vec::new());
        let wish = &request.wish;
        for (&terms, token) in wish.leases.iter().take(grant.leases).zip(grant.tokens.clone()) {
            if !waiters.first_is_served_by(wish, terms) {
                unused.push(Effect::GiveBack(token));
                continue;
            }
            self.batches_made += 1;
            let (id, contention) = (self.batches_made, grant.contention);
            let validity = Validity { sent: request.sent, lasts: terms.ttl };
            effects.push(Effect::Keep { batch: id, terms, token, validity, contention });
            let tokens = token..if grant.leases == 1 { grant.tokens.end } else { token + 1 };
            let mut batch = Batch::new(id, terms, tokens, contention, now);
            admit_front(&mut batch, waiters, effects);
            while terms.mode == Mode::Read
                && batch.has_token()
                && waiters.first_is_served_by(wish, terms)
            {
                admit_front(&mut batch, waiters, effects);
            }
            self.batches.push(batch);
        }
        if self.batches.len() == batches_before {
            // The next round spends the same turn on those who are first now.
            request.unused_grants += 1;
            if request.unused_grants == MAX_UNUSED_GRANTS {
                self.withdraw(effects);
            }
            return;
        }
        // A partial grant means that the semaphore is full. Overdue waiters are refused now, since the store
        // may never answer that it is busy.
        if grant.leases < request.wish.leases.len() && unused.is_empty() {
            let overdue = std::iter::from_fn(|| waiters.pop_overdue(now));
            effects.extend(overdue.map(|task| Effect::Refuse { task, error: Error::busy() }));
        }
        *stage = Stage::NotAsking;
        self.releasing += unused.len() as u32;
        effects.extend(unused.into_iter().chain([Effect::EndRequest]));
    }

    fn change_batch(
        &mut self,
        now: Instant,
        id: BatchId,
        effects: &mut Effects<T>,
        change: impl FnOnce(&mut Batch),
    ) {
        let Ok(index) = self.batches.binary_search_by_key(&id, |batch| batch.id) else { return };
        change(&mut self.batches[index]);
        if self.batches[index].holders == 0 {
            self.serve_or_release(now, index, effects);
        }
    }

    /// For a batch that has no holder.
    fn serve_or_release(&mut self, now: Instant, index: usize, effects: &mut Effects<T>) {
        let batch = &mut self.batches[index];
        let had_slice = batch.slice_ends().is_some();
        let goes_on = match self.waiting.as_deref_mut() {
            None => batch.is_kept_after_last_holder(now),
            Some(Waiting { waiters, .. }) => {
                let serves = waiters.front().is_some_and(|next| batch.goes_on_with(next, now));
                if serves {
                    admit_front(batch, waiters, effects);
                }
                serves
            }
        };
        match batch.slice_ends() {
            _ if !goes_on => self.release(now, index, effects),
            Some(end) if !had_slice => effects.push(Effect::EndSliceAt(batch.id, end)),
            _ => {}
        }
    }

    fn release(&mut self, now: Instant, index: usize, effects: &mut Effects<T>) {
        let batch = self.batches.remove(index);
        self.releasing += 1;
        effects.push(Effect::Release(batch.id));
        // The lock goes to another process, so the request for the next place need not wait for the release.
        if let Some(Waiting { waiters, stage: stage @ Stage::NotAsking }) =
            self.waiting.as_deref_mut()
            && batch.contention == Contention::Ongoing
            && waiters.any_waits_past(now)
        {
            *stage = Stage::AwaitingReleases { left: 0, until: now };
        }
    }

    fn withdraw(&mut self, effects: &mut Effects<T>) {
        let Some(waiting) = &mut self.waiting else { return };
        match std::mem::replace(&mut waiting.stage, Stage::NotAsking) {
            Stage::Requesting(request) if request.may_leave_traces() => {
                self.releasing += 1;
                effects.push(Effect::Withdraw(request.traces));
            }
            Stage::Requesting(_) => effects.push(Effect::EndRequest),
            _ => {}
        }
    }

    fn refuse_overdue(&mut self, now: Instant, effects: &mut Effects<T>) {
        if let Some(error) = self.refusal(now)
            && let Some(waiting) = &mut self.waiting
        {
            while let Some(task) = waiting.waiters.pop_overdue(now) {
                effects.push(Effect::Refuse { task, error: error.clone() });
            }
            self.follow_first_waiter(effects);
        }
    }

    /// Moves the line's request on, whichever event led here.
    fn advance(&mut self, now: Instant, may_ask: bool, effects: &mut Effects<T>) {
        self.waiting.take_if(|waiting| waiting.waiters.front().is_none());

        let (has_writer, releasing) = (self.writer().is_some(), self.releasing);
        let Some(Waiting { waiters, stage }) = self.waiting.as_deref_mut() else { return };
        if matches!(stage, Stage::NotAsking) && !has_writer {
            *stage = Stage::AwaitingReleases { left: releasing, until: now + SLOW };
        }
        if !may_ask {
            return;
        }
        if let (Stage::AwaitingReleases { left, until }, Some(first)) = (&*stage, waiters.front())
            && (*left == 0 || now >= *until)
        {
            *stage = Stage::Requesting(Request::new(first.terms.mode, now));
        }
        let wants_place = waiters.any_waits_past(now);
        if let Stage::Requesting(request) = stage
            && request.due(wants_place).is_some_and(|due| due <= now)
        {
            effects.push(Effect::Ask(request.ask(now, waiters.wish(), wants_place)));
        }
    }

    fn follow_first_waiter(&mut self, effects: &mut Effects<T>) {
        let first = self.waiting.as_ref().and_then(|waiting| waiting.waiters.front());
        let Some(mode) = first.map(|first| first.terms.mode) else { return self.withdraw(effects) };
        if let Some(request) = self.request() {
            request.follow(mode);
        }
    }
}

fn admit_front<T>(batch: &mut Batch, waiters: &mut Waiters<T>, effects: &mut Effects<T>) {
    let token = waiters.front().map(|first| batch.admit(first));
    if let Some((token, task)) = token.zip(waiters.pop_front()) {
        effects.push(Effect::Admit { task, batch: batch.id, token });
    }
}

#[cfg(test)]
mod tests;
