//! A client's one way to time, tasks and randomness. `clippy.toml` keeps the rest of the crate from going
//! past it.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures_util::TryFutureExt;
use futures_util::future::Either;
use tokio::runtime::Handle;

use super::source::{Executor, Source, Spawner};
use crate::limits::FOREVER;

#[derive(Clone)]
pub(crate) struct Runtime(Arc<dyn Source>);

/// Why a task has no output: it panicked with this, or else its runtime stopped.
pub(crate) type Unfinished = Option<Box<dyn Any + Send>>;

impl Runtime {
    pub(super) fn new(source: impl Source + 'static) -> Self {
        Self(Arc::new(source))
    }

    pub(crate) fn now(&self) -> Instant {
        self.0.now()
    }

    pub(crate) fn after(&self, duration: Duration) -> Instant {
        self.now() + duration.min(FOREVER)
    }

    pub(crate) fn until(&self, at: Instant) -> Duration {
        at.saturating_duration_since(self.now())
    }

    /// Only for a store in this process, as its own clock. No lease rests on it.
    pub(crate) fn wall_time(&self) -> SystemTime {
        self.0.wall_time()
    }

    /// A time that the user gave, by [`Self::wall_time`].
    #[cfg(feature = "queue")]
    pub(crate) fn translate(&self, time: SystemTime) -> SystemTime {
        self.0.translate(time)
    }

    /// It belongs to the caller's runtime. An [`Alarm`](super::Alarm) can move between runtimes.
    pub(crate) fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send + use<> {
        self.0.sleep(duration)
    }

    /// `None` if `work` is not ready within `limit`.
    pub(crate) async fn timeout<F: Future>(&self, limit: Duration, work: F) -> Option<F::Output> {
        tokio::select! {
            biased;
            output = work => Some(output),
            // Work that uses up its task's budget must not keep the timer from being checked.
            () = tokio::task::unconstrained(self.sleep(limit)) => None,
        }
    }

    /// The caller's.
    pub(crate) fn executor(&self) -> Executor {
        self.0.executor()
    }

    /// For the caller's runtime.
    pub(crate) fn spawner(&self) -> Spawner {
        self.0.spawner()
    }

    /// Starts a task on the caller's runtime. It goes on if the future for its output is dropped.
    pub(crate) fn spawn<F>(
        &self,
        task: F,
    ) -> impl Future<Output = Result<F::Output, Unfinished>> + Send + use<F>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        match self.spawner() {
            Spawner::Tokio(runtime) => {
                Either::Left(runtime.spawn(task).map_err(|error| error.try_into_panic().ok()))
            }
            Spawner::Simulated(spawn) => {
                let (sender, output) = tokio::sync::oneshot::channel();
                spawn(Box::pin(async move { _ = sender.send(task.await) }));
                Either::Right(output.map_err(|_| None))
            }
        }
    }

    /// Starts a task that depends on no caller's runtime. It may be called from any thread.
    pub(crate) fn spawn_in_background(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn_in_background(Box::pin(task));
    }

    /// The same, and the caller's runtime waits for the task before it ends. So a program that returns from
    /// `main` does not take the task with it.
    pub(crate) fn finish_before_exit(&self, task: impl Future<Output = ()> + Send + 'static) {
        let (Some(background), Ok(callers)) = (self.0.own_thread(), Handle::try_current()) else {
            return self.spawn_in_background(task);
        };
        let (sender, receiver) = std::sync::mpsc::channel();
        let running = background.spawn(async move {
            task.await;
            drop(sender);
        });
        let holds_up_exit = HoldsUpExit(receiver);
        callers.spawn(async move {
            _ = running.await;
            drop(holds_up_exit);
        });
    }

    /// Good enough for jitter.
    pub(crate) fn random(&self) -> u64 {
        self.0.random()
    }

    /// 32 hex digits that no other client has.
    pub(crate) fn unique_id(&self) -> String {
        self.0.unique_id()
    }
}

/// A runtime that ends drops its tasks. One that has this blocks there until the channel's sender is gone.
struct HoldsUpExit(std::sync::mpsc::Receiver<()>);

impl Drop for HoldsUpExit {
    fn drop(&mut self) {
        _ = self.0.recv_timeout(Duration::from_secs(2));
    }
}

/// The endless series of pauses between tries at a store that is failing: 10 ms, doubling to
/// between a quarter and half a second.
pub(crate) fn backoff(random: u64) -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(10))
        .with_max_delay(Duration::from_millis(250))
        .with_jitter()
        .with_jitter_seed(random)
        .without_max_times()
        .build()
}
