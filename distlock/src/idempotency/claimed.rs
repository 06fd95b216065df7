//! One attempt: work that runs under a claim.

use std::fmt;
use std::pin::{Pin, pin};
use std::sync::Arc;

use tracing::Instrument;

use super::claim::Claim;
use super::conclusion::Conclusion;
use super::ending::{self, Decision, INTERRUPTED, Outcome};
use super::options::IdempotentOptions;
use super::step::Journal;
use crate::context::{self, Context};
use crate::error::Result;
use crate::evidence::{Evidence, Seen};
use crate::lease::Core;
use crate::outlive::Outliving;
use crate::runtime::MustFinish;
use crate::store::record::StoredSteps;
#[cfg(feature = "postgres")]
use crate::transaction::{Stores, Terms, Work};

/// Which run of an idempotent call this is. The idempotency layer also adds it to the request's
/// extensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attempt {
    number: u32,
    is_last: bool,
}

impl Attempt {
    pub(super) fn of(evidence: &Evidence) -> Self {
        Self { number: evidence.attempt, is_last: evidence.seen.lock().is_last }
    }

    /// Counts from 1. Above that, an earlier attempt has failed, and may have done any part of the
    /// work: check before you repeat it.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// Whether `recover` will not try this workflow again if it fails, so that it is time to give up in good
    /// order, as by a refund. Once true it stays true. Outside a workflow it is false.
    pub fn is_last(&self) -> bool {
        self.is_last
    }
}

/// What a key's record says.
#[derive(Debug)]
pub enum Begun {
    /// The work is this caller's to run.
    Claimed(Claimed),
    /// It has run, with this result.
    Done(Vec<u8>),
}

/// An attempt's end on its way to the store. An error takes the place of a success whose transaction
/// did not commit.
pub type Recording = MustFinish<Result<()>>;

/// A record that this caller has claimed. If it is dropped once its work has started, the key fails.
pub struct Claimed {
    core: Arc<Core>,
    options: IdempotentOptions,
    evidence: Arc<Evidence>,
    /// Of the attempt around this one.
    outer: Option<Arc<Evidence>>,
    /// `None` for a request that has a transaction and no key.
    claim: Option<Arc<Claim>>,
    journal: Arc<Journal>,
    #[cfg(feature = "postgres")]
    transaction: Option<Arc<Work>>,
    has_ended: bool,
}

impl Claimed {
    /// Refuses a call that its options, or the transaction around it, rule out.
    #[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
    pub(super) fn check(core: &Core, options: &IdempotentOptions) -> Result<()> {
        options.check()?;
        #[cfg(feature = "postgres")]
        options.check_transaction(core, context::kept_locks())?;
        Ok(())
    }

    pub(super) fn new(
        core: Arc<Core>,
        options: IdempotentOptions,
        claim: Option<Claim>,
        steps: StoredSteps,
    ) -> Result<Self> {
        let (outer, claim) = (context::evidence(), claim.map(Arc::new));
        Ok(Self {
            #[cfg(feature = "postgres")]
            transaction: match options.transactional {
                true => {
                    let locks_around = context::read(|context| context.lock.clone());
                    let terms = Terms {
                        claim: claim.as_ref().map(|claim| claim.lease.clone()),
                        stores: claim.as_ref().map_or(Stores::Nothing, |claim| Stores::Result {
                            id: claim.lease.id.name.clone(),
                            fingerprint: claim.fingerprint.clone(),
                            attempt: claim.attempt,
                            retain: options.retain,
                        }),
                        ttl: options.ttl_of(&core),
                        isolation: options.isolation,
                    };
                    Some(Work::new(core.clone(), terms, locks_around)?)
                }
                false => None,
            },
            journal: Journal::new(core.clone(), options, claim.as_ref(), steps),
            core,
            options,
            evidence: Arc::new(Evidence {
                attempt: claim.as_ref().map_or(1, |claim| claim.attempt),
                is_repeatable: options.is_repeatable(),
                is_strict: options.strict,
                seen: Default::default(),
                is_blocked: outer.as_ref().map(|it| it.is_blocked.clone()).unwrap_or_default(),
            }),
            outer,
            claim,
            has_ended: false,
        })
    }

    /// Which attempt this is.
    pub fn attempt(&self) -> Attempt {
        Attempt::of(&self.evidence)
    }

    /// Whether its result commits with the work's writes.
    pub fn is_transactional(&self) -> bool {
        self.options.transactional
    }

    /// For the work and its recording.
    pub fn outliving(&self) -> Outliving {
        Outliving { runtime: self.core.runtime.clone(), ttl: self.options.ttl_of(&self.core) }
    }

    /// Runs what comes before the work, inside the attempt. It is no part of the work.
    pub(crate) async fn prepare<F: Future>(&self, step: Pin<Box<F>>) -> Result<F::Output> {
        let output = self.under_claim(step).await;
        *self.evidence.seen.lock() = Seen::default();
        output
    }

    /// Runs the work. It is boxed so that no wrapper holds a second copy of it.
    pub async fn protect<F: Future>(&self, work: Pin<Box<F>>) -> Result<F::Output> {
        self.under_claim(async {
            self.note_start();
            self.evidence.watch(work).await
        })
        .await
    }

    fn note_start(&self) {
        if let Some(claim) = &self.claim {
            claim.note_start();
        }
    }

    async fn under_claim<F: Future>(&self, work: F) -> Result<F::Output> {
        let work = pin!(self.context().around(work));
        let Some(claim) = &self.claim else { return Ok(work.await) };
        self.options.on_lost.supervise(work, || claim.lease.is_held(), claim.lease.over()).await
    }

    fn context(&self) -> Context {
        let mut context = Context {
            evidence: Some(self.evidence.clone()),
            steps: Some(self.journal.clone()),
            is_in_step: false,
            ..Context::current()
        };
        if let Some(claim) = &self.claim {
            context.watch(&claim.lease, self.options.on_lost);
            context.claims.push(claim.clone());
            context.running_since = claim.running_since();
        }
        #[cfg(feature = "postgres")]
        context.enter_transaction(self.transaction.clone());
        context
    }

    /// Ends an attempt whose work has not started, and waits until a retry can see that.
    /// It fails the key if a workflow has tried to count it.
    pub(crate) async fn give_back(mut self) {
        let decision = match self.claim.as_ref().is_some_and(|claim| claim.has_started()) {
            true => Decision::Fail("the attempt could not be recorded".into()),
            false => Decision::GiveBack,
        };
        _ = self.end(decision, false).await;
    }

    /// Records the outcome, unless what was seen inside overrules it.
    pub fn finish(mut self, outcome: Outcome) -> Recording {
        let (seen, is_success) = (*self.evidence.seen.lock(), outcome.is_success());
        self.end(ending::decide(seen, outcome, &self.options), is_success)
    }

    fn end(&mut self, decision: Decision, is_success: bool) -> Recording {
        self.has_ended = true;
        if let Some(outer) = &self.outer
            && !is_success
        {
            outer.note_nested_failure(*self.evidence.seen.lock());
        }
        let conclusion = Conclusion {
            options: self.options,
            evidence: self.evidence.clone(),
            claim: self.claim.take(),
        };
        let background = &self.core.background;
        #[cfg(feature = "postgres")]
        if let Some(work) = self.transaction.take() {
            let has_writes = work.close();
            // A body that has outlived its caller may have made only half of its writes.
            let is_whole = !(has_writes && is_success) || Arc::strong_count(&work) == 1;
            let decision = if is_whole { decision } else { Decision::Fail(ending::PART_RUNNING) };
            let ended = conclusion.end_transaction(work, decision, is_success && has_writes);
            return background.must_finish(ended.in_current_span());
        }
        let ended = async move {
            conclusion.carry_out(decision).await;
            Ok(())
        };
        background.must_finish(ended.in_current_span())
    }
}

#[cfg(feature = "queue")]
impl Claimed {
    pub(crate) fn id(&self) -> Option<super::RecordId> {
        self.claim.as_ref().map(|claim| claim.id())
    }

    /// Whether it has lost its claim to a freeze or an outage.
    pub(crate) fn was_cut_short(&self) -> bool {
        self.claim.as_ref().is_some_and(|claim| claim.lease.was_cut_short())
    }

    pub(crate) fn journal(&self) -> &Journal {
        &self.journal
    }

    /// From here on the key is never freed, however the attempt ends. Gives what the attempt will see.
    pub(crate) fn start_workflow(&self, is_last: bool) -> Arc<Evidence> {
        self.note_start();
        *self.evidence.seen.lock() = Seen { has_step: true, is_last, ..Seen::default() };
        self.evidence.clone()
    }
}

impl Drop for Claimed {
    fn drop(&mut self) {
        if self.has_ended {
            return;
        }
        let decision = match &self.claim {
            Some(claim) if !claim.has_started() => Decision::GiveBack,
            Some(claim) if !claim.lease.is_held() => Decision::Fail(INTERRUPTED),
            _ if std::thread::panicking() => Decision::Fail("the work panicked".into()),
            _ => Decision::Fail("the work was cancelled".into()),
        };
        drop(self.end(decision, false));
    }
}

impl fmt::Debug for Claimed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Claimed").field(&self.attempt()).finish()
    }
}
