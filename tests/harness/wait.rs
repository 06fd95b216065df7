//! Waiting for events, with a bound that turns a hang into a failure.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

/// How long a test waits for something that should happen at once.
///
/// It is well under the default TTL, so that an expiry cannot pass for a release.
pub const PATIENCE: Duration = secs(15);

/// That many milliseconds.
pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// That many seconds.
pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Checks `condition` until it holds, and panics with `what` after [`PATIENCE`].
pub async fn eventually(what: &str, condition: impl AsyncFnMut() -> bool) {
    eventually_within(PATIENCE, what, condition).await;
}

/// Checks `condition` until it holds, and panics with `what` after `limit`.
pub async fn eventually_within(
    limit: Duration,
    what: &str,
    mut condition: impl AsyncFnMut() -> bool,
) {
    let deadline = Instant::now() + limit;
    while !condition().await {
        assert!(Instant::now() < deadline, "waited {limit:?} in vain until {what}");
        sleep(millis(5)).await;
    }
}

/// Awaits `future`, and panics with `what` after `limit`.
pub async fn within<T>(limit: Duration, what: &str, future: impl Future<Output = T>) -> T {
    timeout(limit, future).await.unwrap_or_else(|_| panic!("waited {limit:?} in vain until {what}"))
}

/// Awaits `future`, and panics with `what` after [`PATIENCE`].
pub async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    within(PATIENCE, what, future).await
}

/// Polls `future` once and then spawns it, so that waiters join a line in the order of the calls.
pub fn start<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    let mut future = Box::pin(future);
    match future.as_mut().now_or_never() {
        Some(value) => tokio::spawn(async { value }),
        None => tokio::spawn(future),
    }
}
