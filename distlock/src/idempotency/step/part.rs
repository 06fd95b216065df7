//! One run of a step, from its mark to its record.

use std::pin::Pin;
use std::sync::Arc;

use tracing::Instrument;

use super::journal::{self, Entered, Journal, Progress};
use crate::context::{self, Context};
use crate::error::{Error, ErrorKind, Result};
use crate::evidence::Evidence;
use crate::idempotency::claim::Claim;
use crate::idempotency::claimed::Claimed;
use crate::idempotency::ending::{self, Decision, Encoded, INTERRUPTED, Outcome};
use crate::idempotency::options::IdempotentOptions;
use crate::idempotency::stored;
use crate::runtime::MustFinish;
use crate::store::record::{BEGUN, NOTHING_DONE, SaveStep, Saved};
#[cfg(feature = "postgres")]
use crate::transaction::{Stores, Terms, Work};

/// The value that the store has for the step, if the caller is to get that and not the work's own.
type Instead = Option<Arc<[u8]>>;

/// If it is dropped before it has ended, it ends as an attempt would.
pub(super) struct Part {
    recorder: Recorder,
    options: IdempotentOptions,
    progress: Progress,
    evidence: Arc<Evidence>,
    /// The key's.
    outer: Option<Arc<Evidence>>,
    /// `None` once it has ended.
    entered: Option<Entered>,
    stage: Stage,
    #[cfg(feature = "postgres")]
    transaction: Option<(Arc<Work>, tokio::sync::OwnedMutexGuard<()>)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Untouched,
    /// The store may have that it has begun.
    Marked,
    Started,
}

/// Writes a step's values. It shares the claim, so the attempt does not end under a write.
#[derive(Clone)]
struct Recorder {
    journal: Arc<Journal>,
    name: Arc<str>,
    _claim: Option<Arc<Claim>>,
}

impl Part {
    pub(super) fn enter(
        journal: &Arc<Journal>,
        name: Arc<str>,
        options: IdempotentOptions,
    ) -> Result<Self> {
        Claimed::check(&journal.core, &options)?;
        let (entered, progress) = journal.enter(&name)?;
        let outer = context::evidence().inspect(|outer| outer.note_step());
        Ok(Self {
            recorder: Recorder { journal: journal.clone(), name, _claim: journal.claim() },
            options,
            progress,
            evidence: Evidence::of_step(outer.as_deref(), options.is_repeatable()),
            outer,
            entered: Some(entered),
            stage: Stage::Untouched,
            #[cfg(feature = "postgres")]
            transaction: None,
        })
    }

    /// Gives the step's result if it has one, and else makes it ready to run.
    pub(super) async fn begin(&mut self) -> Result<Instead> {
        let Recorder { journal, name, .. } = &self.recorder;
        match &self.progress {
            Progress::Ended(stored) => return Ok(Some(stored.clone())),
            Progress::Begun if !self.options.is_repeatable() => {
                return Err(journal::may_have_run(name));
            }
            _ if self.options.repeatable && !self.options.transactional => return Ok(None),
            _ => {}
        }
        #[cfg(feature = "postgres")]
        let turn = match self.options.transactional {
            true => Some(journal.turn.clone().lock_owned().await),
            false => None,
        };
        let mark = journal.mark(name, BEGUN);
        self.stage = Stage::Marked;
        journal.note(name, Progress::Begun);
        if let Some(mark) = &mark
            && let Some(stored) = self.recorder.save(mark.clone()).await?
        {
            self.stage = Stage::Untouched;
            return Ok(Some(stored));
        }
        #[cfg(feature = "postgres")]
        if let Some(turn) = turn {
            let terms = Terms {
                claim: journal.claim().map(|claim| claim.lease.clone()),
                stores: mark.map_or(Stores::Nothing, Stores::Step),
                ttl: self.options.ttl_of(&journal.core),
                isolation: None,
            };
            let locks_around = context::read(|context| context.lock.clone());
            self.transaction = Some((Work::new(journal.core.clone(), terms, locks_around)?, turn));
        }
        Ok(None)
    }

    pub(super) async fn protect<F: Future>(&mut self, work: Pin<Box<F>>) -> F::Output {
        self.stage = Stage::Started;
        self.context().around(self.evidence.watch(work)).await
    }

    fn context(&self) -> Context {
        #[cfg_attr(not(feature = "postgres"), expect(unused_mut))]
        let mut context = Context {
            evidence: Some(self.evidence.clone()),
            is_in_step: true,
            ..Context::current()
        };
        // Not the key's transaction: that could roll back under a step that is then replayed.
        #[cfg(feature = "postgres")]
        context.enter_transaction(self.transaction.as_ref().map(|(work, _)| work.clone()));
        context
    }

    pub(super) fn finish(
        &mut self,
        outcome: Outcome,
    ) -> impl Future<Output = Result<Instead>> + use<> {
        let (seen, is_success) = (*self.evidence.seen.lock(), outcome.is_success());
        let decision = match ending::decide(seen, outcome, &self.options) {
            // Each body that the work has left behind shares the evidence.
            Decision::Free if Arc::strong_count(&self.evidence) > 1 => {
                Decision::Fail(ending::PART_RUNNING)
            }
            decision => decision,
        };
        // A refused or lost lock can reach the work as a value. That is not recorded, so it is no result.
        let name = &self.recorder.name;
        let no_result = match &decision {
            Decision::Free if is_success => {
                Some(Error::unavailable(format!("the lock of the step {name:?} was refused")))
            }
            Decision::Fail(cause) if is_success => Some(Error::new(
                ErrorKind::Indeterminate,
                format!("the step {name:?} failed: {cause}"),
            )),
            _ => None,
        };
        if let Some(outer) = self.outer.as_ref().filter(|_| !is_success) {
            outer.note_nested_failure(seen);
        }
        let ended = self.end(decision);
        async move {
            let instead = ended.await?;
            no_result.map_or(Ok(instead), Err)
        }
    }

    fn end(&mut self, decision: Decision) -> MustFinish<Result<Instead>> {
        let recorder = self.recorder.clone();
        let (journal, name) = (&self.recorder.journal, &self.recorder.name);
        let background = &journal.core.background;
        // After a failure the name is free at once, for a retry in the same attempt.
        let entered = self.entered.take().filter(|_| matches!(decision, Decision::Store(_)));
        #[cfg(feature = "postgres")]
        if let Some((work, turn)) = self.transaction.take() {
            let ended = recorder.end_transaction(work, decision);
            return background.must_finish(keeping((entered, turn), ended).in_current_span());
        }
        let is_undone = matches!(decision, Decision::Free | Decision::GiveBack);
        let mut undo = None;
        if is_undone && !self.options.is_repeatable() {
            journal.note(name, Progress::NotBegun);
            undo = journal.mark(name, NOTHING_DONE);
        }
        let ended = async move {
            match (decision, undo) {
                (Decision::Store(result), _) => recorder.record(recorder.fit(result)).await,
                // If this fails, the next attempt is refused where it could have run.
                (_, Some(undo)) => {
                    _ = recorder.save_patiently(undo).await;
                    Ok(None)
                }
                _ => Ok(None),
            }
        };
        background.must_finish(keeping(entered, ended).in_current_span())
    }
}

async fn keeping<T>(_guards: impl Sized, work: impl Future<Output = T>) -> T {
    work.await
}

impl Drop for Part {
    fn drop(&mut self) {
        match self.stage {
            _ if self.entered.is_none() => {}
            Stage::Untouched => {}
            Stage::Marked => drop(self.end(Decision::GiveBack)),
            Stage::Started => drop(self.end(Decision::Fail(INTERRUPTED))),
        }
    }
}

impl Recorder {
    fn fit(&self, result: Encoded) -> Encoded {
        result.and_then(|result| self.journal.make_room(result.len()).map(|()| result))
    }

    /// A result that cannot be stored leaves a marker, so that the step does not run again.
    async fn record(&self, result: Encoded) -> Result<Instead> {
        let (is_marker, value) = (result.is_err(), stored::wrap(result));
        if let Some(op) = self.journal.result(&self.name, value.clone()) {
            let earlier = self.save_patiently(op).await.map_err(|error| match error.kind() {
                ErrorKind::Lost => error,
                _ => {
                    let fault = format!("the step {:?} has run, but was not recorded", self.name);
                    Error::new(ErrorKind::Indeterminate, fault).caused_by(error)
                }
            })?;
            if earlier.is_some() {
                return Ok(earlier);
            }
        }
        self.journal.note(&self.name, Progress::Ended(value.clone()));
        Ok(is_marker.then_some(value))
    }

    /// Gives the result that the step has already, if it has another.
    async fn save(&self, op: SaveStep) -> Result<Instead> {
        self.note(self.journal.core.store.records.save_step(op).await?)
    }

    async fn save_patiently(&self, op: SaveStep) -> Result<Instead> {
        self.note(self.journal.save_patiently(op).await?)
    }

    fn note(&self, saved: Saved) -> Result<Instead> {
        match saved {
            Saved::Written => Ok(None),
            Saved::Lost => Err(Error::lost()),
            Saved::Ended(stored) => {
                let stored = Arc::<[u8]>::from(stored);
                self.journal.note(&self.name, Progress::Ended(stored.clone()));
                Ok(Some(stored))
            }
        }
    }
}

#[cfg(feature = "postgres")]
impl Recorder {
    fn end_transaction(
        self,
        work: Arc<Work>,
        decision: Decision,
    ) -> impl Future<Output = Result<Instead>> {
        let has_writes = work.close();
        // A body that has outlived its caller may have made only half of its writes.
        let is_whole = Arc::strong_count(&work) == 1;
        async move {
            let rolled_back = |cause| format!("the step {:?} was rolled back: {cause}", self.name);
            let failure = match decision {
                Decision::Store(result) if !has_writes => {
                    work.roll_back().await;
                    return self.record(self.fit(result)).await;
                }
                Decision::Store(_) if !is_whole => {
                    Some(Error::unavailable(rolled_back(ending::PART_RUNNING.into_owned())))
                }
                Decision::Store(result) => match self.fit(result) {
                    Ok(result) => return self.commit(&work, stored::wrap(Ok(result))).await,
                    Err(cause) => Some(Error::invalid(rolled_back(cause))),
                },
                _ => None,
            };
            work.roll_back().await;
            self.bar_if_ended_by_work(&work).await;
            failure.map_or(Ok(None), Err)
        }
    }

    async fn commit(&self, work: &Work, value: Arc<[u8]>) -> Result<Instead> {
        match work.commit(value.clone()).await {
            Ok(has_standby) => {
                work.confirm(has_standby).await?;
                self.journal.note(&self.name, Progress::Ended(value));
                Ok(None)
            }
            Err(error) => {
                self.journal.give_room_back(value.len() - 1);
                self.bar_if_ended_by_work(work).await;
                Err(error)
            }
        }
    }

    /// Such work may have committed writes, which a second run would repeat.
    async fn bar_if_ended_by_work(&self, work: &Work) {
        if work.was_ended_by_work() {
            _ = self.record(Err("it ended its transaction by itself".into())).await;
        }
    }
}
