//! Where time, tasks and randomness come from: the system, a test's paused clock, or a simulator.
#![expect(clippy::disallowed_methods, reason = "this is the source")]

use std::time::{Duration, Instant, SystemTime};

use futures_util::future::{BoxFuture, Either};
use tokio::runtime::Handle;

/// Tokio's timer is not boxed, since every call to the store has one.
pub(super) type Sleep = Either<tokio::time::Sleep, BoxFuture<'static, ()>>;

/// The defaults are for a program that runs on Tokio.
pub(super) trait Source: Send + Sync {
    fn now(&self) -> Instant;

    /// Starts a task that depends on no caller's runtime. It may be called from any thread.
    fn spawn_in_background(&self, task: BoxFuture<'static, ()>);

    /// The runtime of the client's own thread, if it has one.
    fn own_thread(&self) -> Option<&Handle> {
        None
    }

    fn wall_time(&self) -> SystemTime {
        SystemTime::now()
    }

    /// A time that the user gave, by [`Self::wall_time`].
    #[cfg(feature = "queue")]
    fn translate(&self, time: SystemTime) -> SystemTime {
        time
    }

    fn sleep(&self, duration: Duration) -> Sleep {
        Either::Left(tokio::time::sleep(duration))
    }

    fn executor(&self) -> Executor {
        Executor::Tokio(Handle::current().id())
    }

    fn spawner(&self) -> Spawner {
        Spawner::Tokio(Handle::current())
    }

    fn random(&self) -> u64 {
        fastrand::u64(..)
    }

    fn unique_id(&self) -> String {
        uuid::Uuid::new_v4().simple().to_string()
    }
}

/// Tells apart the runtimes that call into a client. Any may block or end while the others go on.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(feature = "__simulation"), expect(dead_code))]
pub(crate) enum Executor {
    Tokio(tokio::runtime::Id),
    Simulated { is_background: bool },
}

/// Starts tasks on the runtime where it was made, from any thread.
#[cfg_attr(not(feature = "__simulation"), expect(dead_code))]
pub(crate) enum Spawner {
    Tokio(Handle),
    Simulated(Box<dyn Fn(BoxFuture<'static, ()>) + Send + Sync>),
}

impl Spawner {
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        match self {
            Self::Tokio(runtime) => drop(runtime.spawn(task)),
            Self::Simulated(spawn) => spawn(Box::pin(task)),
        }
    }
}

/// The system's clocks, whatever Tokio's says, and the runtime of the client's own thread.
pub(super) struct System(pub(super) Handle);

impl Source for System {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn spawn_in_background(&self, task: BoxFuture<'static, ()>) {
        self.0.spawn(task);
    }

    fn own_thread(&self) -> Option<&Handle> {
        Some(&self.0)
    }
}
