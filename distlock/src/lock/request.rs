//! A line's request to the store: it asks, keeps its place by asking again, and ends with a grant
//! or by being withdrawn. Part of the state machine in `line.rs`, and as pure.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::waiters::Terms;
use crate::error::{Error, ErrorKind, Result};
use crate::lease::Validity;
use crate::runtime::backoff;
use crate::store::{Acquired, Grant};

/// How often a waiter refreshes its place, and so how late it finds a grant whose notice was lost.
pub(super) const REFRESH: Duration = Duration::from_millis(800);
/// How long a place lasts unrefreshed, and so how long dead waiters can delay the living.
const PLACE: Duration = Duration::from_millis(2500);
/// How long the store may take over a call before the line stops counting on it.
pub(super) const SLOW: Duration = Duration::from_millis(500);

pub(super) struct Request {
    pub(super) terms: Terms,
    /// The number of the latest ask, and the time just before it was sent.
    round: u64,
    sent: Instant,
    is_in_flight: bool,
    /// When to ask again, once there is no answer to wait for.
    due: Instant,
    pub(super) traces: Traces,
    /// A grant that a release made to this request, and the round that it rests on.
    offer: Option<(u64, Grant)>,
    /// Why the store last turned it away.
    refusal: Option<Error>,
    failures: u8,
}

/// One call to the store.
#[derive(Debug, PartialEq)]
pub(super) struct Ask {
    pub(super) terms: Terms,
    pub(super) tokens: u32,
    /// A request's first is 1.
    pub(super) round: u64,
    pub(super) place: Duration,
}

/// Whether the store may have a place or a grant for a request, and so must be told of its end.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Traces {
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

pub(super) struct Won {
    pub(super) tokens: Range<u64>,
    pub(super) validity: Validity,
}

impl Request {
    pub(super) fn new(terms: Terms, now: Instant) -> Self {
        let (traces, offer, refusal) = Default::default();
        let is_in_flight = false;
        Self {
            terms,
            round: 0,
            sent: now,
            is_in_flight,
            due: now,
            traces,
            offer,
            refusal,
            failures: 0,
        }
    }

    pub(super) fn has_place(&self) -> bool {
        self.traces.asked_for_place && self.refusal.is_some()
    }

    /// Makes it ask again as soon as it can.
    pub(super) fn hurry(&mut self) {
        self.due = self.sent;
    }

    /// When to ask next, unless an answer must come first.
    pub(super) fn due(&self, wants_place: bool) -> Option<Instant> {
        let lacks_place = wants_place && !self.traces.asked_for_place;
        (!self.is_in_flight).then_some(if lacks_place { self.sent } else { self.due })
    }

    /// What waiters whose time is up are told. Until the store has answered there is nothing, so
    /// even a wait of zero gets an answer. A store that has fallen silent counts as unavailable.
    pub(super) fn refusal(&self, now: Instant) -> Option<Error> {
        let is_silent = self.is_in_flight && now >= self.sent + SLOW;
        match &self.refusal {
            Some(error) if is_silent && error.kind() == ErrorKind::Busy => {
                Some(Error::unavailable("the store has stopped answering"))
            }
            refusal => refusal.clone(),
        }
    }

    pub(super) fn ask(&mut self, now: Instant, tokens: u32, wants_place: bool) -> Ask {
        (self.round, self.sent, self.is_in_flight) = (self.round + 1, now, true);
        (self.due, self.traces.asked_for_place) = (now + REFRESH, wants_place);
        // A place that was taken is kept: the line may have gained a waiter by the answer.
        let place = if wants_place || self.traces.may_exist { PLACE } else { Duration::ZERO };
        Ask { terms: self.terms, tokens, round: self.round, place }
    }

    /// `None` if it goes on, and an error if asking again cannot help.
    pub(super) fn read(
        &mut self,
        now: Instant,
        answer: Result<Acquired>,
        random: u64,
    ) -> Result<Option<Won>> {
        self.is_in_flight = false;
        self.traces.note(&answer);
        let error = match answer {
            Ok(Acquired::Busy { lease_left, is_listening }) => {
                // Expiry is announced to nobody, so ask again when the holder's lease would end.
                self.due = self.due.min(now + lease_left.min(REFRESH) + Duration::from_millis(1));
                if is_listening {
                    self.failures = 0;
                } else {
                    self.due = self.due.min(now + self.next_pause(random));
                }
                self.refusal = Some(Error::busy());
                return Ok(None);
            }
            Ok(Acquired::Granted(grant)) => {
                let won = self.won(grant);
                match won.validity.check(now) {
                    Ok(()) => return Ok(Some(won)),
                    Err(error) => error,
                }
            }
            Err(error) if error.kind() == ErrorKind::Unavailable => error,
            Err(error) => return Err(error),
        };
        (self.due, self.refusal) = (now + self.next_pause(random), Some(error));
        Ok(None)
    }

    pub(super) fn offer(&mut self, round: u64, grant: Grant) {
        self.offer = Some((round, grant));
    }

    /// An offer is short. Where that will not do, asking again makes it whole.
    pub(super) fn accept_offer(&mut self, now: Instant) -> Option<Won> {
        // If the lock were used and released before the answer in flight, that ask could arrive
        // afterwards and take it again for nobody.
        let (round, grant) = self.offer.take_if(|_| !self.is_in_flight)?;
        let won = self.won(grant);
        let is_long_enough = won.validity.deadline() >= now + self.terms.ttl.min(PLACE) / 2;
        self.hurry();
        (round == self.round && self.terms.is_shareable && is_long_enough).then_some(won)
    }

    fn won(&self, Grant { tokens, lasts }: Grant) -> Won {
        Won { tokens, validity: Validity { sent: self.sent, lasts } }
    }

    fn next_pause(&mut self, random: u64) -> Duration {
        self.failures = self.failures.saturating_add(1);
        backoff(random).nth(usize::from(self.failures - 1)).unwrap_or(REFRESH)
    }
}
