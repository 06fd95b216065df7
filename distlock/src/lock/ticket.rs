//! A line's conversation with the store: one owner that asks, keeps its place, and wins a grant.

use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use backon::ExponentialBackoff;

use super::waiters::{Terms, Waiters};
use crate::error::{Error, Result};
use crate::lease::{Leases, Span};
use crate::runtime::{Activity, backoff};
use crate::store::ops::{Acquire, Answer, Claim, Grant, Release, Subject, Topic};
use crate::store::{Reply, Store, Subscription};

/// How often a waiter refreshes its place, and so how late it finds a grant whose notice was lost.
pub(super) const REFRESH: Duration = Duration::from_millis(800);
/// How long a place lasts unrefreshed, and so how long dead waiters can delay the living.
const PLACE: Duration = Duration::from_millis(2500);

pub(super) struct Ticket {
    name: Arc<str>,
    pub(super) owner: u64,
    pub(super) terms: Terms,
    /// The number of the latest request, and the time just before it was sent.
    round: u64,
    sent: Instant,
    reply: Option<Reply<Answer>>,
    /// When to ask again, once there is no reply to wait for.
    due: Instant,
    /// Whether the latest request asked for a place in line.
    wants_place: bool,
    /// Whether the store may know this owner, and so must be told if the ticket is given up.
    known: bool,
    /// A direct grant, and the request that it rests on.
    offer: Option<(u64, Grant)>,
    releases: Option<Subscription>,
    pauses: Option<ExponentialBackoff>,
    _holds_back_shutdown: Activity,
}

pub(super) enum Progress {
    Won { claim: Claim, span: Span, tokens: Range<u64> },
    Busy,
    Failed(Error),
}

impl Ticket {
    pub(super) fn new(leases: &Leases, name: Arc<str>, terms: Terms, now: Instant) -> Self {
        Self {
            name,
            owner: leases.new_owner(),
            terms,
            round: 0,
            sent: now,
            reply: None,
            due: now,
            wants_place: false,
            known: false,
            offer: None,
            releases: None,
            pauses: None,
            _holds_back_shutdown: leases.background.activity(),
        }
    }

    pub(super) fn offer(&mut self, round: u64, grant: Grant) {
        self.offer = Some((round, grant));
    }

    pub(super) fn hurry(&mut self) {
        self.due = self.sent;
    }

    /// When the request that is still unanswered was sent.
    pub(super) fn asking_since(&self) -> Option<Instant> {
        self.reply.as_ref().map(|_| self.sent)
    }

    /// When [`Self::poll`] has something to do though nothing woke it.
    pub(super) fn due(&self) -> Option<Instant> {
        self.reply.is_none().then_some(self.due)
    }

    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        store: &Store,
        waiters: &Waiters,
    ) -> Poll<Progress> {
        loop {
            // An offer waits for the reply in flight. If the lock were used and released first,
            // that request could arrive afterwards and take it again for nobody.
            if let Some(reply) = &mut self.reply {
                let answer = ready!(reply.as_mut().poll(cx));
                self.reply = None;
                return Poll::Ready(self.read(answer, store));
            }
            let now = Instant::now();
            if let Some((round, grant)) = self.offer.take() {
                if self.can_rely_on(round, &grant, store, now) {
                    return Poll::Ready(self.won(grant));
                }
                self.due = now;
            }
            let hinted = self.releases.as_mut().is_some_and(|hints| hints.poll_hint(cx).is_ready());
            let wants_place = waiters.any_waits_past(now);
            if !(hinted || now >= self.due || (wants_place && !self.wants_place)) {
                return Poll::Pending;
            }
            self.ask(store, waiters.batch_size(), wants_place);
        }
    }

    /// A direct grant is short and unreplicated. Where that will not do, asking again makes it whole.
    fn can_rely_on(&self, round: u64, grant: &Grant, store: &Store, now: Instant) -> bool {
        let left = Span { sent: self.sent, lasts: grant.lasts }.deadline().duration_since(now);
        round == self.round
            && self.terms.plain
            && !store.requires_replicas()
            && left >= self.terms.ttl.min(PLACE) / 2
    }

    fn ask(&mut self, store: &Store, tokens: u32, wants_place: bool) {
        (self.round, self.sent) = (self.round + 1, Instant::now());
        self.wants_place = wants_place;
        self.due = self.sent + REFRESH;
        let Terms { mode, ttl, .. } = self.terms;
        // A place that was taken is kept: the line may have gained a waiter by the answer.
        let place = if wants_place || self.known { PLACE } else { Duration::ZERO };
        let (name, owner, round) = (self.name.clone(), self.owner, self.round);
        let reply = store.run(Acquire { name, owner, mode, ttl, tokens, round, place });
        if !store.requires_replicas() {
            self.reply = Some(reply);
            return;
        }
        let (store, claim) = (store.clone(), self.claim(0));
        self.reply = Some(Box::pin(async move {
            let answer = reply.await?;
            if let Answer::Granted(grant) = &answer {
                Leases::confirm(&store, Claim { token: grant.tokens.start, ..claim }, ttl).await?;
            }
            Ok(answer)
        }));
    }

    fn read(&mut self, answer: Result<Answer>, store: &Store) -> Progress {
        let now = Instant::now();
        self.note(&answer);
        let error = match answer {
            Ok(Answer::Busy(lease_left)) => {
                if self.wants_place && !store.keeps_lines() && self.releases.is_none() {
                    self.releases = Some(store.subscribe(Topic::Lock(&self.name)));
                }
                // Expiry is announced to nobody, so ask again when the holder's lease would end.
                self.due = self.due.min(now + lease_left.min(REFRESH) + Duration::from_millis(1));
                if store.is_listening() {
                    self.pauses = None;
                } else {
                    self.due = self.due.min(now + self.next_pause());
                }
                return Progress::Busy;
            }
            Ok(Answer::Granted(grant)) => {
                match (Span { sent: self.sent, lasts: grant.lasts }).check() {
                    Ok(()) => return self.won(grant),
                    Err(error) => error,
                }
            }
            Err(error) => error,
        };
        self.due = now + self.next_pause();
        Progress::Failed(error)
    }

    fn note(&mut self, answer: &Result<Answer>) {
        self.known |= match answer {
            Ok(Answer::Granted(_)) => true,
            Ok(Answer::Busy(_)) => self.wants_place,
            Err(error) => error.is_unanswered(),
        };
    }

    fn next_pause(&mut self) -> Duration {
        self.pauses.get_or_insert_with(backoff).next().unwrap_or(REFRESH)
    }

    fn claim(&self, token: u64) -> Claim {
        Claim { subject: Subject::Lock, name: self.name.clone(), owner: self.owner, token }
    }

    fn won(&self, Grant { tokens, lasts }: Grant) -> Progress {
        Progress::Won {
            claim: self.claim(tokens.start),
            span: Span { sent: self.sent, lasts },
            tokens,
        }
    }

    pub(super) fn needs_withdrawing(&self) -> bool {
        self.known || self.reply.is_some()
    }

    /// Gives up the place or the grant that the store may have for this ticket.
    pub(super) async fn withdraw(mut self, leases: Arc<Leases>) {
        self.releases = None;
        // Awaited first, or the release could overtake the request.
        if let Some(reply) = self.reply.take() {
            self.note(&reply.await);
        }
        if !self.known {
            return;
        }
        let release =
            Release { name: self.name.clone(), owner: self.owner, linger: Duration::ZERO };
        _ = leases.settle(self.terms.ttl, 1, move |store| store.run(release.clone())).await;
    }
}
