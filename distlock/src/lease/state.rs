//! The holder's own reckoning of one lease.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::limits::FOREVER;
use crate::runtime::{Background, Latch, Runtime, ShutdownBlocker};
use crate::store::{LeaseId, Subject};
use crate::telemetry;

/// How long the store keeps a lease, counted from before the request for it was sent. The store
/// started counting later than that, so the holder's lease ends first.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Validity {
    pub(crate) sent: Instant,
    pub(crate) lasts: Duration,
}

impl Validity {
    /// When the holder must stop. The margin allows for rounding and a late timer (5 ms plus 5 %,
    /// to at most 250 ms) and for clocks that run at different rates (0.1 %).
    pub(crate) fn deadline(self) -> Instant {
        let lasts = self.lasts.min(FOREVER);
        let slack = (Duration::from_millis(5) + lasts / 20).min(Duration::from_millis(250));
        self.sent + lasts.saturating_sub(slack + lasts / 1000)
    }

    /// Refuses a grant that is over before it arrives.
    pub(crate) fn check(self, now: Instant) -> Result<()> {
        if now < self.deadline() {
            return Ok(());
        }
        Err(Error::unavailable("the store took longer to answer than the lease's TTL").unanswered())
    }
}

pub(crate) struct LeaseState {
    runtime: Runtime,
    pub(crate) id: LeaseId,
    pub(crate) ttl: Duration,
    pub(super) renew_until: Instant,
    /// `None` once the lease is over, which is final: a late renewal does not revive it.
    live: Mutex<Option<Live>>,
    over: Latch,
    /// Its holder is giving it up, so its end is no loss.
    is_ending: AtomicBool,
    /// The watchdog has found it held and past `renew_until`, and is letting it run out.
    pub(super) is_past_max_hold: AtomicBool,
    /// Until when the store is to keep others out, if it is given up before.
    lingers_until: Mutex<Option<Instant>>,
    /// When the watchdog next looks at it. Changed only under the watchdog's lock.
    pub(super) visit: Mutex<Instant>,
}

struct Live {
    deadline: Instant,
    _blocker: ShutdownBlocker,
}

impl LeaseState {
    pub(super) fn new(
        background: &Background,
        id: LeaseId,
        validity: Validity,
        renew_for: Duration,
    ) -> Self {
        let live = Live { deadline: validity.deadline(), _blocker: background.block_shutdown() };
        Self {
            runtime: background.runtime().clone(),
            id,
            ttl: validity.lasts,
            renew_until: background.runtime().after(renew_for),
            live: Mutex::new(Some(live)),
            over: Latch::default(),
            is_ending: false.into(),
            is_past_max_hold: false.into(),
            lingers_until: Mutex::new(None),
            visit: Mutex::new(validity.sent),
        }
    }

    /// When the lease ends unless it is renewed, or `None` if it has ended.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        let live = self.live.lock();
        live.as_ref().map(|live| live.deadline).filter(|&deadline| self.runtime.now() < deadline)
    }

    pub(crate) fn is_held(&self) -> bool {
        self.deadline().is_some()
    }

    /// Resolves when the lease is lost or given up.
    pub(crate) async fn over(&self) {
        self.over.raised().await;
    }

    fn is_lost(&self) -> bool {
        !self.is_held() && !self.is_ending.load(Ordering::SeqCst)
    }

    /// Whether it was lost while it was still to be renewed, and so not by its own `max_hold`.
    #[cfg(all(feature = "idempotency", feature = "queue"))]
    pub(crate) fn was_cut_short(&self) -> bool {
        self.is_lost() && !self.is_past_max_hold.load(Ordering::SeqCst)
    }

    pub(crate) fn any_is_lost(leases: &[Arc<Self>]) -> bool {
        leases.iter().any(|lease| lease.is_lost())
    }

    /// Never resolves if the lease is given up.
    pub(crate) async fn lost(&self) {
        self.over().await;
        if !self.is_lost() {
            std::future::pending().await
        }
    }

    /// Has the store keep others out for this long from now, even if the lease is given up sooner.
    pub(crate) fn linger_for(&self, duration: Duration) {
        let mut until = self.lingers_until.lock();
        *until = until.max(Some(self.runtime.after(duration)));
    }

    pub(crate) fn linger_left(&self) -> Duration {
        self.lingers_until.lock().map_or(Duration::ZERO, |until| self.runtime.until(until))
    }

    pub(super) fn extend(&self, validity: Validity) {
        // The clock is read under the lock, so nobody has yet seen this lease as expired.
        if let Some(live) = &mut *self.live.lock()
            && self.runtime.now() < live.deadline
        {
            live.deadline = live.deadline.max(validity.deadline());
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
        let mut live = self.live.lock();
        let deadline = live.take().map(|live| live.deadline);
        let was_held = deadline.is_some_and(|deadline| self.runtime.now() < deadline);
        // Under the lock, so that nobody takes this end for a loss.
        if was_held {
            self.expect_end();
        }
        drop(live);
        self.over.raise();
        if deadline.is_some() && !was_held {
            self.report_loss(EXPIRED);
        }
        was_held
    }

    pub(crate) fn expect_end(&self) {
        self.is_ending.store(true, Ordering::SeqCst);
    }

    fn report_loss(&self, cause: &'static str) {
        if !self.is_ending.load(Ordering::SeqCst) {
            telemetry::lease_lost(self.subject(), &self.id.name, cause);
        }
    }

    pub(super) fn subject(&self) -> &'static str {
        match self.id.subject {
            Subject::Lock => "lock",
            #[cfg(feature = "idempotency")]
            Subject::Record => "idempotency",
            #[cfg(feature = "queue")]
            Subject::Message => "queue",
        }
    }
}

pub(super) const EXPIRED: &str = "it was not renewed in time";
pub(crate) const GONE: &str = "the store no longer has it";
