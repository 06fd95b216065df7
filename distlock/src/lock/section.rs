//! Running work under a lock.

use std::fmt;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::Instrument;

use super::lease::Lease;
use super::options::LockOptions;
use super::owned::Releases;
use super::reentry::Frame;
use crate::context::{self, Context};
use crate::error::{Error, Result};
use crate::lease::OnLost;
use crate::outlive::Outliving;

/// The lease of the innermost lock that the calling code runs under: that of
/// [`Lock::run`](crate::Lock::run), an attribute or a layer. A task that you spawn is under none.
pub fn current() -> Option<Lease> {
    context::read(|context| context.lock.as_ref().map(|frame| frame.lease.clone()))
}

/// A lock that has been entered and not yet left. Dropping it leaves.
pub struct Section {
    frame: Arc<Frame>,
    on_lost: OnLost,
    settle: Duration,
    guards_handler: bool,
    /// When an attribute or a layer asked. If that was before a shutdown, its work may make calls for 5 s more.
    pub(crate) asked_at: Option<Instant>,
}

impl Section {
    pub(super) fn new(frame: Arc<Frame>, options: &LockOptions) -> Self {
        let LockOptions { on_lost, settle, role, .. } = *options;
        Self { frame, on_lost, settle, guards_handler: role.guards_handler, asked_at: None }
    }

    /// The lease that the work runs under.
    pub fn lease(&self) -> &Lease {
        &self.frame.lease
    }

    /// For the work under this lock.
    pub fn outliving(&self) -> Outliving {
        let Lease { lines, holds, .. } = self.lease();
        Outliving { runtime: lines.core.runtime.clone(), ttl: holds[0].lease.ttl }
    }

    /// Runs `work` under the lock, then releases it, unless a task that inherited it still runs.
    /// It is boxed so that no wrapper holds a second copy of it.
    pub async fn run<F: Future>(self, work: Pin<Box<F>>) -> Result<F::Output> {
        let (output, releases) = self.run_and_leave(work).await?;
        releases.ended().await;
        Ok(output)
    }

    /// As [`Self::run`], and `work` finishes even if the caller is dropped.
    pub async fn run_to_end<F>(self, work: Pin<Box<F>>) -> Result<F::Output>
    where
        F: Future + Send + 'static,
    {
        let (output, releases) = self.outliving().finish(self.run_and_leave(work)).await?;
        releases.ended().await;
        Ok(output)
    }

    /// It keeps the output across no `.await`, so it is `Send` even if that is not.
    pub(crate) async fn run_and_leave<F: Future>(
        self,
        work: Pin<Box<F>>,
    ) -> Result<(F::Output, Releases)> {
        let output = {
            let lease = self.lease();
            let mut halfway = Halfway { lease, settle: self.settle };
            let span = tracing::debug_span!("distlock.hold", ?lease);
            let work = pin!(self.context().around(work.instrument(span)));
            let supervised = self.on_lost.supervise(work, || lease.is_held(), lease.lost());
            let output = supervised.await.map_err(|lost| self.note_loss(lost))?;
            halfway.settle = Duration::ZERO;
            output
        };
        Ok((output, self.frame.leave()))
    }

    fn context(&self) -> Context {
        let mut context = Context { lock: Some(self.frame.clone()), ..Context::current() };
        context.locked_since = context.locked_since.or(self.asked_at.map(|asked_at| {
            // A lock that running work takes during a shutdown has that work's age.
            context::standing().began().unwrap_or(asked_at)
        }));
        for hold in self.lease().holds.iter() {
            context.watch(&hold.lease, self.on_lost);
        }
        context
    }

    fn note_loss(&self, lost: Error) -> Error {
        if let Some(evidence) = context::evidence() {
            evidence.seen.lock().was_interrupted |= self.guards_handler;
        }
        context::noted(lost)
    }
}

/// Work that is dropped halfway may have a write on its way, which the next holder must not overtake
/// (promise L15).
struct Halfway<'a> {
    lease: &'a Lease,
    settle: Duration,
}

impl Drop for Halfway<'_> {
    fn drop(&mut self) {
        if !self.settle.is_zero() {
            for hold in self.lease.holds.iter() {
                hold.lease.linger_for(self.settle.min(hold.lease.ttl));
            }
        }
    }
}

impl fmt::Debug for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Section").field(self.lease()).finish()
    }
}
