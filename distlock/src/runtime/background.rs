//! The client's own thread, and the count of what a shutdown must wait for.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;
pub(crate) use tokio_util::task::task_tracker::TaskTrackerToken as Activity;

use super::Latch;
use crate::error::{Error, Result};

/// How long each wait of work that a shutdown lets finish may go on. It outlasts the delay that dead
/// waiters cause, and fits well inside the time that an orchestrator allows.
const GRACE: Duration = Duration::from_secs(5);

/// The thread stops when the last clone is dropped, so a task that runs for the client's whole
/// life must not hold one.
#[derive(Clone)]
pub(crate) struct Background(Arc<Thread>);

struct Thread {
    runtime: Handle,
    activities: TaskTracker,
    closed: Latch,
    /// Read from the clock only once `closed` is raised, so it is after all admitted work began.
    closed_at: OnceLock<Instant>,
    _stop: oneshot::Sender<()>,
}

impl Background {
    pub(crate) async fn start() -> Result<Self> {
        let (started, has_started) = oneshot::channel();
        let (stop, stopped) = oneshot::channel();
        let run = move || match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                _ = started.send(Ok(runtime.handle().clone()));
                _ = runtime.block_on(stopped);
            }
            Err(error) => _ = started.send(Err(error)),
        };
        let failed = || Error::unavailable("the watchdog thread could not start");
        let thread = std::thread::Builder::new().name("distlock".into());
        thread.spawn(run).map_err(|error| failed().caused_by(error))?;
        let runtime = has_started.await.map_err(|_| failed())?;
        Ok(Self(Arc::new(Thread {
            runtime: runtime.map_err(|error| failed().caused_by(error))?,
            activities: TaskTracker::new(),
            closed: Latch::default(),
            closed_at: OnceLock::new(),
            _stop: stop,
        })))
    }

    pub(crate) fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        self.0.runtime.spawn(task);
    }

    /// Makes `work` cancel-safe: it runs in its caller, and finishes here if the caller drops it.
    /// Its output is then dropped here too, so an output that owns something must free it on drop.
    pub(crate) fn errand<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Errand<T> {
        Errand { work: Some((Box::pin(work), self.activity())), background: self.clone() }
    }

    /// Holds a shutdown back until it is dropped.
    pub(crate) fn activity(&self) -> Activity {
        self.0.activities.token()
    }

    /// [`Self::activity`] for a call, unless the client [refuses](Self::refuses) it.
    pub(crate) fn admit(&self, began: Option<Instant>) -> Result<Activity> {
        // Counted before the check, so that a shutdown either refuses it or waits for it.
        let activity = self.activity();
        if self.refuses(began) { Err(Self::closed_error()) } else { Ok(activity) }
    }

    /// A client that is shut down refuses every call but those of idempotent work or a queue's
    /// handler that `began` before.
    pub(crate) fn refuses(&self, began: Option<Instant>) -> bool {
        self.is_closed() && began.is_none_or(|began| began > self.closed_at())
    }

    fn closed_at(&self) -> Instant {
        *self.0.closed_at.get_or_init(Instant::now)
    }

    pub(crate) fn closed_error() -> Error {
        Error::unavailable("the client is shut down")
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.0.closed.is_raised()
    }

    /// Resolves when a shutdown ends a wait. `began` is as for [`Self::refuses`].
    pub(crate) async fn ends_waiting(&self, began: Option<Instant>) -> Error {
        self.0.closed.raised().await;
        if !self.refuses(began) {
            tokio::time::sleep(GRACE).await;
        }
        Self::closed_error()
    }

    pub(crate) fn close(&self) {
        self.0.closed.raise();
        self.closed_at();
        self.0.activities.close();
    }

    pub(crate) async fn drained(&self) {
        self.0.activities.wait().await;
    }
}

/// See [`Background::errand`].
pub(crate) struct Errand<T: Send + 'static> {
    work: Option<(BoxFuture<'static, T>, Activity)>,
    background: Background,
}

impl<T: Send> Future for Errand<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let Some((work, _)) = &mut self.work else { return Poll::Pending };
        let output = ready!(work.as_mut().poll(cx));
        self.work = None;
        Poll::Ready(output)
    }
}

impl<T: Send> Drop for Errand<T> {
    fn drop(&mut self) {
        if let Some((work, activity)) = self.work.take() {
            let keep_running = self.background.clone();
            self.background.spawn(async move {
                drop(work.await);
                drop((activity, keep_running));
            });
        }
    }
}

/// The endless series of pauses between tries at a store that is failing: 10 ms, doubling to
/// between a quarter and half a second.
pub(crate) fn backoff() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(10))
        .with_max_delay(Duration::from_millis(250))
        .with_jitter()
        .without_max_times()
        .build()
}
