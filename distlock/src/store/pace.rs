//! How long a call waits: behind any backlog of its own client, but only while the store is answering.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::runtime::{Alarm, Runtime};

/// A caller gives up this long after its batcher, so that its retry finds a silent connection replaced.
const GRACE: Duration = Duration::from_millis(20);

/// One for each backlog.
pub(super) struct Pace {
    runtime: Runtime,
    timeout: Duration,
    progressed: Mutex<Instant>,
}

impl Pace {
    pub(super) fn new(runtime: Runtime, timeout: Duration) -> Arc<Self> {
        Arc::new(Self { progressed: Mutex::new(runtime.now()), runtime, timeout })
    }

    /// The store has answered, or an idle batcher has begun. A burst of calls can keep that from
    /// running for longer than a timeout.
    pub(super) fn note_progress(&self) {
        *self.progressed.lock() = self.runtime.now();
    }

    /// How long a caller who began at `since` goes on waiting, unless there is progress.
    #[cfg(feature = "postgres")]
    pub(super) fn patience_left(&self, since: Instant) -> Duration {
        self.runtime.until(since.max(*self.progressed.lock()) + self.timeout)
    }

    /// `None` if no reply will come, or if the store has answered nothing for a timeout.
    pub(super) fn wait<T>(
        self: Arc<Self>,
        mut reply: oneshot::Receiver<T>,
        mut since: Instant,
    ) -> impl Future<Output = Option<T>> {
        let mut alarm = Alarm::default();
        poll_fn(move |cx| {
            if let Poll::Ready(reply) = Pin::new(&mut reply).poll(cx) {
                return Poll::Ready(reply.ok());
            }
            loop {
                ready!(alarm.poll(cx, &self.runtime, since + self.timeout + GRACE));
                let progressed = *self.progressed.lock();
                if progressed <= since {
                    return Poll::Ready(None);
                }
                since = progressed;
            }
        })
    }
}
