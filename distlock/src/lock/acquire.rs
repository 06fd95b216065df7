//! Taking a lock: each of its names in turn, from the line or from an enclosing section.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::Instrument;

use super::guard::{Guard, Hold, Owned};
use super::lease::Lease;
use super::options::Lock;
use super::reentry::{self, Frame, Turn};
use super::section::Section;
use super::waiters::Terms;
use crate::error::{Error, ErrorKind, Result};
use crate::limits::from_now;
use crate::telemetry;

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
    /// If it is dropped, so is `work`, and the lock is released in the background. I/O that `work`
    /// has already sent is not recalled.
    pub async fn run<F: Future>(&self, work: F) -> Result<F::Output> {
        self.enter().await?.run(work).await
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
        let enclosing = reentry::innermost();
        if self.names.iter().any(|name| Frame::find(&enclosing, &self.lines, name).is_some()) {
            return Err(Error::config(
                "this call already holds the lock, so `acquire` would deadlock; use `run`, which \
                 re-enters it",
            ));
        }
        Ok(self.take(self.wait_limit(), None).await?.0)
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
        match self.take(Duration::ZERO, None).await {
            Ok((guard, _)) => Ok(Some(guard)),
            Err(error) if error.kind() == ErrorKind::Busy => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The first half of [`run`](Self::run).
    pub(crate) async fn enter(&self) -> Result<Section> {
        let enclosing = reentry::innermost();
        let (guard, turns) = self.take(self.wait_limit(), enclosing.clone()).await?;
        Ok(Section::new(Frame::new(guard, self.mode()?, turns, enclosing), self.on_lost))
    }

    async fn take(
        &self,
        wait: Duration,
        enclosing: Option<Arc<Frame>>,
    ) -> Result<(Guard, Vec<Turn>)> {
        let terms = self.terms()?;
        let (started, deadline) = (Instant::now(), from_now(wait));
        let span = tracing::debug_span!("distlock.wait", names = ?self.names);
        let mut taken = self.take_all(terms, deadline, &enclosing).instrument(span).await;
        telemetry::lock_waited(&self.label, started.elapsed(), taken.as_ref().err());
        if let Ok((guard, _)) = &mut taken {
            let (at_least, label) = (self.hold_at_least, self.label.clone());
            guard.owned.hold = Some(Hold { since: Instant::now(), at_least, label });
        }
        taken
    }

    async fn take_all(
        &self,
        terms: Terms,
        deadline: Instant,
        enclosing: &Option<Arc<Frame>>,
    ) -> Result<(Guard, Vec<Turn>)> {
        // Every process takes names in this one order, so no two can wait for each other.
        let mut sorted: Vec<&Arc<str>> = self.names.iter().collect();
        sorted.sort_unstable();
        loop {
            let mut owned = Owned::new(self.lines.clone(), sorted.len());
            let (mut seats, mut turns) = (Vec::with_capacity(sorted.len()), Vec::new());
            for &name in &sorted {
                let seat = match Frame::find(enclosing, &self.lines, name) {
                    Some(held) => {
                        Box::pin(held.reenter(terms.mode, deadline)).await.map(|(seat, turn)| {
                            turns.push(turn);
                            seat
                        })
                    }
                    None => self.lines.wait(name, terms, deadline).await.inspect(|seat| {
                        owned.seats.push(seat.clone());
                    }),
                };
                match seat {
                    Ok(seat) => seats.push(seat),
                    Err(error) => {
                        _ = Box::pin(owned.release(1)).await;
                        return Err(error);
                    }
                }
            }
            // A lease can end before its waiter runs, or while later names are waited for.
            if owned.seats.iter().all(|seat| seat.is_held()) {
                seats.sort_by_key(|seat| self.names.iter().position(|name| name == seat.name()));
                let lease = Lease { lines: self.lines.clone(), seats: seats.into() };
                return Ok((Guard { lease, owned }, turns));
            }
            if Instant::now() >= deadline {
                return Err(Error::unavailable("the lease ended before the lock could be used"));
            }
        }
    }
}
