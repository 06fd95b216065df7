//! The fixed limits, and the refusals that name them.

use std::time::Duration;

use crate::error::{Error, Result};

const MAX_NAME_BYTES: usize = 1024;
const MIN_TTL: Duration = Duration::from_millis(100);
const MAX_TTL: Duration = Duration::from_secs(24 * 60 * 60);

/// Stands in for "no limit". Longer durations are cut to it, so that adding one to a clock, here
/// or in Lua, cannot overflow.
pub(crate) const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

/// What a client's calls use where they set nothing.
#[derive(Clone, Copy)]
pub(crate) struct Defaults {
    pub(crate) ttl: Duration,
    /// For a lock.
    pub(crate) wait: Duration,
}

impl Default for Defaults {
    fn default() -> Self {
        Self { ttl: Duration::from_secs(30), wait: Duration::from_secs(10) }
    }
}

pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    check_length(what, name, MAX_NAME_BYTES)
}

pub(crate) fn check_length(what: &str, text: &str, max: usize) -> Result<()> {
    match text.len() {
        length if (1..=max).contains(&length) => Ok(()),
        0 => Err(Error::invalid(format!("the {what} is empty; it must be 1 to {max} bytes long"))),
        length => Err(Error::invalid(format!(
            "the {what} is {length} bytes long; it must be 1 to {max} bytes long"
        ))),
    }
}

pub(crate) fn check_ttl(ttl: Duration) -> Result<()> {
    if (MIN_TTL..=MAX_TTL).contains(&ttl) {
        return Ok(());
    }
    Err(Error::config(format!("the TTL is {ttl:?}; it must be from 100 ms to 24 h")))
}
