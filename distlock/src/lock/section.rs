//! Running work under a lock.

use std::fmt;
use std::pin::{Pin, pin};
use std::sync::Arc;

use tracing::Instrument;

use super::lease::Lease;
use super::reentry::Frame;
use crate::error::Result;
use crate::evidence;
use crate::lease::OnLost;
use crate::runtime::Runtime;

/// A lock that has been entered and not yet left. Dropping it leaves.
pub struct Section {
    frame: Arc<Frame>,
    on_lost: OnLost,
}

impl Section {
    pub(super) fn new(frame: Arc<Frame>, on_lost: OnLost) -> Self {
        Self { frame, on_lost }
    }

    /// The lease that the work runs under.
    pub fn lease(&self) -> &Lease {
        &self.frame.guard
    }

    pub(crate) fn runtime(&self) -> Runtime {
        self.lease().lines.core.runtime.clone()
    }

    /// Runs `work` under the lock, then releases it, unless a task that inherited it still runs.
    /// It is boxed so that no wrapper holds a second copy of it.
    pub async fn run<F: Future>(self, work: Pin<Box<F>>) -> Result<F::Output> {
        let output = {
            let lease = self.lease();
            let span = tracing::debug_span!("distlock.hold", ?lease);
            let work = pin!(self.frame.scope(work.instrument(span)));
            let supervised = self.on_lost.supervise(work, || lease.is_held(), lease.lost());
            supervised.await.inspect_err(evidence::note)?
        };
        if let Some(frame) = Arc::into_inner(self.frame) {
            // A failure is logged where it happens, and does not undo finished work.
            _ = frame.guard.owned.release(1).await;
        }
        Ok(output)
    }
}

impl fmt::Debug for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Section").field(self.lease()).finish()
    }
}
