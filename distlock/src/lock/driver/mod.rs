//! Connects one name's [`Line`] to the tasks, the clock and the store.
//!
//! Everything that happens becomes an [`Event`]. Under one mutex, the line turns that into effects, and
//! `effects.rs` carries them out. Most events come from a caller. Those from the store and the clock need
//! somebody to wait for them, who is the `poller`. `release.rs` ends leases and requests in the store.

mod effects;
mod poller;
mod release;

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::oneshot;

pub(super) use self::release::{Exit, Leaving};
use super::batch::BatchId;
use super::directory::Directory;
use super::hold::Hold;
use super::line::{Effect, Event, Line};
use super::waiters::Waiter;
use crate::error::{Error, Result};
use crate::lease::{Core, LeaseState};
use crate::runtime::{ShutdownBlocker, Standing};
use crate::store::{Acquired, Contention, Reply, Subscription};

/// How a waiter's task is told its outcome. A waiter leaves the line before it drops its receiver,
/// so the outcome always arrives.
pub(super) type Task = oneshot::Sender<Result<Arc<Hold>>>;

pub(super) struct Driver {
    pub(super) core: Arc<Core>,
    pub(super) name: Arc<str>,
    listed_in: Arc<Directory<Self>>,
    state: Mutex<State>,
}

struct State {
    line: Line<Task>,
    /// In the order of their batches.
    leases: SmallVec<[Granted; 1]>,
    /// Boxed, so that a lock which is only held stays small.
    request: Option<Box<RequestIo>>,
    /// Present while the line has waiters.
    poller: Option<Poller>,
    ids_given: u64,
}

/// Who calls [`Driver::poll`]. A lone waiter does so itself, which saves a change of threads.
/// Several share a background task, so that none depends on another being polled.
struct Poller {
    id: u64,
    is_task: bool,
    waker: Option<Waker>,
    alarm: Option<Instant>,
}

/// A batch's lease.
struct Granted {
    batch: BatchId,
    lease: Arc<LeaseState>,
    contention: Contention,
}

/// What the holder who has left is to do about its lease, outside the mutex.
enum Sequel {
    Nothing,
    Release(Granted),
    EndSliceAt(BatchId, Instant),
}

/// The store's side of the line's request.
struct RequestIo {
    owner: u64,
    /// The longest that it has asked for.
    ttl: Duration,
    reply: Option<Reply<Acquired>>,
    releases: Option<Box<Subscription>>,
    _blocker: ShutdownBlocker,
}

impl State {
    fn new_id(&mut self) -> u64 {
        self.ids_given += 1;
        self.ids_given
    }

    fn lease(&self, batch: BatchId) -> Option<&Arc<LeaseState>> {
        Some(&self.leases[self.position(batch)?].lease)
    }

    fn position(&self, batch: BatchId) -> Option<usize> {
        self.leases.binary_search_by_key(&batch, |granted| granted.batch).ok()
    }

    fn is_request_of(&self, owner: u64) -> bool {
        self.request.as_ref().is_some_and(|request| request.owner == owner)
    }
}

impl Driver {
    pub(super) fn new(
        core: Arc<Core>,
        name: Arc<str>,
        listed_in: Arc<Directory<Self>>,
    ) -> Arc<Self> {
        let state = Mutex::new(State {
            line: Line::new(),
            leases: SmallVec::new(),
            request: None,
            poller: None,
            ids_given: 0,
        });
        Arc::new(Self { core, name, listed_in, state })
    }

    /// Gives the waiter's id, with which it must [`poll`](Self::poll) for as long as that is
    /// pending.
    pub(super) fn join(self: &Arc<Self>, waiter: Waiter<Task>, standing: Standing) -> Result<u64> {
        let state = &mut *self.state.lock();
        // Checked under the mutex, so that a shutdown finds every waiter that got past it.
        if self.core.background.refuses(standing) {
            return Err(Error::shut_down());
        }
        // Before a poller is chosen: an event on a line with no waiter would clear it again.
        self.check_writer(state);
        let id = state.new_id();
        self.choose_poller(state, id);
        self.handle(state, Event::Joined(id, waiter));
        Ok(id)
    }

    pub(super) fn send(self: &Arc<Self>, event: Event<Task>) {
        self.handle(&mut self.state.lock(), event);
    }

    #[cfg(feature = "postgres")]
    pub(super) fn has_waiters(&self) -> bool {
        self.state.lock().line.has_waiters()
    }

    /// The store has ended the owner's grant by force, perhaps before it arrived.
    pub(super) fn revoke(self: &Arc<Self>, owner: u64) {
        let state = &mut *self.state.lock();
        for granted in state.leases.iter().filter(|granted| granted.lease.id.owner == owner) {
            granted.lease.lose("it was released by force");
        }
        self.check_writer(state);
        let event = if state.is_request_of(owner) { Event::Revoked } else { Event::Hinted };
        self.handle(state, event);
    }

    /// Asks the store again about every lease and request.
    pub(super) fn recheck(self: &Arc<Self>) {
        let state = &mut *self.state.lock();
        for granted in &state.leases {
            self.core.verify(&granted.lease);
        }
        self.handle(state, Event::Hinted);
    }

    /// The watchdog tells a lease's holders of its loss, but not their line.
    fn check_writer(self: &Arc<Self>, state: &mut State) {
        if let Some(batch) = state.line.writer()
            && state.lease(batch).is_some_and(|lease| !lease.is_held())
        {
            self.handle(state, Event::Lost(batch));
        }
    }

    /// For an event that is not a holder's leaving. If it ends a lease, that is released in the background.
    fn handle(self: &Arc<Self>, state: &mut State, event: Event<Task>) {
        if let Sequel::Release(ended) = self.step(state, event) {
            drop(self.end_lease(ended, 1, false));
        }
    }

    fn step(self: &Arc<Self>, state: &mut State, event: Event<Task>) -> Sequel {
        let mut sequel = Sequel::Nothing;
        for effect in state.line.step(self.core.runtime.now(), event) {
            match effect {
                Effect::Release(batch) => {
                    if let Some(index) = state.position(batch) {
                        sequel = Sequel::Release(state.leases.remove(index));
                    }
                }
                Effect::EndSliceAt(batch, end) => sequel = Sequel::EndSliceAt(batch, end),
                effect => self.carry_out(state, effect),
            }
        }
        if let Some(poller) = self.poller_to_wake(state) {
            poller.wake();
        }
        sequel
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.listed_in.remove(&self.name, self);
    }
}
