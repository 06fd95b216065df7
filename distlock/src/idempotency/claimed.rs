//! One attempt: a claimed record, and how it ends.

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::ending::{self, Decision, Encoded, Hint, Outcome};
use super::options::IdempotentOptions;
use super::stored::{self, Storable};
use crate::context::{Context, RunningWork};
use crate::error::Result;
use crate::evidence::{self, Evidence};
use crate::lease::{Core, LeaseState};
use crate::runtime::{MustFinish, Runtime};
use crate::store::Store;
use crate::store::record::{Ending, Finish};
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
    core: Arc<Core>,
    lease: Arc<LeaseState>,
    /// `None` once the attempt has ended.
    duty: Option<DutyToEnd>,
    evidence: Arc<Evidence>,
    options: IdempotentOptions,
}

/// Ends the attempt with `ending` when it is dropped.
struct DutyToEnd {
    core: Arc<Core>,
    lease: Arc<LeaseState>,
    ending: Option<Ending>,
    work: RunningWork,
}

impl DutyToEnd {
    fn end(&mut self, ending: Ending) -> MustFinish<Result<bool>> {
        let _until_the_call_blocks_it = self.core.background.block_shutdown();
        self.ending = None;
        let renewed = if let Ending::Done(_) = ending {
            self.lease.expect_end();
            Some(Renewed { core: self.core.clone(), lease: self.lease.clone() })
        } else {
            self.core.end(&self.lease);
            None
        };
        let claim = &self.lease.id;
        let op = Finish { id: claim.name.clone(), owner: claim.owner, ending };
        finish(&self.core, op, self.lease.ttl, renewed)
    }
}

/// Keeps a claim while its result is being written, or a retry would run the work again.
struct Renewed {
    core: Arc<Core>,
    lease: Arc<LeaseState>,
}

impl Drop for Renewed {
    fn drop(&mut self) {
        self.core.end(&self.lease);
    }
}

impl Drop for DutyToEnd {
    fn drop(&mut self) {
        if let Some(ending) = self.ending.take() {
            drop(self.end(ending));
        }
    }
}

/// `kept` lives until the last try.
pub(super) fn finish(
    core: &Arc<Core>,
    op: Finish,
    ttl: Duration,
    kept: impl Send + 'static,
) -> MustFinish<Result<bool>> {
    let send = move |store: &Store| {
        let _until_this_is_dropped = &kept;
        store.records.finish(op.clone())
    };
    core.background.must_finish(core.clone().report_end(ttl, 1, send))
}

impl Claimed {
    pub(super) fn new(
        core: Arc<Core>,
        lease: Arc<LeaseState>,
        attempt: u32,
        options: IdempotentOptions,
        began: Instant,
    ) -> Self {
        let (ending, work) = (Some(Ending::Unstarted), RunningWork::since(began));
        let duty = Some(DutyToEnd { core: core.clone(), lease: lease.clone(), ending, work });
        Self { core, lease, duty, evidence: Evidence::new(attempt), options }
    }

    pub(crate) fn runtime(&self) -> Runtime {
        self.core.runtime.clone()
    }

    /// Which attempt this is.
    pub fn attempt(&self) -> Attempt {
        Attempt(self.evidence.attempt)
    }

    /// Runs `work` under the claim. It is boxed so that no wrapper holds a second copy of it.
    pub async fn protect<F: Future>(&mut self, mut work: Pin<Box<F>>) -> Result<F::Output> {
        let Self { lease, duty, evidence, options, .. } = self;
        let running = duty.as_ref().map(|duty| duty.work.context()).unwrap_or_default();
        let context = Context { attempt: Some(evidence.clone()), ..running };
        let work = pin!(context.around(poll_fn(move |cx| {
            duty.iter_mut().for_each(|duty| duty.ending = Some(Ending::Crashed));
            let polled = work.as_mut().poll(cx);
            if polled.is_pending() {
                evidence.facts.lock().go_on();
            }
            polled
        })));
        let supervised = options.on_lost.supervise(work, || lease.is_held(), lease.over());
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
        let (warned, record) = (&self.core.warned, &self.lease.id.name);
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
        let (record, limit) = (&self.lease.id.name, self.options.max_result_size);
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
        // A task that is still running is part of the enclosing attempt too.
        if self.duty.is_some() && self.take_duty().is_none() {
            evidence::note_crash();
        }
    }
}

impl fmt::Debug for Claimed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Claimed").field(&self.attempt()).finish()
    }
}
