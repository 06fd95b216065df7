//! Small tools for looking at a critical section from inside and outside.

use distlock::Client;
use distlock_tests::{capture_logs, soon};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::Registry;
use tracing_subscriber::registry::LookupSpan;

pub async fn memory() -> Client {
    Client::connect("memory://").await.expect("the memory store opens")
}

/// Whether the caller runs directly under a held lock of this name.
pub fn holds(name: &str) -> bool {
    distlock::current().is_some_and(|lease| lease.is_held() && lease.token_of(name).is_some())
}

/// The fencing token of the lock that the caller runs under.
pub fn token() -> u64 {
    distlock::current().expect("the caller runs under a lock").token()
}

/// The names of all held locks, in order.
pub async fn held_names(client: &Client) -> Vec<String> {
    let held = client.held().await.expect("the store answers");
    held.iter().map(|lock| lock.name.to_string()).collect()
}

/// Turns on the harness's subscriber, which records spans whose target starts with `distlock`.
pub async fn record_spans() {
    capture_logs(async {}).await;
}

/// Whether the caller is inside a span of this name, at any depth.
pub fn is_in_span(name: &str) -> bool {
    let found = tracing::Span::current().with_subscriber(|(id, subscriber)| {
        let span = subscriber.downcast_ref::<Registry>()?.span(id)?;
        Some(span.scope().any(|span| span.name() == name))
    });
    found == Some(Some(true))
}

/// Stops a body in its middle until the test lets it go on.
#[derive(Clone, Default)]
pub struct Gate {
    reached: CancellationToken,
    opened: CancellationToken,
    passed: CancellationToken,
}

impl Gate {
    /// The body's side.
    pub async fn pass(&self) {
        self.reached.cancel();
        self.opened.cancelled().await;
        self.passed.cancel();
    }

    pub fn open(&self) {
        self.opened.cancel();
    }

    pub fn was_reached(&self) -> bool {
        self.reached.is_cancelled()
    }

    pub fn was_passed(&self) -> bool {
        self.passed.is_cancelled()
    }

    pub async fn until_reached(&self) {
        soon("the body reaches the gate", self.reached.cancelled()).await;
    }
}
