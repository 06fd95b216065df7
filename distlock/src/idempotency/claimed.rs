//! One attempt: a claimed record, and how it ends.

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::ending::{self, Decision, Encoded, Hint, Outcome};
use super::options::IdempotentOptions;
use super::stored::{self, Storable};
use crate::context::Context;
use crate::error::Result;
use crate::evidence::{self, Evidence};
use crate::lease::{Leases, Tenure};
use crate::runtime::Errand;
use crate::store::ops::record::{Ending, Finish};
use crate::telemetry;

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
    Evidence::enclosing().map(|evidence| Attempt(evidence.attempt))
}

/// A record that this caller has claimed. If it is dropped unfinished, the attempt has crashed.
pub struct Claimed {
    leases: Arc<Leases>,
    tenure: Arc<Tenure>,
    /// `None` once the attempt has ended.
    duty: Option<DutyToEnd>,
    evidence: Arc<Evidence>,
    options: IdempotentOptions,
    /// See [`Context::began`].
    began: Instant,
}

/// Ends the attempt with `ending` when it is dropped.
struct DutyToEnd {
    leases: Arc<Leases>,
    tenure: Arc<Tenure>,
    ending: Option<Ending>,
}

impl DutyToEnd {
    fn end(&mut self, ending: Ending) -> Errand<Result<bool>> {
        let _bridges_lease_and_errand = self.leases.background.activity();
        self.ending = None;
        self.leases.end(&self.tenure);
        let claim = &self.tenure.claim;
        let op = Finish { id: claim.name.clone(), owner: claim.owner, ending };
        finish(&self.leases, op, self.tenure.ttl)
    }
}

impl Drop for DutyToEnd {
    fn drop(&mut self) {
        if let Some(ending) = self.ending.take() {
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

impl Claimed {
    pub(super) fn new(
        leases: Arc<Leases>,
        tenure: Arc<Tenure>,
        attempt: u32,
        options: IdempotentOptions,
        began: Instant,
    ) -> Self {
        let ending = Some(Ending::Unstarted);
        let duty = Some(DutyToEnd { leases: leases.clone(), tenure: tenure.clone(), ending });
        Self { leases, tenure, duty, evidence: Evidence::new(attempt), options, began }
    }

    /// Which attempt this is.
    pub fn attempt(&self) -> Attempt {
        Attempt(self.evidence.attempt)
    }

    /// Runs `work` under the claim. It is boxed so that no wrapper holds a second copy of it.
    pub async fn protect<F: Future>(&mut self, mut work: Pin<Box<F>>) -> Result<F::Output> {
        let Self { tenure, duty, evidence, options, began, .. } = self;
        let context =
            Context { attempt: Some(evidence.clone()), began: Some(*began), ..Context::default() };
        let work = pin!(context.around(poll_fn(move |cx| {
            duty.iter_mut().for_each(|duty| duty.ending = Some(Ending::Crashed));
            let polled = work.as_mut().poll(cx);
            if polled.is_pending() {
                evidence.facts.lock().go_on();
            }
            polled
        })));
        let supervised = options.on_lost.supervise(work, || tenure.is_held(), tenure.over());
        supervised.await.inspect_err(evidence::note)
    }

    /// Ends an attempt that has no result, and waits until a retry can see that.
    pub async fn crash(self) {
        evidence::note_crash();
        self.end_unless_detached(Ending::Crashed).await;
    }

    /// Records the outcome, unless what was seen inside overrules it.
    pub async fn finish(self, outcome: Outcome) {
        let facts = *self.evidence.facts.lock();
        let decision = ending::decide(facts, outcome, self.options.strict);
        let (warned, record) = (&self.leases.warned, &self.tenure.claim.name);
        match ending::hint(facts, &decision) {
            Some(Hint::UseStrict) => warned.key_freed_halfway(record),
            Some(Hint::UseFreesKey) => warned.key_kept_after_refusal(record),
            None => {}
        }
        match decision {
            Decision::Store(result) => self.store(result).await,
            Decision::Free => self.end_unless_detached(Ending::Freed).await,
            Decision::Keep => self.end_unless_detached(Ending::Crashed).await,
            Decision::Crash => self.crash().await,
        }
    }

    async fn store(mut self, result: Encoded) {
        let Some(mut duty) = self.duty.take() else { return };
        let (record, limit) = (&self.tenure.claim.name, self.options.max_result_size);
        let result = result.and_then(|result| match result.len() {
            size if size > limit => Err(format!("it is too large, at over {limit} bytes")),
            _ => Ok(result),
        });
        if let Err(cause) = &result {
            telemetry::result_not_stored(record, cause);
        }
        match duty.end(Ending::Done(stored::wrap(result))).await {
            Ok(true) => {}
            Ok(false) => telemetry::result_not_stored(record, &"another attempt took over"),
            Err(error) => telemetry::result_not_stored(record, &error),
        }
    }

    /// While a task that the work detached still runs, the claim stays, and then ends as a crash.
    async fn end_unless_detached(mut self, ending: Ending) {
        match self.take_duty() {
            Some(mut duty) => _ = duty.end(ending).await,
            None => evidence::note_crash(),
        }
    }

    fn take_duty(&mut self) -> Option<DutyToEnd> {
        self.evidence.keep_for_detached(self.duty.take()?)
    }

    pub(crate) async fn run<F>(mut self, work: Pin<Box<F>>) -> Result<F::Output>
    where
        F: Future<Output: Storable>,
    {
        let output = self.protect(work).await?;
        let outcome = output.outcome();
        self.finish(outcome).await;
        Ok(output)
    }
}

impl Drop for Claimed {
    fn drop(&mut self) {
        self.take_duty();
    }
}

impl fmt::Debug for Claimed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Claimed").field(&self.attempt()).finish()
    }
}
