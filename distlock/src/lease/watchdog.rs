//! Renews leases and announces their expiry, on the client's own thread, so that neither depends on
//! the holder's runtime.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::state::{EXPIRED, GONE, LeaseState, Validity};
use crate::limits::FOREVER;
use crate::runtime::Runtime;
use crate::store::{Renew, Store};
use crate::telemetry;

/// Bounds the memory that a round of renewals takes.
const MAX_IN_FLIGHT: usize = 2048;
/// A renewal waits for half of the time left, so that a silent connection leaves time to try a new
/// one; but for no less than this, so that a short stall is not taken for silence.
const MIN_PATIENCE: Duration = Duration::from_millis(500);
const MAX_RETRY_PAUSE: Duration = Duration::from_millis(250);

pub(super) struct Watchdog {
    runtime: Runtime,
    /// Where the grid of renewal times begins.
    origin: Instant,
    schedule: Mutex<Schedule>,
    rescheduled: Notify,
}

#[derive(Default)]
struct Schedule {
    /// By the time of the next visit, the owner and the token.
    visits: BTreeMap<(Instant, u64, u64), Arc<LeaseState>>,
    /// When the watchdog wakes by itself. Short holds come and go without waking it earlier.
    alarm: Option<Instant>,
}

impl Watchdog {
    pub(super) fn new(runtime: Runtime) -> Self {
        Self {
            origin: runtime.now(),
            runtime,
            schedule: Mutex::default(),
            rescheduled: Notify::new(),
        }
    }

    /// Plans the next renewal for when a third of the time left has passed.
    pub(super) fn watch(&self, lease: &Arc<LeaseState>) {
        let now = self.runtime.now();
        let left = lease.deadline().map_or(Duration::ZERO, |end| end.duration_since(now));
        self.plan(lease, self.align(now + left / 3, left / 32));
    }

    #[cfg(feature = "testing")]
    pub(super) fn leases(&self) -> Vec<Arc<LeaseState>> {
        self.schedule.lock().visits.values().cloned().collect()
    }

    pub(super) fn forget(&self, lease: &LeaseState) {
        self.schedule.lock().visits.remove(&(*lease.visit.lock(), lease.id.owner, lease.id.token));
    }

    pub(super) fn plan(&self, lease: &Arc<LeaseState>, at: Instant) {
        let mut schedule = self.schedule.lock();
        let mut visit = lease.visit.lock();
        schedule.visits.remove(&(*visit, lease.id.owner, lease.id.token));
        let Some(deadline) = lease.deadline() else {
            drop((visit, schedule));
            return lease.lose(EXPIRED);
        };
        *visit = at.min(deadline);
        schedule.visits.insert((*visit, lease.id.owner, lease.id.token), lease.clone());
        if schedule.alarm.is_none_or(|alarm| *visit < alarm) {
            schedule.alarm = Some(*visit);
            self.rescheduled.notify_one();
        }
    }

    pub(super) async fn run(self: Arc<Self>, store: Store) {
        let mut backlog = VecDeque::new();
        let mut in_flight = FuturesUnordered::new();
        loop {
            let now = self.runtime.now();
            while let Some(lease) = self.take_due(now) {
                // Its next visit is its expiry, unless the renewal's answer comes first.
                self.plan(&lease, self.runtime.after(FOREVER));
                if now < lease.renew_until {
                    backlog.push_back(lease);
                } else if lease.is_held() {
                    lease.is_past_max_hold.store(true, Ordering::SeqCst);
                }
            }
            // Refilled in bulk, so that renewals keep travelling in full groups.
            if in_flight.len() <= MAX_IN_FLIGHT / 2 {
                let room = backlog.len().min(MAX_IN_FLIGHT - in_flight.len());
                in_flight.extend(backlog.drain(..room).map(|lease| self.renew(&store, lease)));
            }
            let alarm = self.schedule.lock().alarm.map(|alarm| self.runtime.until(alarm));
            tokio::select! {
                biased;
                Some(()) = in_flight.next() => {}
                () = self.rescheduled.notified() => {}
                () = self.runtime.sleep(alarm.unwrap_or_default()), if alarm.is_some() => {}
            }
        }
    }

    fn take_due(&self, now: Instant) -> Option<Arc<LeaseState>> {
        let mut schedule = self.schedule.lock();
        let next = schedule.visits.first_key_value().map(|((at, ..), _)| *at);
        if next.is_some_and(|at| at <= now) {
            return schedule.visits.pop_first().map(|(_, lease)| lease);
        }
        if schedule.alarm.is_some_and(|alarm| alarm <= now) {
            schedule.alarm = next;
        }
        None
    }

    async fn renew(&self, store: &Store, lease: Arc<LeaseState>) {
        let Some(deadline) = lease.deadline() else { return };
        let (sent, ttl) = (self.runtime.now(), lease.ttl);
        let patience = (deadline.duration_since(sent) / 2).max(MIN_PATIENCE);
        match store.renew(Renew { lease: lease.id.clone(), ttl, patience }).await {
            Ok(true) => {
                lease.extend(Validity { sent, lasts: ttl });
                self.watch(&lease);
            }
            Ok(false) => {
                lease.lose(GONE);
                self.forget(&lease);
            }
            Err(error) => {
                telemetry::renewal_failed(lease.subject(), &lease.id.name, &error);
                self.plan(&lease, self.runtime.after((ttl / 20).min(MAX_RETRY_PAUSE)));
            }
        }
    }

    /// Moves `at` back onto a grid at most `slack` wide, so that leases which are due at about the
    /// same time are renewed in one call.
    fn align(&self, at: Instant, slack: Duration) -> Instant {
        let Some(exponent) = slack.as_nanos().checked_ilog2() else { return at };
        let excess = at.duration_since(self.origin).as_nanos() % (1 << exponent);
        at - Duration::from_nanos(excess as u64)
    }
}
