//! The options of an idempotent call, apart from its key.

use std::time::Duration;

use crate::error::{Error, Result};
use crate::lease::{Core, OnLost};
use crate::limits::{self, FOREVER};

/// Each option is described at the method of `Idempotent` that has its name.
#[derive(Clone, Copy, Debug)]
pub(crate) struct IdempotentOptions {
    pub(super) ttl: Option<Duration>,
    pub(super) retain: Duration,
    pub(super) wait: Duration,
    pub(super) max_hold: Duration,
    pub(super) repeatable: bool,
    pub(super) at_most_once: bool,
    pub(super) strict: bool,
    pub(super) on_lost: OnLost,
    pub(super) max_result_size: usize,
    /// Of all steps' results together.
    pub(super) max_steps_size: usize,
    /// Otherwise only a record that exists is claimed.
    pub(super) creates: bool,
    pub(super) transactional: bool,
    #[cfg(feature = "postgres")]
    pub(super) isolation: Option<crate::Isolation>,
}

impl Default for IdempotentOptions {
    fn default() -> Self {
        Self {
            ttl: None,
            retain: Duration::from_secs(24 * 60 * 60),
            wait: Duration::ZERO,
            max_hold: FOREVER,
            repeatable: false,
            at_most_once: false,
            strict: false,
            on_lost: OnLost::default(),
            max_result_size: 1024 * 1024,
            max_steps_size: 1024 * 1024,
            creates: true,
            transactional: false,
            #[cfg(feature = "postgres")]
            isolation: None,
        }
    }
}

impl IdempotentOptions {
    /// Whether a retry of a failed key runs the work again.
    pub(super) fn is_repeatable(&self) -> bool {
        self.repeatable || self.transactional
    }

    pub(super) fn ttl_of(&self, core: &Core) -> Duration {
        self.ttl.unwrap_or(core.defaults.ttl)
    }

    pub(super) fn check(&self) -> Result<()> {
        self.ttl.map_or(Ok(()), limits::check_ttl)?;
        if self.retain.is_zero() {
            return Err(Error::config("`retain` must be at least 1 ms"));
        }
        if self.at_most_once && self.is_repeatable() {
            return Err(Error::config(
                "`at_most_once` cannot stand beside `repeatable` or `transactional`, which run \
                 failed work again",
            ));
        }
        Ok(())
    }

    /// `enclosing` has the locks of a transaction around the call.
    #[cfg(feature = "postgres")]
    pub(super) fn check_transaction(
        &self,
        core: &Core,
        enclosing: Option<std::sync::Arc<crate::transaction::KeptLocks>>,
    ) -> Result<()> {
        let fault = match self.transactional {
            true if enclosing.is_some() => "transactional work cannot run inside other such work",
            true if self.on_lost == OnLost::Continue => {
                "transactional work cannot go on after its claim is lost"
            }
            true => return core.store.database("transactional").map(drop),
            false if self.isolation.is_some() => "`isolation` needs `transactional`",
            false if enclosing.is_some_and(|kept| kept.is_lent()) => {
                "drop the guard from `transaction()` before an idempotent call"
            }
            false => return Ok(()),
        };
        Err(Error::config(fault))
    }
}
