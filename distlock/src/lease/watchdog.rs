//! Renews leases and announces their expiry, on the client's own thread, so that neither depends on
//! the holder's runtime.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::tenure::{EXPIRED, Span, Tenure};
use crate::limits::{FOREVER, from_now};
use crate::store::Store;
use crate::store::ops::Renew;
use crate::telemetry;

/// Bounds the memory that a round of renewals takes.
const MAX_IN_FLIGHT: usize = 2048;
/// A renewal waits for half of the time left, so that a silent connection leaves time to try a new
/// one; but for no less than this, so that a short stall is not taken for silence.
const MIN_PATIENCE: Duration = Duration::from_millis(500);
const MAX_RETRY_PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Watchdog {
    schedule: Mutex<Schedule>,
    rescheduled: Notify,
}

#[derive(Default)]
struct Schedule {
    /// By the time of the next visit and the owner.
    visits: BTreeMap<(Instant, u64), Arc<Tenure>>,
    /// When the watchdog wakes by itself. Short holds come and go without waking it earlier.
    alarm: Option<Instant>,
}

impl Watchdog {
    /// Plans the next renewal for when a third of the time left has passed.
    pub(super) fn watch(&self, tenure: &Arc<Tenure>) {
        let now = Instant::now();
        let left = tenure.deadline().map_or(Duration::ZERO, |end| end.duration_since(now));
        self.plan(tenure, align(now + left / 3, left / 32));
    }

    pub(super) fn forget(&self, tenure: &Tenure) {
        self.schedule.lock().visits.remove(&(*tenure.visit.lock(), tenure.claim.owner));
    }

    pub(super) fn plan(&self, tenure: &Arc<Tenure>, at: Instant) {
        let mut schedule = self.schedule.lock();
        let mut visit = tenure.visit.lock();
        schedule.visits.remove(&(*visit, tenure.claim.owner));
        let Some(deadline) = tenure.deadline() else {
            drop((visit, schedule));
            return tenure.lose(EXPIRED);
        };
        *visit = at.min(deadline);
        schedule.visits.insert((*visit, tenure.claim.owner), tenure.clone());
        if schedule.alarm.is_none_or(|alarm| *visit < alarm) {
            schedule.alarm = Some(*visit);
            self.rescheduled.notify_one();
        }
    }

    pub(super) async fn run(self: Arc<Self>, store: Store) {
        let mut backlog = VecDeque::new();
        let mut in_flight = FuturesUnordered::new();
        loop {
            let now = Instant::now();
            while let Some(tenure) = self.take_due(now) {
                // Its next visit is its expiry, unless the renewal's answer comes first.
                self.plan(&tenure, from_now(FOREVER));
                if now < tenure.renew_until {
                    backlog.push_back(tenure);
                }
            }
            // Refilled in bulk, so that renewals keep travelling in full groups.
            if in_flight.len() <= MAX_IN_FLIGHT / 2 {
                let room = backlog.len().min(MAX_IN_FLIGHT - in_flight.len());
                in_flight.extend(backlog.drain(..room).map(|tenure| self.renew(&store, tenure)));
            }
            let alarm = self.schedule.lock().alarm.unwrap_or_else(|| from_now(FOREVER));
            tokio::select! {
                biased;
                Some(()) = in_flight.next() => {}
                () = self.rescheduled.notified() => {}
                () = tokio::time::sleep_until(alarm.into()) => {}
            }
        }
    }

    fn take_due(&self, now: Instant) -> Option<Arc<Tenure>> {
        let mut schedule = self.schedule.lock();
        let next = schedule.visits.first_key_value().map(|((at, _), _)| *at);
        if next.is_some_and(|at| at <= now) {
            return schedule.visits.pop_first().map(|(_, tenure)| tenure);
        }
        if schedule.alarm.is_some_and(|alarm| alarm <= now) {
            schedule.alarm = next;
        }
        None
    }

    async fn renew(&self, store: &Store, tenure: Arc<Tenure>) {
        let Some(deadline) = tenure.deadline() else { return };
        let (sent, ttl) = (Instant::now(), tenure.ttl);
        let patience = (deadline.duration_since(sent) / 2).max(MIN_PATIENCE);
        match store.run(Renew { claim: tenure.claim.clone(), ttl, patience }).await {
            Ok(true) => {
                tenure.extend(Span { sent, lasts: ttl });
                self.watch(&tenure);
            }
            Ok(false) => {
                tenure.lose("the store no longer has it");
                self.forget(&tenure);
            }
            Err(error) => {
                telemetry::renewal_failed(tenure.subject(), &tenure.claim.name, &error);
                self.plan(&tenure, from_now((ttl / 20).min(MAX_RETRY_PAUSE)));
            }
        }
    }
}

/// Moves `at` back onto a grid at most `slack` wide, so that leases which are due at about the same
/// time are renewed in one call.
fn align(at: Instant, slack: Duration) -> Instant {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    let Some(exponent) = slack.as_nanos().checked_ilog2() else { return at };
    let excess = at.duration_since(*ORIGIN).as_nanos() % (1 << exponent);
    at - Duration::from_nanos(excess as u64)
}
