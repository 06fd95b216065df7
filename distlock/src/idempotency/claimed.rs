//! One attempt: a claimed record, and how it ends.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::stored::Storable;
use crate::error::Result;
use crate::lease::{Leases, OnLost, Tenure};
use crate::runtime::Errand;
use crate::store::ops::record::{Ending, Finish};
use crate::telemetry;
use crate::witness::{self, Seen, Witness};

/// Which run of an idempotent call this is. The idempotency layer also adds it to the request's
/// extensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attempt(u32);

impl Attempt {
    /// Counts from 1. Above that, an earlier attempt ended with no result, and may have done any
    /// part of the work: check before you repeat it.
    pub fn number(&self) -> u32 {
        self.0
    }
}

/// The attempt of the innermost idempotent call that the calling code runs in. A task that you
/// spawn is in none.
pub fn attempt() -> Option<Attempt> {
    witness::enclosing().map(|witness| Attempt(witness.attempt))
}

/// What the work's own result says.
#[derive(Debug)]
pub enum Outcome {
    /// It ran to its end.
    Done {
        /// What a retry gets, unless it cannot be stored.
        result: Option<Vec<u8>>,
        /// The result reports a failure, which may be a rendering of a lost lease inside.
        failed: bool,
    },
    /// The key may be used again.
    NothingDone,
}

/// A record that this caller has claimed. If it is dropped unfinished, the attempt has crashed.
pub struct Claimed {
    held: Arc<Held>,
    witness: Arc<Witness>,
    on_lost: OnLost,
    max_result_size: usize,
}

/// Keeps the lease until the attempt and every task that it detached have ended.
struct Held {
    leases: Arc<Leases>,
    tenure: Arc<Tenure>,
    /// How the attempt ends if nothing else ends it.
    fallback: Mutex<Option<Ending>>,
}

impl Held {
    fn end(&self, ending: Ending) -> Errand<Result<bool>> {
        let _bridges_lease_and_errand = self.leases.background.activity();
        self.fallback.lock().take();
        self.leases.end(&self.tenure);
        let claim = &self.tenure.claim;
        finish(
            &self.leases,
            Finish { id: claim.name.clone(), owner: claim.owner, ending },
            self.tenure.ttl,
        )
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Some(ending) = self.fallback.get_mut().take() {
            drop(self.end(ending));
        }
    }
}

pub(super) fn finish(leases: &Arc<Leases>, op: Finish, ttl: Duration) -> Errand<Result<bool>> {
    leases.background.errand(leases.clone().settle(ttl, 1, move |store| match op.ending {
        Ending::Done(_) => store.run_replicated(op.clone()),
        _ => store.run(op.clone()),
    }))
}

/// The first byte of a stored result.
pub(super) const WHOLE: u8 = b'=';
pub(super) const NOT_STORED: u8 = b'!';

impl Claimed {
    pub(super) fn new(
        leases: Arc<Leases>,
        tenure: Arc<Tenure>,
        attempt: u32,
        on_lost: OnLost,
        max_result_size: usize,
    ) -> Self {
        let held = Arc::new(Held { leases, tenure, fallback: Mutex::new(Some(Ending::Unstarted)) });
        let witness = Arc::new(Witness {
            attempt,
            seen: Mutex::new(None),
            has_waited: false.into(),
            _claim: held.clone(),
        });
        Self { held, witness, on_lost, max_result_size }
    }

    /// Which attempt this is.
    pub fn attempt(&self) -> Attempt {
        Attempt(self.witness.attempt)
    }

    /// Runs `work` under the claim.
    pub async fn protect<F: Future>(&self, work: F) -> Result<F::Output> {
        let tenure = &self.held.tenure;
        let mut work = pin!(work);
        let work = std::future::poll_fn(|cx| {
            *self.held.fallback.lock() = Some(Ending::Crashed);
            let polled = work.as_mut().poll(cx);
            if polled.is_pending() {
                self.witness.note_going_on();
            }
            polled
        });
        let work = pin!(witness::scope(Some(self.witness.clone()), work));
        let supervised = self.on_lost.supervise(work, || tenure.is_held(), tenure.over());
        supervised.await.inspect_err(witness::note)
    }

    /// Ends an attempt that has no result, and waits until a retry can see that.
    pub async fn crash(self) {
        self.end(Ending::Crashed).await;
    }

    /// Records the outcome, unless what was seen inside overrules it.
    pub async fn finish(self, outcome: Outcome) {
        let seen = *self.witness.seen.lock();
        let ending = match (seen, outcome) {
            (Some(Seen::Interruption), _)
            | (Some(Seen::Doubt), Outcome::NothingDone | Outcome::Done { failed: true, .. }) => {
                Ending::Crashed
            }
            (Some(Seen::Rejection), _) | (_, Outcome::NothingDone) => Ending::Freed,
            (_, Outcome::Done { result, .. }) => Ending::Done(self.envelope(result)),
        };
        self.end(ending).await;
    }

    fn envelope(&self, result: Option<Vec<u8>>) -> Arc<[u8]> {
        if let Some(result) = result.filter(|result| result.len() <= self.max_result_size) {
            return [&[WHOLE], &*result].concat().into();
        }
        let cause = "it is too large, too slow or not serialisable, so a retry gets an error";
        telemetry::result_not_stored(&self.held.tenure.claim.name, &cause);
        [NOT_STORED].into()
    }

    async fn end(self, ending: Ending) {
        let is_result = matches!(ending, Ending::Done(_));
        // A detached task is still at work, so the claim stays until that ends, as a crash.
        let lingers = !is_result && Arc::strong_count(&self.witness) > 1;
        if lingers || matches!(ending, Ending::Crashed) {
            witness::note_crash();
        }
        if lingers {
            return;
        }
        let id = &self.held.tenure.claim.name;
        match self.held.end(ending).await {
            Ok(false) if is_result => {
                telemetry::result_not_stored(id, &"another attempt took over")
            }
            Err(error) if is_result => telemetry::result_not_stored(id, &error),
            _ => {}
        }
    }

    pub(crate) async fn run<F: Future<Output: Storable>>(self, work: F) -> Result<F::Output> {
        let output = self.protect(work).await?;
        let outcome = output.outcome();
        self.finish(outcome).await;
        Ok(output)
    }
}

impl fmt::Debug for Claimed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Claimed").field(&self.attempt()).finish()
    }
}
