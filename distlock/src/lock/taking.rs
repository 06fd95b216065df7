//! One call's way to all of its lock's names.
//!
//! It takes them one at a time, in sorted order. Every process uses that order, so no two can wait for each
//! other. A name that an enclosing call holds is entered again, and any other is waited for in its line. If
//! one is refused, those that were won are given up.
//!
//! Every waiter has one of these futures, so whatever is rare or comes after the wait is boxed.

use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;

use super::driver::Driver;
use super::guard::Guard;
use super::handle::Lock;
use super::hold::Hold;
use super::lease::Lease;
use super::lines::Wait;
use super::owned::Owned;
use super::reentry::{EnclosingHold, Frame, Pass};
use crate::context;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::{Background, Standing};

/// The guard, and a pass through the turnstile of each name that was re-entered.
pub(super) type Taken = (Guard, Vec<Pass>);

#[derive(Clone, Copy)]
pub(super) struct Taking<'a> {
    pub(super) lock: &'a Lock,
    pub(super) deadline: Instant,
    /// The innermost lock around the call.
    pub(super) enclosing: &'a Option<Arc<Frame>>,
    /// Locks that the call's transaction holds for it.
    pub(super) kept: &'a [Arc<Frame>],
}

/// How a call has come by a name.
enum Entry {
    First(Arc<Driver>),
    Again(Pass),
}

/// The names that a call has so far.
#[derive(Default)]
struct Won {
    /// Those that it did not enter again.
    owned: Owned,
    holds: SmallVec<[Arc<Hold>; 1]>,
    passes: Vec<Pass>,
}

impl Taking<'_> {
    pub(super) async fn run(&self) -> Result<Taken> {
        #[cfg(feature = "postgres")]
        if let Some(kept) = context::kept_locks() {
            return Box::pin(self.take_for_transaction(kept)).await;
        }
        self.take_all().await
    }

    /// Starts over if a lease has ended before its waiter ran, or while later names were waited for.
    pub(super) async fn take_all(&self) -> Result<Taken> {
        loop {
            let won = self.win_in_order().await?;
            if won.owned.holds.iter().all(|(_, hold)| hold.is_held()) {
                return won.into_guard(self.lock);
            }
            if self.lock.lines.core.runtime.now() >= self.deadline {
                return Err(Error::unavailable("the lease ended before the lock could be used"));
            }
        }
    }

    async fn win_in_order(&self) -> Result<Box<Won>> {
        let mut won: Option<Box<Won>> = None;
        while let Some(name) = self.name_after(won.as_deref()) {
            let error = match self.win(name).await {
                Ok((entry, hold)) => {
                    won.get_or_insert_default().add(entry, hold);
                    continue;
                }
                Err(error) => error,
            };
            return Box::pin(give_up(won, error)).await;
        }
        Ok(won.unwrap_or_default())
    }

    fn name_after(&self, won: Option<&Won>) -> Option<&Arc<str>> {
        let last = won.and_then(|won| won.holds.last()).map(|hold| hold.name());
        self.lock.names.iter().filter(|&name| Some(name) > last).min()
    }

    async fn win(&self, name: &Arc<str>) -> Result<(Entry, Arc<Hold>)> {
        let Lock { lines, options, .. } = self.lock;
        if let Some(held) = self.held_around(name) {
            let (hold, pass) = Box::pin(held.reenter(options.mode()?, self.deadline)).await?;
            return Ok((Entry::Again(pass), hold));
        }
        // Awaited in place, or the future would have room for it twice.
        let mut wait = self.join_line(name)?;
        let (driver, hold) = match context::standing() {
            Standing::Ordinary => (&mut wait).await?,
            standing => {
                Box::pin(wait_through_shutdown(&lines.core.background, &mut wait, standing)).await?
            }
        };
        Ok((Entry::First(driver), hold))
    }

    fn held_around(&self, name: &str) -> Option<EnclosingHold<'_>> {
        let lines = &self.lock.lines;
        let in_transaction = || self.kept.iter().find_map(|frame| frame.hold_of(lines, name));
        Frame::find(self.enclosing, lines, name).or_else(in_transaction)
    }

    fn join_line(&self, name: &Arc<str>) -> Result<Wait<'_>> {
        let Lock { lines, options, .. } = self.lock;
        lines.join(name, options.terms(&lines.core.defaults)?, self.deadline, context::standing())
    }
}

impl Won {
    fn add(&mut self, entry: Entry, hold: Arc<Hold>) {
        match entry {
            Entry::First(driver) => self.owned.holds.push((driver, hold.clone())),
            Entry::Again(pass) => self.passes.push(pass),
        }
        self.holds.push(hold);
    }

    fn into_guard(self, lock: &Lock) -> Result<Taken> {
        let Self { owned, mut holds, passes } = self;
        holds.sort_by_key(|hold| lock.names.iter().position(|name| name == hold.name()));
        let (lines, holds) = (lock.lines.clone(), holds.as_slice().into());
        let lease = Lease { lines, holds, mode: lock.options.mode()? };
        Ok((Guard { lease, owned }, passes))
    }
}

/// Work that began before a shutdown may go on waiting for the shutdown's first seconds.
async fn wait_through_shutdown(
    background: &Background,
    wait: &mut Wait<'_>,
    standing: Standing,
) -> Result<(Arc<Driver>, Arc<Hold>)> {
    tokio::select! {
        biased;
        waited = wait => waited.map_err(|error| match error.kind() {
            ErrorKind::Busy => background.after_wait(error),
            _ => error,
        }),
        error = background.ends_waiting(standing) => Err(error),
    }
}

async fn give_up<T>(won: Option<Box<Won>>, error: Error) -> Result<T> {
    if let Some(won) = won {
        won.owned.release(1).ended().await;
    }
    Err(error)
}
