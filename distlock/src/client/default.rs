//! The client that the attributes use when they are given none.

use std::sync::{Arc, OnceLock};

use super::Client;
use crate::error::{Error, Result};

static INSTALLED: OnceLock<Client> = OnceLock::new();

tokio::task_local! {
    static OVERRIDE: Option<Client>;
}

impl Client {
    /// Makes this the process's default client, for the attributes.
    ///
    /// # Errors
    ///
    /// `Config` if another client is installed already.
    pub fn install(&self) -> Result<()> {
        if Arc::ptr_eq(&INSTALLED.get_or_init(|| self.clone()).lines, &self.lines) {
            return Ok(());
        }
        Err(Error::config(
            "another client is installed already; to give a test its own, use `as_default`",
        ))
    }

    /// Runs `work` with this as the default client, so that tests which run in parallel can each
    /// have their own. Tasks that distlock spawns inherit it; tasks that you spawn do not.
    ///
    /// # Cancel safety
    ///
    /// As for `work`.
    pub fn as_default<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        OVERRIDE.scope(Some(self.clone()), work)
    }
}

fn overriding() -> Option<Client> {
    OVERRIDE.try_with(Clone::clone).ok().flatten()
}

/// The client of `as_default`, or else the installed one.
pub fn default_client() -> Result<Client> {
    overriding().or_else(|| INSTALLED.get().cloned()).ok_or_else(|| {
        Error::config(
            "no client is installed; call `client.install()` at start-up, or give the attribute \
             `client = ...`",
        )
    })
}

/// Gives `work` the caller's default client in another task.
pub(crate) fn inherit<F: Future>(work: F) -> impl Future<Output = F::Output> {
    OVERRIDE.scope(overriding(), work)
}
