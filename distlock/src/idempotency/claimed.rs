//! One attempt: a claimed record, and how it ends.

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::ending::{self, Decision, Encoded, Hint, Outcome};
use super::options::IdempotentOptions;
use super::stored::{self, Storable};
#[cfg(feature = "postgres")]
use super::transaction::Work;
use crate::context::{Context, RunningWork};
use crate::error::Result;
#[cfg(feature = "postgres")]
use crate::error::{Error, ErrorKind};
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
    /// `None` for a request that has a transaction and no key.
    lease: Option<Arc<LeaseState>>,
    /// `None` once the attempt has ended.
    duty: Option<DutyToEnd>,
    #[cfg(feature = "postgres")]
    transaction: Option<Arc<Work>>,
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
        lease: Option<Arc<LeaseState>>,
        attempt: u32,
        options: IdempotentOptions,
        began: Instant,
    ) -> Self {
        let duty = lease.clone().map(|lease| {
            let (ending, work) = (Some(Ending::Unstarted), RunningWork::since(began));
            DutyToEnd { core: core.clone(), lease, ending, work }
        });
        Self {
            core,
            lease,
            duty,
            #[cfg(feature = "postgres")]
            transaction: None,
            evidence: Evidence::new(attempt),
            options,
        }
    }

    fn record(&self) -> &str {
        self.lease.as_ref().map_or("", |lease| &lease.id.name)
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
        #[cfg(feature = "postgres")]
        let kept = self.transaction.as_ref().map(|work| work.kept.clone() as _);
        #[cfg(not(feature = "postgres"))]
        let kept = None;
        let Self { lease, duty, evidence, options, .. } = self;
        let running = duty.as_ref().map(|duty| duty.work.context()).unwrap_or_default();
        let context = Context { attempt: Some(evidence.clone()), kept, ..running };
        let work = pin!(context.around(poll_fn(move |cx| {
            duty.iter_mut().for_each(|duty| duty.ending = Some(Ending::Crashed));
            let polled = work.as_mut().poll(cx);
            if polled.is_pending() {
                evidence.facts.lock().go_on();
            }
            polled
        })));
        let Some(lease) = lease else { return Ok(work.await) };
        let supervised = options.on_lost.supervise(work, || lease.is_held(), lease.over());
        supervised.await.inspect_err(evidence::note)
    }

    /// Ends an attempt that has no result, and waits until a retry can see that.
    pub async fn crash(self) {
        evidence::note_crash();
        self.end_unless_detached(Ending::Crashed).await;
    }

    /// Records the outcome, unless what was seen inside overrules it. An error takes the place of a
    /// success whose transaction did not commit.
    #[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
    pub async fn finish(self, outcome: Outcome, is_success: bool) -> Result<()> {
        let facts = *self.evidence.facts.lock();
        let decision = ending::decide(facts, outcome, self.options.strict);
        let (warned, record) = (&self.core.warned, self.record());
        match ending::hint(facts, &decision) {
            // Its writes are rolled back, and nothing else is covered.
            Some(Hint::UseStrict) if self.options.transactional => {}
            Some(Hint::UseStrict) => warned.key_freed_halfway(record),
            Some(Hint::UseFreesKey) => warned.key_kept_after_refusal(record),
            None => {}
        }
        #[cfg(feature = "postgres")]
        if let Some(work) = self.transaction.clone() {
            let background = self.core.background.clone();
            let ended = background.must_finish(self.end_transaction(work, decision, is_success));
            return ended.await.inspect_err(evidence::note);
        }
        self.carry_out(decision).await;
        Ok(())
    }

    async fn carry_out(self, decision: Decision) {
        match decision {
            Decision::Store(result) => self.store(result).await,
            Decision::Free => self.end_unless_detached(Ending::Freed).await,
            Decision::Keep => self.end_unless_detached(Ending::Crashed).await,
            Decision::Crash => self.crash().await,
        }
    }

    /// The record's form of a result, which is a marker if it cannot be stored.
    fn wrap(&self, result: Encoded) -> Arc<[u8]> {
        let limit = self.options.max_result_size;
        let result = result.and_then(|result| match result.len() {
            size if size > limit => Err(format!("it is too large, at over {limit} bytes")),
            _ => Ok(result),
        });
        if let (Err(cause), Some(_)) = (&result, &self.lease) {
            telemetry::result_not_stored(self.record(), cause);
        }
        stored::wrap(result)
    }

    async fn store(mut self, result: Encoded) {
        let Some(mut duty) = self.duty.take() else { return };
        let record = self.record();
        match duty.end(Ending::Done(self.wrap(result))).await {
            Ok(true) => {}
            Ok(false) => telemetry::result_not_stored(record, &"another attempt took over"),
            Err(error) => telemetry::result_not_stored(record, &error),
        }
    }

    /// While a task that the work detached still runs, the claim stays, and then ends as a crash.
    async fn end_unless_detached(mut self, ending: Ending) {
        match self.take_duty() {
            Some(mut duty) => _ = duty.end(ending).await,
            None if self.lease.is_none() => {}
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
        let is_success = matches!(outcome, Outcome::Value(_));
        self.finish(outcome, is_success).await.map(|()| output)
    }
}

#[cfg(feature = "postgres")]
impl Claimed {
    /// An attempt with a transaction and no record.
    pub(crate) fn without_key(core: Arc<Core>, options: IdempotentOptions) -> Result<Self> {
        options.check()?;
        super::transaction::check(&core, &options)?;
        let began = core.runtime.now();
        Self::new(core, None, 1, options, began).with_transaction(String::new())
    }

    pub(super) fn with_transaction(mut self, fingerprint: String) -> Result<Self> {
        let work = Work::new(self.core.clone(), self.lease.clone(), fingerprint, self.options)?;
        _ = self.evidence.transaction.set(work.clone());
        self.transaction = Some(work);
        Ok(self)
    }

    /// The table of promise P2.
    async fn end_transaction(
        mut self,
        work: Arc<Work>,
        decision: Decision,
        is_success: bool,
    ) -> Result<()> {
        let has_begun = work.close();
        let result = match decision {
            Decision::Store(result) if is_success && has_begun => self.wrap(result),
            decision => {
                let kind = if decision == Decision::Crash {
                    ErrorKind::Lost
                } else {
                    ErrorKind::Unavailable
                };
                work.roll_back().await;
                self.carry_out(decision).await;
                let cause =
                    "the work's writes were rolled back, because its result could not count";
                return if is_success && has_begun { Err(Error::new(kind, cause)) } else { Ok(()) };
            }
        };
        let has_standby = match work.commit(self.evidence.attempt, result).await {
            Ok(has_standby) => has_standby,
            Err(error) => {
                self.crash().await;
                return Err(error);
            }
        };
        if let Some(mut duty) = self.duty.take() {
            duty.ending = None;
            self.core.end(&duty.lease);
        }
        let sent_to = std::mem::take(&mut *self.evidence.sent_to.lock());
        work.confirm(has_standby, sent_to).await
    }
}

impl Drop for Claimed {
    fn drop(&mut self) {
        #[cfg(feature = "postgres")]
        self.transaction.take().into_iter().for_each(Work::abandon);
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
