//! The locks around and inside one transaction, which are held until it has ended. Otherwise the next
//! holder could read what the last has not yet committed.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use crate::error::{Error, Result};
use crate::lock::{Frame, Lease, Lines};
use crate::store::Mode;

pub(crate) struct KeptLocks(Mutex<State>);

#[derive(Default)]
struct State {
    around: Option<Arc<Frame>>,
    inside: Vec<Arc<Frame>>,
    /// The exclusive ones among both that the transaction has yet to fence.
    unfenced: Vec<Lease>,
    /// Siblings that want one name take it once.
    takers: BTreeMap<Arc<str>, Arc<tokio::sync::Mutex<()>>>,
    is_lent: bool,
    has_snapshot: bool,
    has_ended: bool,
}

/// Says that the work has the transaction's connection, until it is dropped.
pub(crate) struct Lent(Arc<KeptLocks>);

impl Drop for Lent {
    fn drop(&mut self) {
        self.0.0.lock().is_lent = false;
    }
}

fn to_fence(frame: &Frame) -> Option<Lease> {
    (frame.lease.mode == Mode::Exclusive).then(|| frame.lease.clone())
}

impl KeptLocks {
    /// Begins with those that the caller runs under.
    pub(crate) fn new(around: Option<Arc<Frame>>) -> Arc<Self> {
        let unfenced = Frame::outwards(&around).filter_map(to_fence).collect();
        Arc::new(Self(Mutex::new(State { around, unfenced, ..State::default() })))
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.0.lock().has_ended
    }

    /// `None` if it is lent already.
    pub(crate) fn lend(self: &Arc<Self>) -> Option<Lent> {
        (!std::mem::replace(&mut self.0.lock().is_lent, true)).then(|| Lent(self.clone()))
    }

    pub(crate) fn is_lent(&self) -> bool {
        self.0.lock().is_lent
    }

    pub(crate) fn set_snapshot(&self, has_snapshot: bool) {
        self.0.lock().has_snapshot = has_snapshot;
    }

    pub(crate) async fn turn_to_take(&self, names: &[Arc<str>]) -> Vec<OwnedMutexGuard<()>> {
        let mut turns = Vec::new();
        for name in std::collections::BTreeSet::from_iter(names) {
            let taker = self.0.lock().takers.entry(name.clone()).or_default().clone();
            turns.push(taker.lock_owned().await);
        }
        turns
    }

    /// Those that were taken inside, and have any of the names.
    pub(crate) fn frames_of(&self, lines: &Arc<Lines>, names: &[Arc<str>]) -> Vec<Arc<Frame>> {
        let has_one = |it: &&Arc<Frame>| names.iter().any(|name| it.has(lines, name));
        self.0.lock().inside.iter().filter(has_one).cloned().collect()
    }

    pub(crate) fn check_new(&self, mode: Mode) -> Result<()> {
        self.0.lock().check_new(mode)
    }

    pub(crate) fn keep(&self, frame: Arc<Frame>) -> Result<Arc<Frame>> {
        let state = &mut *self.0.lock();
        state.check_new(frame.lease.mode)?;
        if !state.has_ended {
            state.unfenced.extend(to_fence(&frame));
            state.inside.push(frame.clone());
        }
        Ok(frame)
    }

    /// Fences what is new since the last time. Nothing is added meanwhile, as the connection is lent.
    pub(crate) async fn fence(&self, connection: &mut sqlx::PgConnection) -> Result<()> {
        loop {
            let Some(lease) = self.0.lock().unfenced.last().cloned() else { return Ok(()) };
            lease.fence_on(connection).await?;
            self.0.lock().unfenced.pop();
        }
    }

    fn leases(&self) -> Vec<Lease> {
        let State { around, inside, .. } = &*self.0.lock();
        let all = Frame::outwards(around).chain(inside.iter().map(|frame| &**frame));
        all.map(|frame| frame.lease.clone()).collect()
    }

    /// Whether a task of this process waits for one of them.
    pub(crate) fn are_awaited(&self) -> bool {
        let is_awaited = |it: &Lease| it.holds.iter().any(|hold| it.lines.has_waiters(hold.name()));
        self.leases().iter().any(is_awaited)
    }

    pub(crate) fn are_held(&self) -> bool {
        self.leases().iter().all(Lease::is_held)
    }

    /// Locks that are taken from now on are ordinary ones.
    pub(crate) fn close(&self) {
        self.0.lock().has_ended = true;
    }

    /// Gives up its share of each lock. If the future is dropped, they are released in the background.
    pub(crate) fn release(&self) -> impl Future<Output = ()> + Send + use<> {
        let ended = State { has_ended: true, ..State::default() };
        let State { around, inside, .. } = std::mem::replace(&mut *self.0.lock(), ended);
        async move {
            futures_util::future::join_all(inside.into_iter().map(|frame| frame.leave().ended()))
                .await;
            drop(around);
        }
    }
}

impl State {
    fn check_new(&self, mode: Mode) -> Result<()> {
        if self.has_snapshot {
            Err(Error::config(
                "above READ COMMITTED, take a lock before the first `transaction()`: what the \
                 transaction sees would be older than the lock",
            ))
        } else if self.is_lent && mode == Mode::Exclusive {
            Err(Error::config(
                "drop the guard from `transaction()` before you take a lock, and ask for it again \
                 under the lock, so that the lock is fenced first",
            ))
        } else {
            Ok(())
        }
    }
}
