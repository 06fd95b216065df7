//! The locks that a call runs under, and its way into them again.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use smallvec::SmallVec;
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};

use super::hold::Hold;
use super::lease::Lease;
use super::lines::Lines;
use super::owned::{Owned, Releases};
use crate::error::{Error, Result};
use crate::store::Mode;

/// One entry into a lock. A nested entry, or a task that inherits it, keeps it alive, so the lock
/// is released only when its last entrant ends.
pub(crate) struct Frame {
    pub(crate) lease: Lease,
    owned: Owned,
    /// For each hold, what the entries directly inside this one take turns on.
    turnstiles: SmallVec<[OnceLock<Arc<RwLock<()>>>; 1]>,
    _passes: Vec<Pass>,
    enclosing: Option<Arc<Frame>>,
}

/// A nested entry's right to run while its siblings wait.
pub(super) enum Pass {
    Shared { _guard: OwnedRwLockReadGuard<()> },
    Alone { _guard: OwnedRwLockWriteGuard<()> },
}

/// A name that an enclosing frame holds.
pub(super) struct EnclosingHold<'a> {
    frame: &'a Frame,
    index: usize,
}

impl Frame {
    pub(super) fn new(
        lease: Lease,
        owned: Owned,
        passes: Vec<Pass>,
        enclosing: Option<Arc<Self>>,
    ) -> Arc<Self> {
        let turnstiles = lease.holds.iter().map(|_| Default::default()).collect();
        Arc::new(Self { lease, owned, turnstiles, _passes: passes, enclosing })
    }

    pub(super) fn find<'a>(
        innermost: &'a Option<Arc<Self>>,
        lines: &Arc<Lines>,
        name: &str,
    ) -> Option<EnclosingHold<'a>> {
        Self::outwards(innermost).find_map(|frame| frame.hold_of(lines, name))
    }

    pub(crate) fn outwards(innermost: &Option<Arc<Self>>) -> impl Iterator<Item = &Self> {
        std::iter::successors(innermost.as_deref(), |frame| frame.enclosing.as_deref())
    }

    /// Releases the lock if this was its last entrant.
    pub(crate) fn leave(self: Arc<Self>) -> Releases {
        Arc::into_inner(self).map(|frame| frame.owned.release(1)).unwrap_or_default()
    }

    #[cfg(feature = "postgres")]
    pub(crate) fn has(&self, lines: &Arc<Lines>, name: &str) -> bool {
        self.hold_of(lines, name).is_some()
    }

    pub(super) fn hold_of(&self, lines: &Arc<Lines>, name: &str) -> Option<EnclosingHold<'_>> {
        let lease = &self.lease;
        let index = lease.holds.iter().position(|hold| **hold.name() == *name)?;
        Arc::ptr_eq(&lease.lines, lines).then_some(EnclosingHold { frame: self, index })
    }
}

impl EnclosingHold<'_> {
    pub(super) async fn reenter(self, mode: Mode, deadline: Instant) -> Result<(Arc<Hold>, Pass)> {
        let held = self.frame.lease.mode;
        mode.agree_with(held)?;
        if held != Mode::Exclusive && held != mode {
            return Err(Error::config(
                "this call holds the lock as a reader or by a permit, and would deadlock waiting to \
                 hold it another way; take the write lock first",
            ));
        }
        let turnstile = self.frame.turnstiles[self.index].get_or_init(Arc::default).clone();
        let pass = async {
            match mode {
                Mode::Read => Pass::Shared { _guard: turnstile.read_owned().await },
                _ => Pass::Alone { _guard: turnstile.write_owned().await },
            }
        };
        // Unconstrained, so that a free turnstile is never mistaken for a busy one.
        let Lease { lines, holds, .. } = &self.frame.lease;
        let runtime = &lines.core.runtime;
        let pass = runtime.timeout(runtime.until(deadline), tokio::task::unconstrained(pass)).await;
        Ok((holds[self.index].clone(), pass.ok_or_else(Error::busy)?))
    }
}
