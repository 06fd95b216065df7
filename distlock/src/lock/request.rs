//! A line's request to the store: it asks, keeps its place by asking again, and ends with a grant
//! or by being withdrawn. Part of the state machine in `line.rs`, and as pure.

use std::time::{Duration, Instant};

use super::waiters::Wish;
use crate::error::{Error, ErrorKind, Result};
use crate::lease::Validity;
use crate::runtime::backoff;
use crate::store::{Acquired, Grant, Mode, REFRESH, Ttls};

/// How long a place lasts unrefreshed, and so how long dead waiters can delay the living.
const PLACE: Duration = Duration::from_millis(2500);
/// How long the store may take over a call before the line stops counting on it.
pub(super) const SLOW: Duration = Duration::from_millis(500);

pub(super) struct Request {
    /// That of the line's first waiter.
    mode: Mode,
    /// The number of the latest ask, what it was for, and the time just before it was sent.
    round: u64,
    pub(super) wish: Wish,
    pub(super) sent: Instant,
    next: Next,
    pub(super) traces: Traces,
    /// Why the store last turned it away.
    refusal: Option<Error>,
    failures: u8,
    /// How many grants came when their waiters had gone.
    pub(super) unused_grants: u8,
    has_declined_late_grant: bool,
}

enum Next {
    AskAt(Instant),
    /// With `is_outdated`, the lock may have changed since the store made that answer.
    Answer {
        is_outdated: bool,
    },
}

/// One call to the store.
#[derive(Debug, PartialEq)]
pub(super) struct Ask {
    pub(super) mode: Mode,
    pub(super) ttls: Ttls,
    pub(super) tokens: u32,
    pub(super) round: u64,
    pub(super) place: Duration,
}

/// What the store may have of a request, and so must be told at its end.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Traces {
    /// A place or a grant.
    pub(super) may_exist: bool,
    /// By the latest ask.
    asked_for_place: bool,
}

impl Traces {
    pub(super) fn note(&mut self, answer: &Result<Acquired>) {
        self.may_exist |= match answer {
            Ok(Acquired::Granted(_)) => true,
            Ok(Acquired::Busy { .. }) => self.asked_for_place,
            Err(error) => error.is_unanswered(),
        };
    }
}

impl Request {
    pub(super) fn new(mode: Mode, now: Instant) -> Self {
        Self {
            mode,
            round: 0,
            wish: Wish::default(),
            sent: now,
            next: Next::AskAt(now),
            traces: Traces::default(),
            refusal: None,
            failures: 0,
            unused_grants: 0,
            has_declined_late_grant: false,
        }
    }

    pub(super) fn has_place(&self) -> bool {
        self.traces.asked_for_place && self.refusal.is_some()
    }

    pub(super) fn may_leave_traces(&self) -> bool {
        self.traces.may_exist || matches!(self.next, Next::Answer { .. })
    }

    /// Makes it ask again as soon as it can.
    pub(super) fn hurry(&mut self) {
        self.next = match self.next {
            Next::AskAt(_) => Next::AskAt(self.sent),
            Next::Answer { .. } => Next::Answer { is_outdated: true },
        };
    }

    /// The place serves whoever is first in the line. What was busy for a writer may be free for
    /// a reader.
    pub(super) fn follow(&mut self, mode: Mode) {
        if std::mem::replace(&mut self.mode, mode) != mode {
            self.refusal.take_if(|error| error.kind() == ErrorKind::Busy);
            self.hurry();
        }
    }

    /// When to ask next, unless an answer must come first.
    pub(super) fn due(&self, wants_place: bool) -> Option<Instant> {
        match self.next {
            Next::AskAt(_) if wants_place && !self.traces.asked_for_place => Some(self.sent),
            Next::AskAt(due) => Some(due),
            Next::Answer { .. } => None,
        }
    }

    /// What waiters whose time is up are told. Until the store has answered there is nothing, so
    /// even a wait of zero gets an answer. A store that has fallen silent counts as unavailable.
    pub(super) fn refusal(&self, now: Instant) -> Option<Error> {
        let is_silent = matches!(self.next, Next::Answer { .. }) && now >= self.sent + SLOW;
        match &self.refusal {
            Some(error) if is_silent && error.kind() == ErrorKind::Busy => {
                Some(Error::unavailable("the store has stopped answering"))
            }
            refusal => refusal.clone(),
        }
    }

    pub(super) fn ask(&mut self, now: Instant, wish: Wish, wants_place: bool) -> Ask {
        (self.round, self.wish, self.sent) = (self.round + 1, wish, now);
        (self.next, self.traces.asked_for_place) =
            (Next::Answer { is_outdated: false }, wants_place);
        let Self { mode, round, traces: Traces { may_exist, .. }, .. } = *self;
        // A place that was taken is kept: the line may have gained a waiter by the answer.
        let place = if wants_place || may_exist { PLACE } else { Duration::ZERO };
        let ttls = self.wish.leases.iter().map(|terms| terms.ttl).collect();
        Ask { mode, ttls, tokens: self.wish.tokens, round, place }
    }

    /// `None` if it goes on, and an error if asking again cannot help.
    pub(super) fn read(
        &mut self,
        now: Instant,
        answer: Result<Acquired>,
        random: u64,
    ) -> Result<Option<Grant>> {
        let is_outdated = matches!(self.next, Next::Answer { is_outdated: true });
        let is_for_first = self.wish.leases.first().is_some_and(|it| it.mode == self.mode);
        self.next = Next::AskAt(now);
        self.traces.note(&answer);
        let error = match answer {
            Ok(Acquired::Busy { ask_in, refresh, is_listening }) => {
                // Expiry is announced to nobody, so ask again when what is in the way would end.
                let expiry = now + ask_in.min(refresh) + Duration::from_millis(1);
                let mut due = expiry.min(self.sent + refresh);
                if is_listening {
                    self.failures = 0;
                } else {
                    due = due.min(now + self.next_pause(random));
                }
                self.next = Next::AskAt(if is_outdated { now } else { due });
                // Any other holder is likely to be gone long before its lease is.
                let lingers = self.wish.leases.first().is_some_and(|terms| terms.lingers);
                let retry_in = if lingers { ask_in } else { Duration::ZERO };
                self.refusal = is_for_first.then(|| Error::busy().retry_in(retry_in));
                return Ok(None);
            }
            Ok(Acquired::Granted(grant)) => {
                // The turn has come. If it takes another round, nobody's wait ends meanwhile.
                self.refusal = None;
                self.sent += grant.queued;
                let ttls = self.wish.leases.iter().take(grant.leases).map(|terms| terms.ttl);
                let lasts = ttls.min().unwrap_or_default();
                match (Validity { sent: self.sent, lasts }).check(now) {
                    // Work should start on a fresh lease, but a slow link never brings one.
                    Ok(()) if now - self.sent > lasts / 3 && !self.has_declined_late_grant => {
                        self.has_declined_late_grant = true;
                        return Ok(None);
                    }
                    Ok(()) => return Ok(Some(grant)),
                    Err(error) => error,
                }
            }
            Err(error) if error.kind() == ErrorKind::Unavailable => error,
            Err(error) if is_for_first => return Err(error),
            Err(_) => return Ok(None),
        };
        (self.next, self.refusal) = (Next::AskAt(now + self.next_pause(random)), Some(error));
        Ok(None)
    }

    fn next_pause(&mut self, random: u64) -> Duration {
        self.failures = self.failures.saturating_add(1);
        backoff(random).nth(usize::from(self.failures - 1)).unwrap_or(REFRESH)
    }
}
