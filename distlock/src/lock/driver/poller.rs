//! Waits for the store's answers and for the line's timers.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Instant;

use super::{Driver, Poller, State};
use crate::lock::line::Event;
use crate::runtime::Alarm;
use crate::store::REFRESH;

impl Driver {
    /// For a line that the waiter `id` is about to join.
    pub(super) fn choose_poller(self: &Arc<Self>, state: &mut State, id: u64) {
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
    }

    /// Ready when `poller` no longer polls for the line.
    pub(in crate::lock) fn poll(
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

    fn next_tick(&self, state: &State) -> Option<Instant> {
        let now = self.core.runtime.now();
        let writer = state.line.writer().and_then(|batch| state.lease(batch));
        let next_check = writer.map(|lease| lease.deadline().unwrap_or(now).min(now + REFRESH));
        state.line.next_tick(now).into_iter().chain(next_check).min()
    }

    /// A task must end when the line has no waiters, and any poller must set its alarm anew when the
    /// line needs it sooner.
    pub(super) fn poller_to_wake(&self, state: &mut State) -> Option<Waker> {
        if !state.line.has_waiters() {
            return state.poller.take().filter(|poller| poller.is_task)?.waker;
        }
        let alarm = state.poller.as_ref().filter(|poller| poller.waker.is_some())?.alarm;
        let tick = self.next_tick(state)?;
        state.poller.as_mut().filter(|_| alarm.is_none_or(|alarm| tick < alarm))?.waker.take()
    }
}
