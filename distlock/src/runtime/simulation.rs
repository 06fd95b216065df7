//! What a simulator supplies in place of the clock, Tokio and the system's randomness.

use std::time::Instant;

use futures_util::future::BoxFuture;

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
