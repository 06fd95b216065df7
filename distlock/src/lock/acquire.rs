//! Taking a lock: each of its names in turn, from the line or from an enclosing section.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{Either, select};
use smallvec::SmallVec;
use tracing::Instrument;

use super::guard::{Guard, Hold, Owned};
use super::lease::Lease;
use super::options::Lock;
use super::reentry::{self, Frame, Turn};
use super::seat::Seat;
use super::section::Section;
use crate::error::{Error, ErrorKind, Result};
use crate::limits::from_now;
use crate::{context, evidence, telemetry};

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
    pub fn run<F: Future>(&self, work: F) -> impl Future<Output = Result<F::Output>> {
        // An `async fn` would have room for its argument twice.
        let work = Box::pin(work);
        async move { self.enter().await?.run(work).await }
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
            evidence::note_refusal(evidence::asking(), self.frees_key);
            return Err(Error::config(
                "this call already holds the lock, so `acquire` would deadlock; use `run`, which \
                 re-enters it",
            ));
        }
        Ok(self.take(self.wait_limit(), &None).await?.0)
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
        let enclosing = reentry::innermost();
        let (guard, turns) = self.take(self.wait_limit(), &enclosing).await?;
        Ok(Section::new(Frame::new(guard, self.mode()?, turns, enclosing), self.on_lost))
    }

    async fn take(&self, wait: Duration, enclosing: &Option<Arc<Frame>>) -> Result<Taken> {
        let asked = evidence::asking();
        self.check().inspect_err(|_| evidence::note_refusal(asked, self.frees_key))?;
        let started = Instant::now();
        let mut taken = {
            let span = tracing::debug_span!("distlock.wait", names = ?self.names);
            let taking = pin!(self.take_all(from_now(wait), enclosing).instrument(span));
            match context::began() {
                None => taking.await,
                // A shutdown leaves such a waiter in its line, for a while.
                began => {
                    let shutdown = Box::pin(self.lines.leases.background.ends_waiting(began));
                    match select(taking, shutdown).await {
                        Either::Left((taken, _)) => taken,
                        Either::Right((error, _)) => Err(error),
                    }
                }
            }
        };
        let now = Instant::now();
        telemetry::lock_waited(&self.label, now - started, taken.as_ref().err());
        match &mut taken {
            Ok((guard, _)) => {
                evidence::note_new_step();
                let (at_least, label) = (self.hold_at_least, self.label.clone());
                guard.owned.hold = Some(Hold { since: now, at_least, label });
            }
            Err(_) => evidence::note_refusal(asked, self.frees_key),
        }
        taken
    }

    /// Every waiter has one of these futures, so it keeps as little as it can across its waits.
    async fn take_all(&self, deadline: Instant, enclosing: &Option<Arc<Frame>>) -> Result<Taken> {
        // Boxed, so that it takes no room until the first name is won.
        let mut won: Option<Box<Won>> = None;
        let error = loop {
            let last = won.as_ref().and_then(|won| won.seats.last()).map(|seat| seat.name());
            // Every process takes names in this one order, so no two can wait for each other.
            let Some(name) = self.names.iter().filter(|&name| Some(name) > last).min() else {
                match won.take().and_then(|won| self.guard(*won)) {
                    Some(taken) => return Ok(taken),
                    None if Instant::now() < deadline => continue,
                    None => {
                        return Err(Error::unavailable(
                            "the lease ended before the lock could be used",
                        ));
                    }
                }
            };
            let entered = if let Some(held) = Frame::find(enclosing, &self.lines, name) {
                let mode = self.mode()?;
                Box::pin(held.reenter(mode, deadline)).await.map(|(seat, turn)| (seat, Some(turn)))
            } else {
                let place = match self.lines.join(name, self.terms()?, deadline) {
                    Ok(place) => place,
                    Err(error) => break error,
                };
                place.await.map(|seat| (seat, None))
            };
            match entered {
                Ok((seat, turn)) => won.get_or_insert_with(|| Won::new(self)).add(seat, turn),
                Err(error) => break error,
            }
        };
        Box::pin(give_up(won, error)).await
    }

    /// `None` if a lease ended before its waiter ran, or while later names were waited for.
    fn guard(&self, Won { owned, mut seats, turns }: Won) -> Option<Taken> {
        if !owned.seats.iter().all(|seat| seat.is_held()) {
            return None;
        }
        seats.sort_by_key(|seat| self.names.iter().position(|name| name == seat.name()));
        let lease = Lease { lines: self.lines.clone(), seats: seats.into_iter().collect() };
        Some((Guard { lease, owned }, turns))
    }
}

type Taken = (Guard, Vec<Turn>);

/// The names that a call has so far.
struct Won {
    /// Those that it did not re-enter.
    owned: Owned,
    seats: SmallVec<[Arc<Seat>; 1]>,
    turns: Vec<Turn>,
}

impl Won {
    fn new(lock: &Lock) -> Box<Self> {
        let owned = Owned::new(lock.lines.clone());
        Box::new(Self { owned, seats: SmallVec::new(), turns: Vec::new() })
    }

    fn add(&mut self, seat: Arc<Seat>, turn: Option<Turn>) {
        match turn {
            Some(turn) => self.turns.push(turn),
            None => self.owned.seats.push(seat.clone()),
        }
        self.seats.push(seat);
    }
}

async fn give_up(won: Option<Box<Won>>, error: Error) -> Result<Taken> {
    if let Some(won) = won {
        _ = won.owned.release(1).await;
    }
    Err(error)
}
