//! The options of an idempotent call, apart from its key.

use std::time::Duration;

use crate::error::{Error, Result};
use crate::lease::OnLost;
use crate::limits::{self, DEFAULT_TTL};

/// Each field is described at the method of `Idempotent` that sets it.
#[derive(Clone, Copy, Debug)]
pub struct IdempotentOptions {
    pub ttl: Duration,
    pub retain: Duration,
    pub wait: Duration,
    pub at_most_once: bool,
    pub strict: bool,
    pub on_lost: OnLost,
    pub max_result_size: usize,
}

impl Default for IdempotentOptions {
    fn default() -> Self {
        Self {
            ttl: DEFAULT_TTL,
            retain: Duration::from_secs(24 * 60 * 60),
            wait: Duration::ZERO,
            at_most_once: false,
            strict: false,
            on_lost: OnLost::default(),
            max_result_size: 1024 * 1024,
        }
    }
}

impl IdempotentOptions {
    pub(super) fn check(&self) -> Result<()> {
        limits::check_ttl(self.ttl)?;
        if self.retain.is_zero() {
            return Err(Error::config("`retain` must be at least 1 ms"));
        }
        Ok(())
    }
}
