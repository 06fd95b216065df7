//! A client's one source of time, tasks and randomness. `clippy.toml` keeps the rest of the crate
//! from going past it.
#![expect(clippy::disallowed_methods, reason = "this is the source")]

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::runtime::Handle;

use crate::limits::FOREVER;

#[derive(Clone)]
pub(crate) struct Runtime(Arc<Source>);

enum Source {
    /// The system's clocks, whatever Tokio's says, and the runtime of the client's own thread.
    System(Handle),
    /// A test's runtime, with its clock.
    #[cfg(feature = "testing")]
    Test(Handle, Arc<super::test_clock::TestClock>),
    #[cfg(feature = "__simulation")]
    Simulated(Arc<dyn super::simulation::Simulation>),
}

/// Tells apart the runtimes that call into a client. Any may block or end while the others go on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Executor {
    Tokio(tokio::runtime::Id),
    #[cfg(feature = "__simulation")]
    Simulated {
        is_background: bool,
    },
}

/// Starts tasks on the runtime where it was made, from any thread.
pub(crate) enum Spawner {
    Tokio(Handle),
    #[cfg(feature = "__simulation")]
    Simulated(Arc<dyn super::simulation::Simulation>),
}

impl Spawner {
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        match self {
            Self::Tokio(runtime) => drop(runtime.spawn(task)),
            #[cfg(feature = "__simulation")]
            Self::Simulated(process) => process.spawn(false, Box::pin(task)),
        }
    }
}

/// A runtime that ends drops its tasks. One that has this blocks there until the channel's sender is gone.
struct HoldsUpExit(std::sync::mpsc::Receiver<()>);

impl Drop for HoldsUpExit {
    fn drop(&mut self) {
        _ = self.0.recv_timeout(Duration::from_secs(2));
    }
}

/// Why a task has no output: it panicked with this, or else its runtime stopped.
pub(crate) type Unfinished = Option<Box<dyn Any + Send>>;

impl Runtime {
    pub(super) fn system(background: Handle) -> Self {
        Self(Arc::new(Source::System(background)))
    }

    #[cfg(feature = "testing")]
    pub(crate) fn of_this_test(clock: Arc<super::test_clock::TestClock>) -> Self {
        let runtime = Self(Arc::new(Source::Test(Handle::current(), clock)));
        // Sets the clock's origin before the test can advance it.
        runtime.wall_time();
        runtime
    }

    #[cfg(feature = "__simulation")]
    pub(crate) fn simulated(process: Arc<dyn super::simulation::Simulation>) -> Self {
        Self(Arc::new(Source::Simulated(process)))
    }

    pub(crate) fn now(&self) -> Instant {
        match &*self.0 {
            Source::System(_) => Instant::now(),
            #[cfg(feature = "testing")]
            Source::Test(test, _) => {
                let _also_from_other_threads = test.enter();
                tokio::time::Instant::now().into_std()
            }
            #[cfg(feature = "__simulation")]
            Source::Simulated(process) => process.now(),
        }
    }

    pub(crate) fn after(&self, duration: Duration) -> Instant {
        self.now() + duration.min(FOREVER)
    }

    pub(crate) fn until(&self, at: Instant) -> Duration {
        at.saturating_duration_since(self.now())
    }

    /// Only for a store in this process, as its own clock. No lease rests on it.
    pub(crate) fn wall_time(&self) -> SystemTime {
        #[cfg(feature = "testing")]
        if let Source::Test(_, clock) = &*self.0 {
            return clock.wall_time(self.now());
        }
        SystemTime::now()
    }

    /// A time that the user gave, by [`Self::wall_time`].
    #[cfg(feature = "queue")]
    pub(crate) fn translate(&self, time: SystemTime) -> SystemTime {
        #[cfg(feature = "testing")]
        if let Source::Test(_, clock) = &*self.0 {
            return clock.translate(time, self.now());
        }
        time
    }

    /// It belongs to the caller's runtime. An [`Alarm`](super::Alarm) can move between runtimes.
    pub(crate) fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send + use<> {
        #[cfg(feature = "__simulation")]
        return match &*self.0 {
            Source::Simulated(process) => {
                futures_util::future::Either::Left(process.sleep_until(self.after(duration)))
            }
            _ => futures_util::future::Either::Right(tokio::time::sleep(duration)),
        };
        #[cfg(not(feature = "__simulation"))]
        tokio::time::sleep(duration)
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
        #[cfg(feature = "__simulation")]
        if let Source::Simulated(process) = &*self.0 {
            return Executor::Simulated { is_background: process.is_in_background() };
        }
        Executor::Tokio(Handle::current().id())
    }

    /// For the caller's runtime.
    pub(crate) fn spawner(&self) -> Spawner {
        #[cfg(feature = "__simulation")]
        if let Source::Simulated(process) = &*self.0 {
            return Spawner::Simulated(process.clone());
        }
        Spawner::Tokio(Handle::current())
    }

    /// Starts a task on the caller's runtime. It goes on if the future for its output is dropped.
    pub(crate) fn spawn<F>(
        &self,
        task: F,
    ) -> impl Future<Output = Result<F::Output, Unfinished>> + Send + use<F>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        use futures_util::TryFutureExt;
        let on_tokio = |task| tokio::spawn(task).map_err(|error| error.try_into_panic().ok());
        #[cfg(feature = "__simulation")]
        return match &*self.0 {
            Source::Simulated(process) => {
                let (sender, output) = tokio::sync::oneshot::channel();
                process.spawn(false, Box::pin(async move { _ = sender.send(task.await) }));
                futures_util::future::Either::Left(output.map_err(|_| None))
            }
            _ => futures_util::future::Either::Right(on_tokio(task)),
        };
        #[cfg(not(feature = "__simulation"))]
        on_tokio(task)
    }

    /// Starts a task that depends on no caller's runtime. It may be called from any thread.
    pub(crate) fn spawn_in_background(&self, task: impl Future<Output = ()> + Send + 'static) {
        match &*self.0 {
            Source::System(background) => drop(background.spawn(task)),
            #[cfg(feature = "testing")]
            Source::Test(test, _) => drop(test.spawn(task)),
            #[cfg(feature = "__simulation")]
            Source::Simulated(process) => process.spawn(true, Box::pin(task)),
        }
    }

    /// The same, and the caller's runtime waits for the task before it ends. So a program that returns from
    /// `main` does not take the task with it.
    pub(crate) fn finish_before_exit(&self, task: impl Future<Output = ()> + Send + 'static) {
        let (Some(background), Ok(callers)) = (self.own_thread(), Handle::try_current()) else {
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

    fn own_thread(&self) -> Option<&Handle> {
        match &*self.0 {
            Source::System(background) => Some(background),
            #[cfg(any(feature = "testing", feature = "__simulation"))]
            _ => None,
        }
    }

    /// Good enough for jitter.
    pub(crate) fn random(&self) -> u64 {
        #[cfg(feature = "__simulation")]
        if let Source::Simulated(process) = &*self.0 {
            return process.random();
        }
        fastrand::u64(..)
    }

    /// 32 hex digits that no other client has.
    pub(crate) fn unique_id(&self) -> String {
        #[cfg(feature = "__simulation")]
        if let Source::Simulated(process) = &*self.0 {
            return format!("{:016x}{:016x}", process.random(), process.random());
        }
        uuid::Uuid::new_v4().simple().to_string()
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
