//! The holds that a caller must give up, and their releases.

use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::driver::{Driver, Exit, Leaving};
use super::hold::Hold;
use crate::error::Result;
use crate::runtime::Runtime;
use crate::telemetry::{self, Label};

/// Holds that are left when this is dropped, from the moment that each is won.
#[derive(Default)]
pub(super) struct Owned {
    pub(super) holds: SmallVec<[(Arc<Driver>, Arc<Hold>); 1]>,
    /// Set once the caller has every name. A failed acquire is not timed, and does not linger.
    pub(super) timer: Option<HoldTimer>,
    /// Its share in the locks that a transaction keeps.
    #[cfg(feature = "postgres")]
    pub(super) kept: Option<Box<dyn Send + Sync>>,
}

pub(super) struct HoldTimer {
    pub(super) runtime: Runtime,
    pub(super) since: Instant,
    pub(super) at_least: Duration,
    pub(super) label: Label,
}

impl Owned {
    fn leave(&mut self, exit: Exit) -> Releases {
        if let Some(timer) = self.timer.take() {
            let held = timer.runtime.now() - timer.since;
            telemetry::lock_held(&timer.label, held);
            if held < timer.at_least {
                for (_, hold) in &self.holds {
                    hold.lease.linger_for(timer.at_least - held);
                }
            }
        }
        Releases(self.holds.drain(..).map(|(driver, hold)| driver.leave(&hold, exit)).collect())
    }

    pub(super) fn release(mut self, tries: u32) -> Releases {
        self.leave(Exit::Finished { tries })
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        self.leave(Exit::Dropped);
    }
}

/// They go on in the background if this is dropped.
#[derive(Default)]
pub(crate) struct Releases(SmallVec<[Leaving; 1]>);

impl Releases {
    pub(super) async fn outcome(mut self) -> Result<()> {
        if self.0.len() == 1 {
            return self.0.remove(0).outcome().await;
        }
        let releases = self.0.into_iter().map(Leaving::outcome);
        futures_util::future::join_all(releases).await.into_iter().collect()
    }

    /// For work that has finished, which a failed release does not undo. That is logged where it happens.
    pub(crate) async fn ended(self) {
        _ = self.outcome().await;
    }
}
