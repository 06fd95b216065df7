//! The holder's own reckoning of one lease.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::limits::FOREVER;
use crate::runtime::{Activity, Latch};
use crate::store::ops::{Claim, Subject};
use crate::telemetry;

/// How long the store keeps a lease, counted from before the request for it was sent. The store
/// started counting later than that, so the holder's lease ends first.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub(crate) sent: Instant,
    pub(crate) lasts: Duration,
}

impl Span {
    /// When the holder must stop. The margin allows for rounding and a late timer (5 ms plus 5 %,
    /// to at most 250 ms) and for clocks that run at different rates (0.1 %).
    pub(crate) fn deadline(self) -> Instant {
        let lasts = self.lasts.min(FOREVER);
        let slack = (Duration::from_millis(5) + lasts / 20).min(Duration::from_millis(250));
        self.sent + lasts.saturating_sub(slack + lasts / 1000)
    }

    /// Refuses a grant that is over before it arrives.
    pub(crate) fn check(self) -> Result<()> {
        if Instant::now() < self.deadline() {
            return Ok(());
        }
        Err(Error::unavailable("Redis took longer to answer than the lease's TTL").unanswered())
    }
}

pub(crate) struct Tenure {
    pub(crate) claim: Claim,
    pub(crate) ttl: Duration,
    pub(super) renew_until: Instant,
    /// `None` once the lease is over, which is final: a late renewal does not revive it.
    live: Mutex<Option<Live>>,
    over: Latch,
    /// When the watchdog next looks at it. Changed only under the watchdog's lock.
    pub(super) visit: Mutex<Instant>,
}

struct Live {
    deadline: Instant,
    _holds_back_shutdown: Activity,
}

impl Tenure {
    pub(super) fn new(
        claim: Claim,
        span: Span,
        ttl: Duration,
        renew_until: Instant,
        activity: Activity,
    ) -> Self {
        let live = Live { deadline: span.deadline(), _holds_back_shutdown: activity };
        let (live, visit) = (Mutex::new(Some(live)), Mutex::new(span.sent));
        Self { claim, ttl, renew_until, live, over: Latch::default(), visit }
    }

    /// When the lease ends unless it is renewed, or `None` if it has ended.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        let live = self.live.lock();
        live.as_ref().map(|live| live.deadline).filter(|&deadline| Instant::now() < deadline)
    }

    pub(crate) fn is_held(&self) -> bool {
        self.deadline().is_some()
    }

    /// Resolves when the lease is lost or given up.
    pub(crate) async fn over(&self) {
        self.over.raised().await;
    }

    pub(super) fn extend(&self, span: Span) {
        // The clock is read under the lock, so nobody has yet seen this lease as expired.
        if let Some(live) = &mut *self.live.lock()
            && Instant::now() < live.deadline
        {
            live.deadline = live.deadline.max(span.deadline());
        }
    }

    /// Records that the lease is no longer ours.
    pub(crate) fn lose(&self, cause: &'static str) {
        let live = self.live.lock().take();
        self.over.raise();
        if live.is_some() {
            self.report_loss(cause);
        }
    }

    pub(super) fn end(&self) -> bool {
        let live = self.live.lock().take();
        self.over.raise();
        match live {
            Some(live) if Instant::now() < live.deadline => return true,
            Some(_) => self.report_loss(EXPIRED),
            None => {}
        }
        false
    }

    fn report_loss(&self, cause: &'static str) {
        telemetry::lease_lost(self.subject(), &self.claim.name, cause);
    }

    pub(super) fn subject(&self) -> &'static str {
        match self.claim.subject {
            Subject::Lock => "lock",
            #[cfg(feature = "idempotency")]
            Subject::Record => "idempotency",
            #[cfg(feature = "queue")]
            Subject::Message => "queue",
        }
    }
}

pub(super) const EXPIRED: &str = "it was not renewed in time";
