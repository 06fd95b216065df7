//! Ownership of a held lock.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::driver::{Driver, Exit, Leaving};
use super::hold::Hold;
use super::lease::Lease;
use crate::error::Result;
use crate::evidence;
use crate::runtime::Runtime;
use crate::telemetry::{self, Label};

/// A held lock, which the watchdog renews until it is released. It dereferences to a [`Lease`].
///
/// Dropping it releases the lock in the background, from any thread. [`release`](Self::release)
/// also waits for the answer, and is faster on a hot name, where it can hand the lock straight to
/// the next task of this process.
#[must_use = "the lock is released as soon as its guard is dropped"]
pub struct Guard {
    pub(super) lease: Lease,
    pub(super) owned: Owned,
}

impl Guard {
    /// Releases the lock.
    ///
    /// # Errors
    ///
    /// `Lost` if the lease had already ended; whoever holds the lock now is untouched.
    /// `Unavailable` if two tries got no answer; the client goes on trying in the background, and
    /// the lock is free within one TTL.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, the release goes on in the background.
    pub async fn release(self) -> Result<()> {
        self.owned.release(2).await.inspect_err(evidence::note)
    }
}

impl Deref for Guard {
    type Target = Lease;

    fn deref(&self) -> &Lease {
        &self.lease
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Guard").field(&self.lease).finish()
    }
}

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
    fn leave(&mut self, exit: Exit) -> impl Iterator<Item = Leaving> {
        let linger = self.timer.take().map_or(Duration::ZERO, |timer| {
            let held = timer.runtime.now() - timer.since;
            telemetry::lock_held(&timer.label, held);
            timer.at_least.saturating_sub(held)
        });
        self.holds.drain(..).map(move |(driver, hold)| driver.leave(&hold, exit, linger))
    }

    pub(super) async fn release(mut self, tries: u32) -> Result<()> {
        let mut releases: SmallVec<[_; 1]> = self.leave(Exit::Finished { tries }).collect();
        if releases.len() == 1 {
            return releases.remove(0).outcome().await;
        }
        let releases = releases.into_iter().map(Leaving::outcome);
        futures_util::future::join_all(releases).await.into_iter().collect()
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        self.leave(Exit::Dropped).for_each(drop);
    }
}
