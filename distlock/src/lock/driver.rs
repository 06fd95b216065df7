//! Brings one name's [`Line`] its events, and carries out its effects.

use std::collections::hash_map::{Entry, HashMap};
use std::future::poll_fn;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::hold::Hold;
use super::line::{BatchId, Effect, Event, Line};
use super::request::{Ask, Traces};
use super::waiters::Waiter;
use crate::error::{Error, Result};
use crate::lease::{Core, LeaseState};
use crate::runtime::{Alarm, MustFinish, ShutdownBlocker, Standing};
use crate::store::{
    Acquire, Acquired, LeaseId, REFRESH, Release, Released, Reply, Subject, Subscription,
};
use crate::telemetry;

/// How a waiter's task is told its outcome. A waiter leaves the line before it drops its receiver,
/// so the outcome always arrives.
pub(super) type Task = oneshot::Sender<Result<Arc<Hold>>>;

/// A name has a driver only while it is held, waited for or being released.
pub(super) type Drivers = Mutex<HashMap<Arc<str>, Weak<Driver>>>;

pub(super) struct Driver {
    pub(super) core: Arc<Core>,
    pub(super) name: Arc<str>,
    listed_in: Arc<Drivers>,
    state: Mutex<State>,
}

struct State {
    line: Line<Task>,
    leases: SmallVec<[(BatchId, Arc<LeaseState>); 1]>,
    /// Boxed, so that a lock which is only held stays small.
    request: Option<Box<RequestIo>>,
    /// Present while the line has waiters.
    poller: Option<Poller>,
    ids_given: u64,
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

/// Who calls [`Driver::poll`]. A lone waiter does so itself, which saves a change of threads.
/// Several share a background task, so that none depends on another being polled.
struct Poller {
    id: u64,
    is_task: bool,
    waker: Option<Waker>,
    alarm: Option<Instant>,
}

/// How a holder gives up its hold.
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
    Sent(MustFinish<Result<()>>),
}

impl Leaving {
    pub(super) async fn outcome(self) -> Result<()> {
        match self {
            Self::Done(outcome) => outcome,
            Self::Sent(release) => release.await,
        }
    }
}

impl State {
    fn new_id(&mut self) -> u64 {
        self.ids_given += 1;
        self.ids_given
    }

    fn lease(&self, batch: BatchId) -> Option<&Arc<LeaseState>> {
        Some(&self.leases[self.position(batch)?].1)
    }

    fn position(&self, batch: BatchId) -> Option<usize> {
        self.leases.binary_search_by_key(&batch, |(id, _)| *id).ok()
    }

    fn is_request_of(&self, owner: u64) -> bool {
        self.request.as_ref().is_some_and(|request| request.owner == owner)
    }
}

impl Driver {
    pub(super) fn new(core: Arc<Core>, name: Arc<str>, listed_in: Arc<Drivers>) -> Arc<Self> {
        let (leases, request, poller, ids_given) = Default::default();
        let state = Mutex::new(State { line: Line::new(), leases, request, poller, ids_given });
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
        // First, because any event dismisses the poller of a line that has no waiter yet.
        self.check_writer(state);
        let id = state.new_id();
        match &state.poller {
            None => state.poller = Some(Poller { id, is_task: false, waker: None, alarm: None }),
            Some(Poller { is_task: true, .. }) => {}
            Some(_) => {
                let (id, driver, mut alarm) = (state.new_id(), self.clone(), Alarm::default());
                state.poller = Some(Poller { id, is_task: true, waker: None, alarm: None });
                let task = poll_fn(move |cx| driver.poll(id, cx, &mut alarm));
                self.core.runtime.spawn_in_background(task);
            }
        }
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
        let revoked = state.leases.iter().filter(|(_, lease)| lease.id.owner == owner);
        revoked.for_each(|(_, lease)| lease.lose("it was released by force"));
        self.check_writer(state);
        let event = if state.is_request_of(owner) { Event::Revoked } else { Event::Hinted };
        self.handle(state, event);
    }

    /// Asks the store again about every lease and request.
    pub(super) fn recheck(self: &Arc<Self>) {
        let state = &mut *self.state.lock();
        state.leases.iter().for_each(|(_, lease)| self.core.verify(lease));
        self.handle(state, Event::Hinted);
    }

    /// Gives up a hold. The outcome is `Lost` if the lease had ended before.
    pub(super) fn leave(self: &Arc<Self>, hold: &Hold, exit: Exit) -> Leaving {
        let Some(is_quiet) = hold.leave() else { return Leaving::Done(Ok(())) };
        let (hand_on, tries) = match exit {
            Exit::Finished { tries } => (is_quiet && hold.lease.linger_left().is_zero(), tries),
            Exit::Dropped => (false, 1),
        };
        let held = |is_held| if is_held { Ok(()) } else { Err(Error::lost()) };
        {
            let state = &mut *self.state.lock();
            let is_held = hold.lease.is_held();
            self.handle(state, Event::Left { batch: hold.batch, hand_on: hand_on && is_held });
            if state.lease(hold.batch).is_some() {
                return Leaving::Done(held(is_held));
            }
        }
        let _until_the_call_blocks_it = self.core.background.block_shutdown();
        let was_held = self.core.end(&hold.lease);
        let (driver, owner, ttl) = (self.clone(), hold.lease.id.owner, hold.lease.ttl);
        let (token, linger) = (hold.lease.id.token, hold.lease.linger_left());
        Leaving::Sent(self.core.background.must_finish(async move {
            let what = Released::Lease { token, linger };
            let released = driver.release(owner, what, ttl, tries).await;
            if matches!(released, Ok(true)) && !linger.is_zero() && linger < REFRESH {
                driver.call_next_after(linger, owner, token);
            }
            driver.send(Event::Released);
            let released =
                released.inspect_err(|error| telemetry::release_failed(&driver.name, error));
            held(was_held).and(released).and_then(held)
        }))
    }

    /// The store announces no expiry, so a waiter would find the end of a short linger only when it
    /// next refreshes its place. A second release has the store call it.
    fn call_next_after(&self, linger: Duration, owner: u64, token: u64) {
        let (store, runtime) = (self.core.store.clone(), self.core.runtime.clone());
        let what = Released::Lease { token, linger: Duration::ZERO };
        let release = Release { name: self.name.clone(), owner, what };
        self.core.background.spawn_for_life(async move {
            // The store rounds to milliseconds, and its clock may be slower.
            runtime.sleep(linger + Duration::from_millis(2)).await;
            _ = store.locks.release(release).await;
        });
    }

    fn release(
        &self,
        owner: u64,
        what: Released,
        ttl: Duration,
        tries: u32,
    ) -> impl Future<Output = Result<bool>> + use<> {
        let release = Release { name: self.name.clone(), owner, what };
        self.core.clone().report_end(ttl, tries, move |store| store.locks.release(release.clone()))
    }

    /// Ready when `poller` no longer polls for the line.
    pub(super) fn poll(
        self: &Arc<Self>,
        poller: u64,
        cx: &mut Context<'_>,
        alarm: &mut Alarm,
    ) -> Poll<()> {
        loop {
            let state = &mut *self.state.lock();
            let Some(ours) = state.poller.as_mut().filter(|it| it.id == poller) else {
                return Poll::Ready(());
            };
            // It is awake, so the events below need not wake it.
            ours.waker = None;
            self.check_writer(state);
            // First, because a waiter must not be refused while its grant lies unread.
            while self.poll_store(state, cx) {}
            if !state.line.has_waiters() {
                return Poll::Ready(());
            }
            self.handle(state, Event::Tick);
            if self.poll_store(state, cx) {
                continue;
            }
            let next_tick = self.next_tick(state);
            let Some(ours) = &mut state.poller else { return Poll::Ready(()) };
            (ours.waker, ours.alarm) = (Some(cx.waker().clone()), next_tick);
            ready!(next_tick.map_or(Poll::Pending, |at| alarm.poll(cx, &self.core.runtime, at)));
        }
    }

    /// Answers whether the store had anything for the line.
    fn poll_store(self: &Arc<Self>, state: &mut State, cx: &mut Context<'_>) -> bool {
        let Some(request) = &mut state.request else { return false };
        let event = match request.reply.as_mut().map(|reply| reply.as_mut().poll(cx)) {
            Some(Poll::Ready(answer)) => {
                request.reply = None;
                Event::Answered { answer, random: self.core.runtime.random() }
            }
            None if request.releases.as_mut().is_some_and(|it| it.poll_hint(cx).is_ready()) => {
                Event::Hinted
            }
            _ => return false,
        };
        self.handle(state, event);
        true
    }

    /// The watchdog tells a lease's holders of its loss, but not their line.
    fn check_writer(self: &Arc<Self>, state: &mut State) {
        if let Some(batch) = state.line.writer()
            && state.lease(batch).is_some_and(|lease| !lease.is_held())
        {
            self.handle(state, Event::Lost(batch));
        }
    }

    fn next_tick(&self, state: &State) -> Option<Instant> {
        let now = self.core.runtime.now();
        let writer = state.line.writer().and_then(|batch| state.lease(batch));
        let next_check = writer.map(|lease| lease.deadline().unwrap_or(now).min(now + REFRESH));
        state.line.next_tick(now).into_iter().chain(next_check).min()
    }

    fn handle(self: &Arc<Self>, state: &mut State, event: Event<Task>) {
        let now = self.core.runtime.now();
        for effect in state.line.step(now, event) {
            self.carry_out(state, effect);
        }
        if !state.line.has_waiters() {
            let task = state.poller.take().filter(|poller| poller.is_task);
            task.and_then(|task| task.waker).into_iter().for_each(Waker::wake);
        } else if let Some(Poller { waker: Some(_), alarm, .. }) = state.poller
            && self.next_tick(state).is_some_and(|tick| alarm.is_none_or(|alarm| tick < alarm))
        {
            state.poller.as_mut().and_then(|it| it.waker.take()).into_iter().for_each(Waker::wake);
        }
    }

    fn carry_out(self: &Arc<Self>, state: &mut State, effect: Effect<Task>) {
        let (core, name) = (&self.core, &self.name);
        match effect {
            Effect::Ask(Ask { mode, ttls, tokens, round, place }) => {
                let request = state.request.get_or_insert_with(|| {
                    Box::new(RequestIo {
                        owner: core.new_owner(),
                        ttl: Duration::ZERO,
                        reply: None,
                        releases: None,
                        _blocker: core.background.block_shutdown(),
                    })
                });
                request.ttl = ttls.iter().copied().fold(request.ttl, Duration::max);
                let (name, owner) = (name.clone(), request.owner);
                let acquire = Acquire { name, owner, mode, ttls, tokens, round, place };
                request.reply = Some(core.store.locks.acquire(acquire));
            }
            Effect::Watch => {
                if let Some(request) = state.request.as_mut().filter(|it| it.releases.is_none()) {
                    request.releases = core.store.locks.watch(name).map(Box::new);
                }
            }
            Effect::Withdraw(traces) => {
                let Some(request) = state.request.take() else { return };
                core.runtime.spawn_in_background(self.clone().withdraw(*request, traces));
            }
            Effect::EndRequest => state.request = None,
            Effect::GiveBack(token) => {
                let Some(request) = &state.request else { return };
                let what = Released::Lease { token, linger: Duration::ZERO };
                let (driver, release) =
                    (self.clone(), self.release(request.owner, what, request.ttl, 1));
                drop(core.background.must_finish(async move {
                    _ = release.await;
                    driver.send(Event::Released);
                }));
            }
            Effect::Keep { batch, terms, token, validity } => {
                let Some(request) = &state.request else { return };
                let id = LeaseId {
                    subject: Subject::Lock,
                    name: name.clone(),
                    owner: request.owner,
                    token,
                };
                state.leases.push((batch, core.keep(id, validity, terms.renew_for)));
            }
            Effect::Admit { task, batch, token } => {
                let Some(lease) = state.lease(batch) else { return };
                _ = task.send(Ok(Hold::new(lease.clone(), batch, token)));
            }
            Effect::Refuse { task, error } => _ = task.send(Err(error)),
            // `leave` sends it, since its caller waits for the answer.
            Effect::Release(batch) => {
                _ = state.position(batch).map(|index| state.leases.remove(index))
            }
        }
    }

    async fn withdraw(self: Arc<Self>, mut request: RequestIo, mut traces: Traces) {
        request.releases = None;
        // Awaited first, or the release could overtake the request.
        if let Some(reply) = request.reply.take() {
            traces.note(&reply.await);
        }
        if traces.may_exist {
            _ = self.release(request.owner, Released::Request, request.ttl, 1).await;
        }
        self.send(Event::Released);
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let mut drivers = self.listed_in.lock();
        // The name may have a new driver already.
        if let Entry::Occupied(listed) = drivers.entry(self.name.clone())
            && std::ptr::eq(listed.get().as_ptr(), self)
        {
            listed.remove();
        }
    }
}
