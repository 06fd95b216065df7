//! The start of each call: it finds the key's result, claims the record, or waits for the attempt that
//! has it.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::claim::{self, Claim};
use super::claimed::{Begun, Claimed};
use super::id::RecordId;
use super::options::IdempotentOptions;
use super::stored;
use crate::error::{Error, ErrorKind, Result};
use crate::lease::{Core, Validity};
use crate::store::record::{Begin, Ending, Finish, Found, StoredSteps};
use crate::store::{LeaseId, Subject};
use crate::{context, telemetry};

/// How often a waiter looks for a result whose announcement it may have missed.
const FALLBACK: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct LookUp {
    pub(super) core: Arc<Core>,
    pub(super) id: Arc<str>,
    pub(super) fingerprint: String,
    pub(super) about: Arc<[u8]>,
    pub(super) options: IdempotentOptions,
}

enum Answer {
    Claimed(Claim, StoredSteps),
    Done(Vec<u8>),
    Running { lease_left: Duration },
}

pub(super) fn in_progress() -> Error {
    Error::new(ErrorKind::InProgress, "a call with this idempotency key is still running")
}

impl LookUp {
    pub(super) async fn claim_or_wait(self) -> Result<Begun> {
        let Core { store, runtime, background, .. } = &*self.core;
        let deadline = runtime.after(self.options.wait);
        let standing = context::standing();
        let began = standing.began().unwrap_or_else(|| runtime.now());
        let mut shutdown = pin!(background.ends_waiting(standing));
        let mut endings = None;
        loop {
            let admitted = background.admit(standing)?;
            let answer = background.must_finish(self.clone().ask(began));
            drop(admitted);
            let lease_left = match answer.await? {
                Answer::Claimed(claim, steps) => return self.take_over(claim, steps),
                Answer::Done(result) => return Ok(Begun::Done(result)),
                Answer::Running { lease_left } => lease_left,
            };
            let wait_left = runtime.until(deadline);
            if wait_left.is_zero() {
                return Err(background.after_wait(in_progress().retry_in(self.pause(lease_left))));
            }
            let endings = endings.get_or_insert_with(|| store.records.watch(&self.id));
            tokio::select! {
                biased;
                error = &mut shutdown => return Err(error),
                _ = runtime.timeout(wait_left.min(lease_left).min(FALLBACK), endings.hint()) => {}
            }
        }
    }

    fn take_over(&self, claim: Claim, steps: StoredSteps) -> Result<Begun> {
        // Recovery, which creates no record, reports its own attempts.
        if claim.attempt > 1 && self.options.creates {
            telemetry::keys::key_taken_over(&claim.id(), claim.attempt);
        }
        Claimed::new(self.core.clone(), self.options, Some(claim), steps).map(Begun::Claimed)
    }

    /// When a duplicate should come back. A living claim is renewed after a third of its TTL, so one
    /// that has half or less left is most likely dead, and nothing changes until it ends.
    fn pause(&self, lease_left: Duration) -> Duration {
        let is_dead = lease_left <= self.options.ttl_of(&self.core) / 2;
        if is_dead { lease_left } else { lease_left / 3 }
    }

    async fn ask(self, began: Instant) -> Result<Answer> {
        let Self { core, id, fingerprint, about, options } = self;
        let (owner, ttl, asked_at) = (core.new_owner(), options.ttl_of(&core), core.runtime.now());
        let validity = |queued| Validity { sent: asked_at + queued, lasts: ttl };
        let begin = Begin {
            id: id.clone(),
            owner,
            fingerprint: fingerprint.clone(),
            ttl,
            retain: options.retain,
            creates: options.creates,
            at_most_once: !options.is_repeatable(),
            waits: !options.wait.is_zero(),
            about,
        };
        let found = core.store.records.begin(begin).await.and_then(|found| {
            if let Found::Claimed { queued, .. } = found {
                validity(queued).check(core.runtime.now())?;
            }
            Ok(found)
        });
        if found.as_ref().is_err_and(Error::is_unanswered) {
            let undo = Finish {
                id: id.clone(),
                owner,
                ending: Ending::Unstarted,
                cause: "".into(),
                retain: options.retain,
            };
            drop(core.background.must_finish(claim::finish(core.clone(), undo, ttl, None)));
        }
        match found? {
            Found::Claimed { attempt, queued, steps } => {
                let id = LeaseId { subject: Subject::Record, name: id, owner, token: 0 };
                let lease = core.keep(id, validity(queued), options.max_hold);
                let claim =
                    Claim::new(core, lease, attempt, fingerprint.into(), options.retain, began);
                Ok(Answer::Claimed(claim, steps))
            }
            Found::Running(lease_left) => Ok(Answer::Running { lease_left }),
            Found::Done(stored) => {
                stored::unwrap(&stored, "the call with this idempotency key").map(Answer::Done)
            }
            Found::Blocked(owner) => {
                // This is also where the key of a dead process is logged.
                telemetry::keys::retry_refused(&RecordId::of_unfinished(&id, owner));
                let fault = "an earlier call with this idempotency key has failed, and may have taken effect";
                Err(Error::new(ErrorKind::Indeterminate, fault))
            }
            Found::Mismatch => Err(Error::new(
                ErrorKind::Mismatch,
                "this idempotency key was already used with another payload",
            )),
        }
    }
}
