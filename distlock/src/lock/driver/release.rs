//! Gives up holds, and tells the store of leases and requests that are over.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Driver, Granted, RequestIo, Sequel};
use crate::error::{Error, Result};
use crate::lock::batch::BatchId;
use crate::lock::hold::Hold;
use crate::lock::line::Event;
use crate::lock::request::Traces;
use crate::runtime::MustFinish;
use crate::store::{Contention, LeaseId, REFRESH, Release, Released};
use crate::telemetry;

/// How a holder gives up its hold.
#[derive(Clone, Copy)]
pub(in crate::lock) enum Exit {
    /// Its work ran to the end. The release is sent this many times before the caller gives up.
    Finished { tries: u32 },
    /// It was dropped, and commands of its own may still be on their way. The next holder then
    /// gets a new grant from the store rather than this one.
    Dropped,
}

/// A release: over already, or on its way. Dropping it does not stop it.
pub(in crate::lock) enum Leaving {
    Done(Result<()>),
    Sent(MustFinish<Result<()>>),
}

impl Leaving {
    pub(in crate::lock) async fn outcome(self) -> Result<()> {
        match self {
            Self::Done(outcome) => outcome,
            Self::Sent(release) => release.await,
        }
    }
}

impl Driver {
    /// Gives up a hold. The outcome is `Lost` if the lease had ended before.
    pub(in crate::lock) fn leave(self: &Arc<Self>, hold: &Hold, exit: Exit) -> Leaving {
        let Some(writes_are_answered) = hold.leave() else { return Leaving::Done(Ok(())) };
        let (hand_on, tries) = match exit {
            Exit::Finished { tries } => {
                (writes_are_answered && hold.lease.linger_left().is_zero(), tries)
            }
            Exit::Dropped => (false, 1),
        };
        let (is_held, other_processes_wait, sequel) = {
            let state = &mut *self.state.lock();
            let is_held = hold.lease.is_held();
            let contention = state.position(hold.batch).map(|at| state.leases[at].contention);
            let left = Event::Left { batch: hold.batch, hand_on: hand_on && is_held };
            (is_held, contention == Some(Contention::Ongoing), self.step(state, left))
        };
        match sequel {
            Sequel::Release(ended) => {
                return Leaving::Sent(self.end_lease(ended, tries, other_processes_wait));
            }
            Sequel::EndSliceAt(batch, end) => {
                self.core.runtime.finish_before_exit(self.clone().end_slice_at(batch, end));
            }
            Sequel::Nothing => {}
        }
        if other_processes_wait {
            self.note_exit();
        }
        Leaving::Done(lost_unless(is_held))
    }

    /// A task that holds the lock when the slice ends releases it when it leaves.
    async fn end_slice_at(self: Arc<Self>, batch: BatchId, end: Instant) {
        self.core.runtime.sleep(self.core.runtime.until(end)).await;
        let sequel = self.step(&mut self.state.lock(), Event::SliceEnded(batch));
        if let Sequel::Release(ended) = sequel {
            _ = self.end_lease(ended, 1, false).await;
        }
    }

    fn note_exit(&self) {
        self.listed_in.note_exit(&self.name, self.core.runtime.now());
    }

    /// Releases a batch's lease. With `notes_exit` it records the caller's task and when the store answered.
    /// If that task asks again at once, it counts as back, and can earn a slice.
    pub(super) fn end_lease(
        self: &Arc<Self>,
        Granted { lease, contention, .. }: Granted,
        tries: u32,
        notes_exit: bool,
    ) -> MustFinish<Result<()>> {
        // A shutdown must not slip in between the lease's end and the call's start.
        let _until_the_call_blocks_it = self.core.background.block_shutdown();
        let was_held = self.core.end(&lease);
        let (LeaseId { owner, token, .. }, ttl, linger) =
            (&lease.id, lease.ttl, lease.linger_left());
        let (driver, owner, token) = (self.clone(), *owner, *token);
        let release = Release {
            uncontended_ttl: (contention == Contention::None).then_some(ttl),
            ..Release::new(self.name.clone(), owner, Released::Lease { token, linger })
        };
        self.core.background.must_finish(async move {
            let released = driver.release(release, ttl, tries).await;
            if matches!(released, Ok(true)) && !linger.is_zero() && linger < REFRESH {
                driver.call_next_after(linger, owner, token);
            }
            driver.send(Event::Released);
            if notes_exit {
                driver.note_exit();
            }
            let released =
                released.inspect_err(|error| telemetry::release_failed(&driver.name, error));
            lost_unless(was_held).and(released).and_then(lost_unless)
        })
    }

    /// The store announces no expiry, so a waiter would find the end of a short linger only when it
    /// next refreshes its place. A second release has the store call it.
    fn call_next_after(&self, linger: Duration, owner: u64, token: u64) {
        let (store, runtime) = (self.core.store.clone(), self.core.runtime.clone());
        let what = Released::Lease { token, linger: Duration::ZERO };
        let release = Release::new(self.name.clone(), owner, what);
        self.core.background.spawn_for_life(async move {
            // The store rounds to milliseconds, and its clock may be slower.
            runtime.sleep(linger + Duration::from_millis(2)).await;
            _ = store.locks.release(release).await;
        });
    }

    pub(super) fn release(
        &self,
        release: Release,
        ttl: Duration,
        tries: u32,
    ) -> impl Future<Output = Result<bool>> + use<> {
        self.core.clone().report_end(ttl, tries, move |store| store.locks.release(release.clone()))
    }

    pub(super) async fn withdraw(self: Arc<Self>, mut request: RequestIo, mut traces: Traces) {
        request.releases = None;
        // Awaited first, or the release could overtake the request.
        if let Some(reply) = request.reply.take() {
            traces.note(&reply.await);
        }
        if traces.may_exist {
            let release = Release::new(self.name.clone(), request.owner, Released::Request);
            _ = self.release(release, request.ttl, 1).await;
        }
        self.send(Event::Released);
    }
}

fn lost_unless(is_held: bool) -> Result<()> {
    if is_held { Ok(()) } else { Err(Error::lost()) }
}
