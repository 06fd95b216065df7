//! Ownership of a held lock.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::lease::Lease;
use super::lines::{Exit, Leaving, Lines};
use super::seat::Seat;
use crate::error::Result;
use crate::evidence;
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

/// Seats that are left when this is dropped, from the moment that each is won.
pub(super) struct Owned {
    lines: Arc<Lines>,
    pub(super) seats: SmallVec<[Arc<Seat>; 1]>,
    /// Set once the caller has every name. A failed acquire is not timed, and does not linger.
    pub(super) hold: Option<Hold>,
}

pub(super) struct Hold {
    pub(super) since: Instant,
    pub(super) at_least: Duration,
    pub(super) label: Label,
}

impl Owned {
    pub(super) fn new(lines: Arc<Lines>) -> Self {
        Self { lines, seats: SmallVec::new(), hold: None }
    }

    fn leave(&mut self, exit: Exit) -> impl Iterator<Item = Leaving> {
        let linger = self.hold.take().map_or(Duration::ZERO, |hold| {
            let held = hold.since.elapsed();
            telemetry::lock_held(&hold.label, held);
            hold.at_least.saturating_sub(held)
        });
        let lines = &self.lines;
        self.seats.drain(..).map(move |seat| lines.leave(&seat, exit, linger))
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
