//! How jobs reach a batcher's task. While that is idle, a caller may begin its job's delivery itself.
//!
//! That takes the task out of the way from caller to socket. Tokio runs only three woken tasks in a row
//! before it wakes another thread, and a reply followed by the next call would make four. Without
//! this, a lone task takes a fifth fewer locks a second.

use std::future::{poll_fn, ready};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::group::{Group, Job};

pub(super) struct Delivered {
    /// Which are no longer in flight.
    pub(super) bytes: usize,
    /// A group that the server has refused for its slots.
    pub(super) to_regroup: Option<Group>,
}

type Delivery = BoxFuture<'static, Delivered>;

#[derive(Default)]
enum State {
    #[default]
    Busy,
    /// With nothing in flight and no job waiting, so that a new one overtakes none.
    Idle(Waker),
    Begun(Delivery),
}

/// The callers' end.
pub(super) struct Outbox {
    state: Arc<Mutex<State>>,
    jobs: mpsc::UnboundedSender<Job>,
}

pub(super) struct Inbox {
    state: Arc<Mutex<State>>,
    pub(super) jobs: mpsc::UnboundedReceiver<Job>,
}

pub(super) fn inbox() -> (Outbox, Inbox) {
    let (state, (sender, jobs)) = (Arc::default(), mpsc::unbounded_channel());
    (Outbox { state: Arc::clone(&state), jobs: sender }, Inbox { state, jobs })
}

impl Outbox {
    pub(super) fn is_closed(&self) -> bool {
        self.jobs.is_closed()
    }

    /// For a caller that times out: drops a delivery that is still parked here, as on a blocked runtime.
    /// It could otherwise reach the socket after the caller's undo.
    pub(super) fn recall(&self) -> impl FnOnce() + use<> {
        let state = self.state.clone();
        move || clear(&state)
    }

    /// If the task is idle and the job can go alone, its delivery is polled once here. So the caller must
    /// be on the task's runtime.
    pub(super) fn send(
        &self,
        job: Job,
        caller_may_send: impl FnOnce(&Job) -> bool,
        deliver: impl FnOnce(Job) -> Delivery,
    ) {
        let mut state = self.state.lock();
        *state = match std::mem::take(&mut *state) {
            State::Idle(task) if caller_may_send(&job) => {
                let mut delivery = deliver(job);
                if let Poll::Ready(output) = delivery.poll_unpin(&mut Context::from_waker(&task)) {
                    delivery = ready(output).boxed();
                    task.wake();
                }
                State::Begun(delivery)
            }
            earlier => {
                _ = self.jobs.send(job);
                if let State::Idle(_) = earlier { State::Busy } else { earlier }
            }
        };
    }
}

/// The channel keeps the task's waker, so the next job still wakes it.
fn clear(state: &Mutex<State>) {
    let _dropped_outside_the_lock = std::mem::take(&mut *state.lock());
}

pub(super) enum Arrival {
    Job(Job),
    Begun(Delivery),
    Closed,
}

impl Inbox {
    /// For a task that has nothing to do.
    pub(super) async fn idle(&mut self) -> Arrival {
        poll_fn(|cx| {
            let mut state = self.state.lock();
            if let State::Begun(delivery) = std::mem::take(&mut *state) {
                return Poll::Ready(Arrival::Begun(delivery));
            }
            let job = self.jobs.poll_recv(cx);
            if job.is_pending() && self.jobs.is_empty() {
                *state = State::Idle(cx.waker().clone());
            }
            job.map(|job| job.map_or(Arrival::Closed, Arrival::Job))
        })
        .await
    }
}

/// A begun delivery ends with its runtime, so that its caller need not wait for a timeout.
impl Drop for Inbox {
    fn drop(&mut self) {
        clear(&self.state);
    }
}
