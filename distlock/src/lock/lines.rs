//! All of a client's lines, and the tasks that move them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::line::{Chores, Departure, Line};
use super::seat::Seat;
use super::waiters::{Terms, Waiter};
use crate::error::{Error, ErrorKind, Result};
use crate::lease::Leases;
use crate::runtime::{Alarm, Background, Errand};
use crate::store::Notices;
use crate::store::ops::{Notice, Release};
use crate::{context, telemetry};

pub(crate) struct Lines {
    pub(crate) leases: Arc<Leases>,
    /// Has an entry only while a name is held, waited for or being released.
    by_name: Mutex<HashMap<Arc<str>, Line>>,
    ids: AtomicU64,
    waiting: AtomicUsize,
    max_waiters: usize,
}

/// How a holder gives up its seat.
#[derive(Clone, Copy)]
pub(super) enum Exit {
    /// Its work ran to the end. The release is sent this many times before the caller gives up.
    Finished { tries: u32 },
    /// It was dropped, and commands of its own may still be on their way. The next holder then
    /// gets a new grant from the store rather than this one.
    Dropped,
}

/// A release: over already, or on its way. Dropping it does not stop it.
pub(super) enum Leaving {
    Done(Result<()>),
    Sent(Errand<Result<()>>),
}

impl Leaving {
    pub(super) async fn outcome(self) -> Result<()> {
        match self {
            Self::Done(outcome) => outcome,
            Self::Sent(errand) => errand.await,
        }
    }
}

impl Lines {
    pub(crate) fn new(leases: Arc<Leases>, notices: Notices, max_waiters: usize) -> Arc<Self> {
        let (by_name, ids, waiting) = Default::default();
        let lines = Arc::new(Self { leases, by_name, ids, waiting, max_waiters });
        lines.leases.background.spawn(Self::heed(Arc::downgrade(&lines), notices));
        lines
    }

    /// Runs `change` on a name's line, and then what it left to do.
    fn change<T>(
        self: &Arc<Self>,
        name: &Arc<str>,
        change: impl FnOnce(&mut Line, &mut Chores) -> T,
    ) -> T {
        let mut chores = Chores::default();
        let output = {
            let mut by_name = self.by_name.lock();
            let mut entry = match by_name.entry(name.clone()) {
                Entry::Occupied(entry) => entry,
                Entry::Vacant(entry) => entry.insert_entry(Line::default()),
            };
            let output = change(entry.get_mut(), &mut chores);
            if entry.get().is_idle() {
                entry.remove();
            }
            output
        };
        self.start(chores, name);
        output
    }

    fn start(self: &Arc<Self>, chores: Chores, name: &Arc<str>) {
        for ticket in chores.withdraw {
            let (lines, name) = (self.clone(), name.clone());
            self.leases.background.spawn(async move {
                ticket.withdraw(lines.leases.clone()).await;
                lines.change(&name, |line, _| line.released());
            });
        }
        if let Some(driver) = chores.drive {
            let (lines, name, mut alarm) = (self.clone(), name.clone(), Alarm::default());
            self.leases
                .background
                .spawn(poll_fn(move |cx| lines.drive(&name, driver, cx, &mut alarm)));
        }
    }

    fn names(&self) -> Vec<Arc<str>> {
        self.by_name.lock().keys().cloned().collect()
    }

    /// Ready when `driver` no longer drives the line.
    fn drive(
        self: &Arc<Self>,
        name: &Arc<str>,
        driver: u64,
        cx: &mut Context<'_>,
        alarm: &mut Alarm,
    ) -> Poll<()> {
        let place = (name, &*self.leases);
        while let Some(next) =
            self.change(name, |line, chores| line.advance(driver, cx, place, chores))
        {
            std::task::ready!(next.map_or(Poll::Pending, |at| alarm.poll(cx, at)));
        }
        Poll::Ready(())
    }

    /// Joins the line. The place resolves to a seat, which the caller must then
    /// [`leave`](Self::leave).
    pub(super) fn join<'a>(
        self: &'a Arc<Self>,
        name: &'a Arc<str>,
        terms: Terms,
        deadline: Instant,
    ) -> Result<Place<'a>> {
        let (outcome, receiver) = oneshot::channel();
        let id = self.ids.fetch_add(2, Ordering::Relaxed);
        // At the limit a caller may still ask, since the lock may be free, but it may not wait.
        let is_past_limit = self.waiting.fetch_add(1, Ordering::Relaxed) >= self.max_waiters;
        let deadline = if is_past_limit { Instant::now() } else { deadline };
        let (driving, began) = (Some(Alarm::default()), context::began());
        let place =
            Place { lines: self, name, id, outcome: Some(receiver), driving, is_past_limit };
        let joined = self.change(name, |line, chores| {
            // Checked under the mutex, so that a shutdown finds every waiter that got past it.
            if self.leases.background.refuses(began) {
                return Err(Background::closed_error());
            }
            let outlasts_shutdown = began.is_some();
            line.join(id, Waiter { terms, deadline, outlasts_shutdown, outcome }, chores)
        });
        joined.map_err(|error| place.explain(error))?;
        Ok(place)
    }

    /// Gives up a seat. The outcome is `Lost` if the lease had ended before. With `linger`, the
    /// store keeps everyone out for that much longer.
    pub(super) fn leave(self: &Arc<Self>, seat: &Seat, exit: Exit, linger: Duration) -> Leaving {
        let Some(is_quiet) = seat.leave() else { return Leaving::Done(Ok(())) };
        let (hand_on, tries) = match exit {
            Exit::Finished { tries } => (is_quiet, tries),
            Exit::Dropped => (false, 1),
        };
        let held = |is_held| if is_held { Ok(()) } else { Err(Error::lost()) };
        let (name, owner, ttl) = (seat.name().clone(), seat.tenure.claim.owner, seat.tenure.ttl);
        if let Departure::Shared(is_held) =
            self.change(&name, |line, chores| line.leave(seat, hand_on, chores))
        {
            return Leaving::Done(held(is_held));
        }
        let _bridges_lease_and_errand = self.leases.background.activity();
        let was_held = self.leases.end(&seat.tenure);
        let lines = self.clone();
        Leaving::Sent(self.leases.background.errand(async move {
            let release = Release { name: name.clone(), owner, linger };
            let settled =
                lines.leases.clone().settle(ttl, tries, move |store| store.run(release.clone()));
            let settled =
                settled.await.inspect_err(|error| telemetry::release_failed(&name, error));
            lines.change(&name, |line, _| line.released());
            held(was_held).and(settled).and_then(held)
        }))
    }

    pub(crate) fn refuse_waiters(self: &Arc<Self>) {
        let error = Background::closed_error();
        for name in self.names() {
            self.change(&name, |line, chores| line.shut_down(&error, chores));
        }
    }

    async fn heed(lines: Weak<Self>, mut notices: Notices) {
        while let Some(notice) = notices.recv().await
            && let Some(lines) = lines.upgrade()
        {
            match notice {
                Notice::Granted { name, owner, round, grant } => {
                    lines.change(&name, |line, _| line.offer(owner, round, grant));
                }
                Notice::Revoked { name, owner } => {
                    if let Some(tenure) =
                        lines.change(&name, |line, chores| line.revoke(owner, chores))
                    {
                        tenure.lose("it was released by force");
                    }
                    lines.change(&name, |line, _| line.hurry());
                }
                Notice::Gap => {
                    for name in lines.names() {
                        lines.change(&name, |line, _| line.hurry());
                        let tenures = lines.change(&name, |line, _| line.tenures());
                        tenures.iter().for_each(|tenure| lines.leases.verify(tenure));
                    }
                }
            }
        }
    }
}

/// A waiter's place in line. Dropping it leaves the line, or passes on a seat that came too late.
pub(super) struct Place<'a> {
    lines: &'a Arc<Lines>,
    name: &'a Arc<str>,
    id: u64,
    outcome: Option<oneshot::Receiver<Result<Arc<Seat>>>>,
    /// Present while this waiter may be its line's driver.
    driving: Option<Alarm>,
    is_past_limit: bool,
}

impl Place<'_> {
    fn explain(&self, error: Error) -> Error {
        if !self.is_past_limit || error.kind() != ErrorKind::Busy {
            return error;
        }
        let limit = self.lines.max_waiters;
        Error::new(ErrorKind::Busy, format!("this client has reached its limit of {limit} waiters"))
    }
}

impl Future for Place<'_> {
    type Output = Result<Arc<Seat>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { lines, name, id, driving, .. } = &mut *self;
        driving.take_if(|alarm| lines.drive(name, *id, cx, alarm).is_ready());
        let Some(outcome) = &mut self.outcome else { return Poll::Pending };
        let outcome = std::task::ready!(Pin::new(outcome).poll(cx));
        self.outcome = None;
        let outcome = outcome.unwrap_or_else(|_| Err(Background::closed_error()));
        Poll::Ready(outcome.map_err(|error| self.explain(error)))
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.lines.waiting.fetch_sub(1, Ordering::Relaxed);
        let Some(mut outcome) = self.outcome.take() else { return };
        self.lines.change(self.name, |line, chores| line.cancel(self.id, chores));
        if let Ok(Ok(seat)) = outcome.try_recv() {
            self.lines.leave(&seat, Exit::Finished { tries: 1 }, Duration::ZERO);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::FutureExt;

    use crate::Client;

    #[tokio::test]
    async fn no_local_entry_outlives_its_holders_and_waiters() {
        let client = Client::connect("memory://").await.unwrap();
        for name in 0..1000 {
            let lock = client.lock(name.to_string());
            let guard = lock.acquire().await.unwrap();
            assert!(lock.acquire().now_or_never().is_none());
            let (waited, _) = tokio::join!(lock.run(async {}), async { drop(guard) });
            waited.unwrap();
        }
        client.shutdown().await;
        let lines = client.lock("any").lines;
        let emptied = async {
            while !lines.by_name.lock().is_empty() {
                tokio::task::yield_now().await;
            }
        };
        tokio::time::timeout(Duration::from_secs(30), emptied).await.unwrap();
        assert_eq!(lines.waiting.load(std::sync::atomic::Ordering::Relaxed), 0);
    }
}
