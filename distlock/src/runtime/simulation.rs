//! What a simulator supplies in place of the clock, Tokio and the system's randomness.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, Either};

use super::handle::Runtime;
use super::source::{Executor, Sleep, Source, Spawner};
use crate::limits::FOREVER;

/// One simulated process.
pub trait Simulation: Send + Sync {
    /// Its monotonic clock.
    fn now(&self) -> Instant;

    /// Resolves when that clock has reached `at`.
    fn sleep_until(&self, at: Instant) -> BoxFuture<'static, ()>;

    /// Starts a task beside the caller, or else on the client's own thread.
    fn spawn(&self, in_background: bool, task: BoxFuture<'static, ()>);

    /// Whether the caller is on the client's own thread.
    fn is_in_background(&self) -> bool;

    /// The next number from the run's seed.
    fn random(&self) -> u64;
}

struct Simulated(Arc<dyn Simulation>);

impl Runtime {
    pub(crate) fn simulated(process: Arc<dyn Simulation>) -> Self {
        Self::new(Simulated(process))
    }
}

impl Source for Simulated {
    fn now(&self) -> Instant {
        self.0.now()
    }

    fn spawn_in_background(&self, task: BoxFuture<'static, ()>) {
        self.0.spawn(true, task);
    }

    fn sleep(&self, duration: Duration) -> Sleep {
        Either::Right(self.0.sleep_until(self.now() + duration.min(FOREVER)))
    }

    fn executor(&self) -> Executor {
        Executor::Simulated { is_background: self.0.is_in_background() }
    }

    fn spawner(&self) -> Spawner {
        let process = self.0.clone();
        Spawner::Simulated(Box::new(move |task| process.spawn(false, task)))
    }

    fn random(&self) -> u64 {
        self.0.random()
    }

    fn unique_id(&self) -> String {
        format!("{:016x}{:016x}", self.random(), self.random())
    }
}
