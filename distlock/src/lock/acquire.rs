//! The ways to take a lock, and what they report. `taking.rs` does the waiting.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::Instrument;

use super::guard::Guard;
use super::handle::Lock;
use super::owned::HoldTimer;
use super::reentry::Frame;
use super::section::Section;
use super::taking::{Taken, Taking};
use crate::error::{Error, ErrorKind, Result};
use crate::evidence::{Evidence, Role};
use crate::limits::FOREVER;
use crate::{context, telemetry};

impl Lock {
    /// Takes the lock, runs `work`, and releases the lock. Inside, [`current`](crate::current)
    /// gives the lease, and a nested `run`, attribute or layer on the same client and name enters
    /// at once with the same token, and on the outer call's lease, whatever its own `ttl` and
    /// `hold_at_least`. Nested calls that run side by side take turns.
    ///
    /// Work that has finished keeps its value: a failed release is logged, not returned.
    ///
    /// # Errors
    ///
    /// As for [`acquire`](Self::acquire), and then `work` was never polled. `Lost` if the lease
    /// ended under it, which is checked before every poll; see [`on_lost`](Self::on_lost).
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, so is `work`. I/O that `work` has already sent is not recalled, so the lock
    /// stays taken for [`settle`](Self::settle) more.
    pub fn run<F: Future>(&self, work: F) -> impl Future<Output = Result<F::Output>> {
        // An `async fn` would have room for its argument twice.
        let work = Box::pin(work);
        async move {
            let section = self.enter().await?;
            // Boxed, so that a waiter does not carry the room that a holder needs.
            Box::pin(section.run(work)).await
        }
    }

    /// Waits for the lock, and gives a guard that holds it.
    ///
    /// # Errors
    ///
    /// `Busy` if another held it when the wait ended, and `Unavailable` if the store was not
    /// answering then. `Invalid` or `Config` for a bad name or option. `Config` inside this
    /// lock's own [`run`](Self::run), where it could only wait for itself.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, it leaves the line, and a grant that is on its way is released.
    pub async fn acquire(&self) -> Result<Guard> {
        let enclosing = context::read(|context| context.lock.clone());
        if self.names.iter().any(|name| Frame::find(&enclosing, &self.lines, name).is_some()) {
            return Err(Asking::begin(self.options.role).refused(Error::config(
                "this call already holds the lock, so `acquire` would deadlock; use `run`, which \
                 re-enters it",
            )));
        }
        Ok(self.take(self.options.wait_limit(&self.lines.core.defaults), &None).await?.0)
    }

    /// Takes the lock if that needs no waiting for a holder, and else gives `None`.
    ///
    /// # Errors
    ///
    /// `Unavailable` if the store gives no answer. `Invalid` or `Config` for a bad name or option.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, a grant that is on its way is released.
    pub async fn try_acquire(&self) -> Result<Option<Guard>> {
        match self.take(Duration::ZERO, &None).await {
            Ok((guard, _)) => Ok(Some(guard)),
            Err(error) if error.kind() == ErrorKind::Busy => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The first half of [`run`](Self::run).
    pub(crate) async fn enter(&self) -> Result<Section> {
        let enclosing = context::read(|context| context.lock.clone());
        let (Guard { lease, owned }, passes) =
            self.take(self.options.wait_limit(&self.lines.core.defaults), &enclosing).await?;
        Ok(Section::new(Frame::new(lease, owned, passes, enclosing), &self.options))
    }

    async fn take(&self, wait: Duration, enclosing: &Option<Arc<Frame>>) -> Result<Taken> {
        let (options, runtime) = (&self.options, &self.lines.core.runtime);
        let asking = Asking::begin(options.role);
        self.check().map_err(|error| asking.refused(error))?;
        let started = runtime.now();
        let span = tracing::debug_span!("distlock.wait", names = ?self.names);
        let taking =
            Taking { lock: self, deadline: started + wait.min(FOREVER), enclosing, kept: &[] };
        let taken = taking.run().instrument(span).await;
        let now = runtime.now();
        telemetry::lock_waited(&options.label, now - started, taken.as_ref().err());
        let (mut guard, passes) = taken.map_err(|error| asking.refused(error))?;
        // A hold that was only entered again is timed by its owner.
        if !guard.owned.holds.is_empty() {
            guard.owned.timer = Some(self.timer(now));
        }
        Ok((guard, passes))
    }

    pub(super) fn timer(&self, since: Instant) -> HoldTimer {
        let (runtime, label) = (self.lines.core.runtime.clone(), self.options.label.clone());
        HoldTimer { runtime, since, at_least: self.options.hold_at_least, label }
    }
}

/// A request for a lock, as the enclosing attempt sees it. A refusal may free that attempt's key.
pub(crate) struct Asking {
    role: Role,
    attempt: Option<Arc<Evidence>>,
    attempt_had_waited: bool,
}

impl Asking {
    /// Tells the attempt, if there is one, that a lock is asked for.
    pub(crate) fn begin(role: Role) -> Self {
        let attempt = context::evidence();
        let attempt_had_waited = attempt.as_deref().is_some_and(Evidence::note_call);
        Self { role, attempt, attempt_had_waited }
    }

    /// Every refusal must pass through here, so that the attempt sees it.
    pub(crate) fn refused(&self, error: Error) -> Error {
        match &self.attempt {
            Some(attempt) => attempt.note_refusal(self.role, self.attempt_had_waited, error),
            None => error,
        }
    }
}
