//! The idle receivers among the clones of one queue. A background task wakes one of them when it is
//! time to look, and more if that one does not respond, so none depends on another being polled.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::lease::Core;
use crate::runtime::Runtime;
use crate::store::Subscription;
use crate::store::queue::QueueStore;

/// How often a watcher looks for a message whose announcement it may have missed.
pub(crate) const FALLBACK: Duration = Duration::from_secs(1);
/// How long a receiver that was woken has to begin its look, before twice as many are woken.
const RESPONSE: Duration = Duration::from_millis(20);

pub(super) struct Idle {
    core: Arc<Core>,
    shared: Arc<Shared>,
    /// Ends the task, once there is one.
    task: Mutex<Option<DropGuard>>,
}

struct Shared {
    queue: Arc<str>,
    /// This group's number with the store.
    watcher: u64,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    /// Receivers that have found nothing, whether they sleep or are looking again.
    members: usize,
    /// By the order of falling asleep.
    sleepers: BTreeMap<u64, oneshot::Sender<()>>,
    sleeps: u64,
    /// When to look, by what was learnt since the latest look began.
    due: Option<Instant>,
    /// When to look if nothing is learnt, as when that receiver is no longer polled.
    overdue: Option<Instant>,
    /// How many times receivers were woken since.
    calls: u32,
    role: Role,
}

/// What the store takes this group for.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Role {
    #[default]
    Nothing,
    Watcher,
    Standby,
}

impl Idle {
    pub(super) fn new(core: Arc<Core>, queue: Arc<str>) -> Self {
        let shared = Arc::new(Shared {
            queue,
            watcher: core.new_owner(),
            state: Default::default(),
            changed: Default::default(),
        });
        Self { core, shared, task: Default::default() }
    }

    /// A look sees all that was hinted at before it. Gives the watcher to name to the store, if
    /// there are idle receivers.
    pub(super) fn begin_look(&self) -> Option<u64> {
        let mut state = self.shared.state.lock();
        if state.members == 0 {
            return None;
        }
        state.due = None;
        state.overdue = Some(self.core.runtime.after(FALLBACK));
        state.calls = 0;
        Some(self.shared.watcher)
    }

    /// For a look that named the watcher. With no `role`, the store gave no answer.
    pub(super) fn end_look(&self, role: Option<Role>, next_look_in: Duration) {
        let mut state = self.shared.state.lock();
        state.role = role.unwrap_or(state.role);
        self.shared.look_by(&mut state, self.core.runtime.after(next_look_in));
        self.resign_if_empty(&mut state);
    }

    pub(super) fn join(&self) -> Member<'_> {
        self.task.lock().get_or_insert_with(|| {
            let (core, stop) = (&self.core, CancellationToken::new());
            let task =
                self.shared.clone().keep_watch(core.store.queues.clone(), core.runtime.clone());
            let task = stop.clone().run_until_cancelled_owned(task);
            core.background.spawn_for_life(async { _ = task.await });
            stop.drop_guard()
        });
        let mut state = self.shared.state.lock();
        state.members += 1;
        // The first one's look named no watcher, so nothing is known.
        if state.members == 1 {
            self.shared.look_by(&mut state, self.core.runtime.now());
        }
        Member { idle: self, sleep: 0 }
    }

    fn resign_if_empty(&self, state: &mut State) {
        if state.members == 0 && std::mem::take(&mut state.role) != Role::Nothing {
            let (queues, shared) = (self.core.store.queues.clone(), self.shared.clone());
            drop(self.core.background.must_finish(async move {
                // If this fails, the store soon takes the watcher for dead.
                if let Some(reply) = queues.stop_watching(&shared.queue, shared.watcher) {
                    _ = reply.await;
                }
            }));
        }
    }
}

/// One receiver's time among the idle.
pub(super) struct Member<'a> {
    idle: &'a Idle,
    sleep: u64,
}

impl Member<'_> {
    /// Resolves when this receiver should look.
    pub(super) async fn called(&mut self) {
        let (shared, (caller, call)) = (&self.idle.shared, oneshot::channel());
        {
            let mut state = shared.state.lock();
            state.sleeps += 1;
            self.sleep = state.sleeps;
            state.sleepers.insert(self.sleep, caller);
        }
        shared.changed.notify_one();
        _ = call.await;
    }
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        let mut state = self.idle.shared.state.lock();
        state.sleepers.remove(&self.sleep);
        state.members -= 1;
        self.idle.resign_if_empty(&mut state);
    }
}

impl Shared {
    fn look_by(&self, state: &mut State, time: Instant) {
        state.due = Some(state.due.map_or(time, |due| due.min(time)));
        self.changed.notify_one();
    }

    /// Wakes those whose time it is. Gives the time of the next call, if anybody sleeps.
    fn call_sleepers(&self, now: Instant) -> (Option<Instant>, Role) {
        let state = &mut *self.state.lock();
        if !state.sleepers.is_empty() && state.due.or(state.overdue).is_some_and(|due| due <= now) {
            // Whoever fell asleep last is the likeliest to be polled.
            let called = std::iter::from_fn(|| state.sleepers.pop_last());
            for (_, caller) in called.take(2_usize.saturating_pow(state.calls)) {
                _ = caller.send(());
            }
            (state.due, state.calls) = (Some(now + RESPONSE), state.calls + 1);
        }
        (state.due.or(state.overdue).filter(|_| !state.sleepers.is_empty()), state.role)
    }

    async fn keep_watch(self: Arc<Self>, store: Arc<dyn QueueStore>, runtime: Runtime) {
        let (mut messages, mut calls) = (None, None);
        loop {
            let (next_call, role) = self.call_sleepers(runtime.now());
            if role == Role::Standby {
                messages = None;
                calls = calls.or_else(|| store.await_call(&self.queue, self.watcher));
            } else if role == Role::Watcher {
                messages.get_or_insert_with(|| store.watch(&self.queue));
            }
            let pause = next_call.map(|time| runtime.until(time));
            tokio::select! {
                biased;
                () = hint(&mut messages) => {}
                () = hint(&mut calls) => {}
                () = self.changed.notified() => continue,
                () = runtime.sleep(pause.unwrap_or_default()), if pause.is_some() => continue,
            }
            self.look_by(&mut self.state.lock(), runtime.now());
        }
    }
}

async fn hint(subscription: &mut Option<Subscription>) {
    match subscription {
        Some(subscription) => subscription.hint().await,
        None => pending().await,
    }
}
