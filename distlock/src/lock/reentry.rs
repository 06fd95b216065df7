//! Which locks the calling code runs under. This follows the call, not the thread.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use smallvec::SmallVec;
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};

use super::guard::Guard;
use super::hold::Hold;
use super::lease::Lease;
use super::lines::Lines;
use crate::context::{self, Context};
use crate::error::{Error, Result};
use crate::store::Mode;

/// One entry into a lock. A nested entry, or a task that inherits it, keeps it alive, so the lock
/// is released only when its last entrant ends.
pub(super) struct Frame {
    pub(super) guard: Guard,
    /// For each hold, what the entries directly inside this one take turns on.
    turnstiles: SmallVec<[OnceLock<Arc<RwLock<()>>>; 1]>,
    _turns: Vec<Turn>,
    enclosing: Option<Arc<Frame>>,
}

/// A nested entry's right to run while its siblings wait.
pub(super) enum Turn {
    Shared { _guard: OwnedRwLockReadGuard<()> },
    Alone { _guard: OwnedRwLockWriteGuard<()> },
}

/// A name that an enclosing frame holds.
pub(super) struct EnclosingHold<'a> {
    frame: &'a Frame,
    index: usize,
}

impl Frame {
    pub(super) fn new(guard: Guard, turns: Vec<Turn>, enclosing: Option<Arc<Self>>) -> Arc<Self> {
        let turnstiles = guard.lease.holds.iter().map(|_| Default::default()).collect();
        Arc::new(Self { guard, turnstiles, _turns: turns, enclosing })
    }

    pub(super) fn find<'a>(
        innermost: &'a Option<Arc<Self>>,
        lines: &Arc<Lines>,
        name: &str,
    ) -> Option<EnclosingHold<'a>> {
        Self::outwards(innermost).find_map(|frame| frame.hold_of(lines, name))
    }

    pub(super) fn outwards(innermost: &Option<Arc<Self>>) -> impl Iterator<Item = &Self> {
        std::iter::successors(innermost.as_deref(), |frame| frame.enclosing.as_deref())
    }

    pub(super) fn hold_of(&self, lines: &Arc<Lines>, name: &str) -> Option<EnclosingHold<'_>> {
        let lease = &self.guard.lease;
        let index = lease.holds.iter().position(|hold| **hold.name() == *name)?;
        Arc::ptr_eq(&lease.lines, lines).then_some(EnclosingHold { frame: self, index })
    }

    /// Makes this the innermost frame for `work`.
    pub(super) fn scope<F: Future>(
        self: &Arc<Self>,
        work: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        Context { lock: Some(self.clone()), ..Context::default() }.around(work)
    }
}

impl EnclosingHold<'_> {
    pub(super) async fn reenter(self, mode: Mode, deadline: Instant) -> Result<(Arc<Hold>, Turn)> {
        let held = self.frame.guard.lease.mode;
        mode.agree_with(held)?;
        if held != Mode::Exclusive && held != mode {
            return Err(Error::config(
                "this call holds the lock as a reader or by a permit, and would deadlock waiting to \
                 hold it another way; take the write lock first",
            ));
        }
        let turnstile = self.frame.turnstiles[self.index].get_or_init(Arc::default).clone();
        let turn = async {
            match mode {
                Mode::Read => Turn::Shared { _guard: turnstile.read_owned().await },
                _ => Turn::Alone { _guard: turnstile.write_owned().await },
            }
        };
        // Unconstrained, so that a free turn is never mistaken for a busy one.
        let Lease { lines, holds, .. } = &self.frame.guard.lease;
        let runtime = &lines.core.runtime;
        let turn = runtime.timeout(runtime.until(deadline), tokio::task::unconstrained(turn)).await;
        Ok((holds[self.index].clone(), turn.ok_or_else(Error::busy)?))
    }
}

pub(super) fn innermost() -> Option<Arc<Frame>> {
    context::get(|context| &context.lock)
}

/// The lease of the innermost lock that the calling code runs under: that of
/// [`Lock::run`](crate::Lock::run), an attribute or a layer. A task that you spawn is under none.
pub fn current() -> Option<Lease> {
    innermost().map(|frame| frame.guard.lease.clone())
}
