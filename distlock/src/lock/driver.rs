//! Brings one name's [`Line`] its events, and carries out its effects.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::batch::BatchId;
use super::directory::Directory;
use super::hold::Hold;
use super::line::{Effect, Event, Line};
use super::request::{Ask, Traces};
use super::waiters::Waiter;
use crate::error::{Error, Result};
use crate::lease::{Core, LeaseState};
use crate::runtime::{Alarm, MustFinish, ShutdownBlocker, Standing};
use crate::store::{
    Acquire, Acquired, Contention, LeaseId, REFRESH, Release, Released, Reply, Subject,
    Subscription,
};
use crate::telemetry;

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

/// A batch's lease.
struct Granted {
    batch: BatchId,
    lease: Arc<LeaseState>,
    contention: Contention,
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

    /// Gives up a hold. The outcome is `Lost` if the lease had ended before.
    pub(super) fn leave(self: &Arc<Self>, hold: &Hold, exit: Exit) -> Leaving {
        let Some(is_quiet) = hold.leave() else { return Leaving::Done(Ok(())) };
        let (hand_on, tries) = match exit {
            Exit::Finished { tries } => (is_quiet && hold.lease.linger_left().is_zero(), tries),
            Exit::Dropped => (false, 1),
        };
        let (is_held, is_awaited, ended) = {
            let state = &mut *self.state.lock();
            let is_held = hold.lease.is_held();
            let contention = state.position(hold.batch).map(|at| state.leases[at].contention);
            let left = Event::Left { batch: hold.batch, hand_on: hand_on && is_held };
            (is_held, contention == Some(Contention::Ongoing), self.step(state, left))
        };
        let Some(ended) = ended else {
            if is_awaited {
                self.note_exit();
            }
            return Leaving::Done(lost_unless(is_held));
        };
        Leaving::Sent(self.end_lease(ended, tries, is_awaited))
    }

    fn note_exit(&self) {
        self.listed_in.note_exit(&self.name, self.core.runtime.now());
    }

    /// With `notes_exit`, the task that awaits this may count as back.
    fn end_lease(
        self: &Arc<Self>,
        Granted { lease, contention, .. }: Granted,
        tries: u32,
        notes_exit: bool,
    ) -> MustFinish<Result<()>> {
        let _until_the_call_blocks_it = self.core.background.block_shutdown();
        let was_held = self.core.end(&lease);
        let (LeaseId { owner, token, .. }, ttl, linger) =
            (&lease.id, lease.ttl, lease.linger_left());
        let (driver, owner, token) = (self.clone(), *owner, *token);
        let release = Release {
            uncontended_ttl: (contention == Contention::None).then_some(ttl),
            ..Release::new(self.name.clone(), owner, Released::Lease { token, linger })
        };
        self.core.background.must_finish(async move {
            let released = driver.release(release, ttl, tries).await;
            if matches!(released, Ok(true)) && !linger.is_zero() && linger < REFRESH {
                driver.call_next_after(linger, owner, token);
            }
            driver.send(Event::Released);
            if notes_exit {
                driver.note_exit();
            }
            let released =
                released.inspect_err(|error| telemetry::release_failed(&driver.name, error));
            lost_unless(was_held).and(released).and_then(lost_unless)
        })
    }

    /// The store announces no expiry, so a waiter would find the end of a short linger only when it
    /// next refreshes its place. A second release has the store call it.
    fn call_next_after(&self, linger: Duration, owner: u64, token: u64) {
        let (store, runtime) = (self.core.store.clone(), self.core.runtime.clone());
        let what = Released::Lease { token, linger: Duration::ZERO };
        let release = Release::new(self.name.clone(), owner, what);
        self.core.background.spawn_for_life(async move {
            // The store rounds to milliseconds, and its clock may be slower.
            runtime.sleep(linger + Duration::from_millis(2)).await;
            _ = store.locks.release(release).await;
        });
    }

    fn release(
        &self,
        release: Release,
        ttl: Duration,
        tries: u32,
    ) -> impl Future<Output = Result<bool>> + use<> {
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

    /// A lease that was kept is released in the background.
    fn handle(self: &Arc<Self>, state: &mut State, event: Event<Task>) {
        if let Some(ended) = self.step(state, event) {
            drop(self.end_lease(ended, 1, false));
        }
    }

    /// Gives the lease that the event has ended, if any. The caller must release it.
    fn step(self: &Arc<Self>, state: &mut State, event: Event<Task>) -> Option<Granted> {
        let mut ended = None;
        for effect in state.line.step(self.core.runtime.now(), event) {
            match effect {
                Effect::Release(batch) => {
                    ended = state.position(batch).map(|index| state.leases.remove(index));
                }
                effect => self.carry_out(state, effect),
            }
        }
        if let Some(poller) = self.poller_to_wake(state) {
            poller.wake();
        }
        ended
    }

    /// A task must end when the line has no waiters, and any poller must set its alarm anew when the
    /// line needs it sooner.
    fn poller_to_wake(&self, state: &mut State) -> Option<Waker> {
        if !state.line.has_waiters() {
            return state.poller.take().filter(|poller| poller.is_task)?.waker;
        }
        let alarm = state.poller.as_ref().filter(|poller| poller.waker.is_some())?.alarm;
        let tick = self.next_tick(state)?;
        state.poller.as_mut().filter(|_| alarm.is_none_or(|alarm| tick < alarm))?.waker.take()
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
                let release = Release::new(name.clone(), request.owner, what);
                let (driver, release) = (self.clone(), self.release(release, request.ttl, 1));
                drop(core.background.must_finish(async move {
                    _ = release.await;
                    driver.send(Event::Released);
                }));
            }
            Effect::Keep { batch, terms, token, validity, contention } => {
                let Some(request) = &state.request else { return };
                let id = LeaseId {
                    subject: Subject::Lock,
                    name: name.clone(),
                    owner: request.owner,
                    token,
                };
                let lease = core.keep(id, validity, terms.renew_for);
                state.leases.push(Granted { batch, lease, contention });
            }
            Effect::Admit { task, batch, token } => {
                let Some(lease) = state.lease(batch) else { return };
                _ = task.send(Ok(Hold::new(lease.clone(), batch, token)));
            }
            Effect::Refuse { task, error } => _ = task.send(Err(error)),
            Effect::EndSliceAt(batch, end) => {
                let driver = self.clone();
                core.runtime.spawn_in_background(async move {
                    driver.core.runtime.sleep(driver.core.runtime.until(end)).await;
                    driver.send(Event::SliceEnded(batch));
                });
            }
            // `step` gives it to its caller.
            Effect::Release(_) => {}
        }
    }

    async fn withdraw(self: Arc<Self>, mut request: RequestIo, mut traces: Traces) {
        request.releases = None;
        // Awaited first, or the release could overtake the request.
        if let Some(reply) = request.reply.take() {
            traces.note(&reply.await);
        }
        if traces.may_exist {
            let release = Release::new(self.name.clone(), request.owner, Released::Request);
            _ = self.release(release, request.ttl, 1).await;
        }
        self.send(Event::Released);
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.listed_in.remove(&self.name, self);
    }
}

fn lost_unless(is_held: bool) -> Result<()> {
    if is_held { Ok(()) } else { Err(Error::lost()) }
}
