//! Carries out what was decided about a key, and about its transaction.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::claim::Claim;
use super::ending::{Cause, Decision, Encoded, PART_RUNNING};
use super::options::IdempotentOptions;
use super::stored;
#[cfg(feature = "postgres")]
use crate::error::{Error, Result};
use crate::evidence::Evidence;
use crate::store::record::Ending;
use crate::telemetry;
#[cfg(feature = "postgres")]
use crate::transaction::Work;

pub(super) struct Conclusion {
    pub(super) options: IdempotentOptions,
    pub(super) evidence: Arc<Evidence>,
    /// `None` for a request that has a transaction and no key.
    pub(super) claim: Option<Arc<Claim>>,
}

impl Conclusion {
    pub(super) async fn carry_out(self, decision: Decision) {
        let Some(claim) = &self.claim else { return };
        // Each body that the work has left behind shares the claim.
        let has_part_running = Arc::strong_count(claim) > 1;
        let ending = match decision {
            Decision::Store(result) => Ending::Done(self.wrap(result)),
            Decision::StoreFailure(result, cause) => {
                self.report_failure(claim, cause);
                Ending::Failed(self.wrap(result))
            }
            // No retry may run beside that part. The claim ends with it, as a failure.
            Decision::Fail(cause) if has_part_running => return self.report_failure(claim, cause),
            Decision::Free if has_part_running => {
                return self.report_failure(claim, PART_RUNNING);
            }
            Decision::Fail(cause) => {
                self.report_failure(claim, cause);
                Ending::Crashed
            }
            Decision::Free => Ending::Freed,
            Decision::GiveBack => Ending::Unstarted,
        };
        let has_result = ending.result().is_some();
        match claim.end(ending).await {
            Ok(true) if has_result => self.evidence.seen.lock().has_stored_result = true,
            Ok(false) if has_result => {
                telemetry::keys::result_not_stored(&claim.id(), &"another attempt took over");
            }
            Err(error) if has_result => telemetry::keys::result_not_stored(&claim.id(), &error),
            _ => {}
        }
    }

    fn report_failure(&self, claim: &Claim, cause: Cause) {
        telemetry::keys::key_failed(&claim.id(), claim.attempt, &cause);
        claim.note_cause(cause);
        if !self.options.is_repeatable() {
            self.evidence.is_blocked.store(true, Ordering::SeqCst);
        }
    }

    /// The record's form of a result, which is a marker if it cannot be stored.
    fn wrap(&self, result: Encoded) -> Arc<[u8]> {
        let limit = self.options.max_result_size;
        let result = result.and_then(|result| match result.len() {
            size if size > limit => Err(format!("it is too large, at over {limit} bytes")),
            _ => Ok(result),
        });
        if let (Err(cause), Some(claim)) = (&result, &self.claim) {
            telemetry::keys::result_not_stored(&claim.id(), cause);
        }
        stored::wrap(result)
    }
}

#[cfg(feature = "postgres")]
impl Conclusion {
    /// The table of promise P2. `expects_commit` if the work has used its transaction, and succeeded.
    pub(super) async fn end_transaction(
        self,
        work: Arc<Work>,
        decision: Decision,
        expects_commit: bool,
    ) -> Result<()> {
        let cause = match decision {
            Decision::Store(result) if expects_commit => return self.commit(&work, result).await,
            Decision::Fail(ref cause) => cause.clone(),
            _ => "its result could not count".into(),
        };
        work.roll_back().await;
        self.carry_out(unless_ended_by_work(&work, decision)).await;
        if expects_commit {
            return Err(Error::unavailable(format!("the work's writes were rolled back: {cause}")));
        }
        Ok(())
    }

    async fn commit(self, work: &Work, result: Encoded) -> Result<()> {
        match work.commit(self.wrap(result)).await {
            Ok(has_standby) => {
                if let Some(claim) = &self.claim {
                    claim.end_by_commit();
                }
                work.confirm(has_standby).await
            }
            Err(error) => {
                let failure = Decision::Fail("the work's commit was not confirmed".into());
                self.carry_out(unless_ended_by_work(work, failure)).await;
                Err(error)
            }
        }
    }
}

/// Such work may have committed writes, which a second attempt would repeat. A marker in place of its
/// result keeps that out.
#[cfg(feature = "postgres")]
fn unless_ended_by_work(work: &Work, decision: Decision) -> Decision {
    if !work.was_ended_by_work() {
        return decision;
    }
    let cause = "the work ended its transaction by itself";
    Decision::StoreFailure(Err(cause.into()), cause.into())
}
