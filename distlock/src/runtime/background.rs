//! A client's life: its own thread, its shutdown, and the count of what that must wait for.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
pub(crate) use tokio_util::task::task_tracker::TaskTrackerToken as ShutdownBlocker;

use super::handle::Runtime;
use super::latch::Latch;
use super::source::System;
use crate::error::{Error, Result};

/// How long each wait of work that a shutdown lets finish may go on. It outlasts the delay that dead
/// waiters cause, and fits well inside the time that an orchestrator allows.
const GRACE: Duration = Duration::from_secs(5);

/// What a caller may still do after a shutdown, if it began before that.
#[derive(Clone, Copy, Default)]
pub(crate) enum Standing {
    /// Nothing.
    #[default]
    Ordinary,
    /// The body of a lock's attribute or layer may make calls for the first [`GRACE`].
    LockedBody(Instant),
    /// Idempotent work, or a queue's handler, may make calls until it ends.
    RunningWork(Instant),
}

impl Standing {
    pub(crate) fn began(self) -> Option<Instant> {
        match self {
            Self::Ordinary => None,
            Self::LockedBody(began) | Self::RunningWork(began) => Some(began),
        }
    }
}

/// The client's background tasks stop when the last clone is dropped, so one that runs for the
/// client's whole life must not hold a clone.
#[derive(Clone)]
pub(crate) struct Background(Arc<Shared>);

struct Shared {
    runtime: Runtime,
    blockers: TaskTracker,
    closed: Latch,
    /// Read from the clock only once `closed` is raised, so it is after all admitted work began.
    closed_at: OnceLock<Instant>,
    dropped: CancellationToken,
    _signals_drop: DropGuard,
}

impl Background {
    pub(crate) async fn start_thread() -> Result<Self> {
        let (started, has_started) = oneshot::channel();
        let dropped = CancellationToken::new();
        let (is_dropped, signals_drop) =
            (dropped.clone().cancelled_owned(), dropped.clone().drop_guard());
        let run = move || match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                _ = started.send(Ok(runtime.handle().clone()));
                runtime.block_on(is_dropped);
            }
            Err(error) => _ = started.send(Err(error)),
        };
        let failed = || Error::unavailable("the watchdog thread could not start");
        let thread = std::thread::Builder::new().name("distlock".into());
        thread.spawn(run).map_err(|error| failed().caused_by(error))?;
        let handle = has_started.await.map_err(|_| failed())?;
        let runtime = Runtime::new(System(handle.map_err(|error| failed().caused_by(error))?));
        Ok(Self::new(runtime, dropped, signals_drop))
    }

    /// With no thread of its own.
    #[cfg(any(feature = "testing", feature = "__simulation"))]
    pub(crate) fn on(runtime: Runtime) -> Self {
        let dropped = CancellationToken::new();
        Self::new(runtime, dropped.clone(), dropped.drop_guard())
    }

    fn new(runtime: Runtime, dropped: CancellationToken, _signals_drop: DropGuard) -> Self {
        Self(Arc::new(Shared {
            runtime,
            blockers: TaskTracker::new(),
            closed: Latch::default(),
            closed_at: OnceLock::new(),
            dropped,
            _signals_drop,
        }))
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        &self.0.runtime
    }

    /// Runs `task` until the client is dropped.
    pub(crate) fn spawn_for_life(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = self.0.dropped.clone().run_until_cancelled_owned(task);
        self.0.runtime.spawn_in_background(task.map(drop));
    }

    /// Makes `work` cancel-safe: it runs in its caller, and finishes here if the caller drops it.
    /// Its output is then dropped here too, so an output that owns something must free it on drop.
    pub(crate) fn must_finish<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> MustFinish<T> {
        MustFinish { work: Some((Box::pin(work), self.block_shutdown())), background: self.clone() }
    }

    pub(crate) fn block_shutdown(&self) -> ShutdownBlocker {
        self.0.blockers.token()
    }

    /// Blocks a shutdown for a call, unless the client [refuses](Self::refuses) it.
    pub(crate) fn admit(&self, standing: Standing) -> Result<ShutdownBlocker> {
        // Counted before the check, so that a shutdown either refuses it or waits for it.
        let blocker = self.block_shutdown();
        if self.refuses(standing) { Err(Error::shut_down()) } else { Ok(blocker) }
    }

    pub(crate) fn refuses(&self, standing: Standing) -> bool {
        self.is_closed()
            && match standing {
                Standing::Ordinary => true,
                Standing::LockedBody(began) => began > self.closed_at() || self.is_overdue(),
                Standing::RunningWork(began) => began > self.closed_at(),
            }
    }

    fn is_overdue(&self) -> bool {
        self.is_closed() && self.0.runtime.now() >= self.closed_at() + GRACE
    }

    fn closed_at(&self) -> Instant {
        *self.0.closed_at.get_or_init(|| self.0.runtime.now())
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.0.closed.is_raised()
    }

    /// Resolves when a shutdown ends a wait.
    pub(crate) async fn ends_waiting(&self, standing: Standing) -> Error {
        self.0.closed.raised().await;
        let runtime = &self.0.runtime;
        match standing {
            _ if self.refuses(standing) => {}
            Standing::LockedBody(_) => runtime.sleep(runtime.until(self.closed_at() + GRACE)).await,
            _ => runtime.sleep(GRACE).await,
        }
        Error::shut_down()
    }

    /// Replaces the error of a wait that ended by itself, once a shutdown has had its patience. A
    /// loop of short waits would otherwise never learn of the shutdown.
    pub(crate) fn after_wait(&self, error: Error) -> Error {
        if self.is_overdue() { Error::shut_down() } else { error }
    }

    pub(crate) fn close(&self) {
        self.0.closed.raise();
        self.closed_at();
        self.0.blockers.close();
    }

    pub(crate) async fn drained(&self) {
        self.0.blockers.wait().await;
    }
}

/// See [`Background::must_finish`].
#[allow(missing_debug_implementations, reason = "no user sees it")]
pub struct MustFinish<T: Send + 'static> {
    work: Option<(BoxFuture<'static, T>, ShutdownBlocker)>,
    background: Background,
}

impl<T: Send> Future for MustFinish<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let Some((work, _)) = &mut self.work else { return Poll::Pending };
        let output = ready!(work.as_mut().poll(cx));
        self.work = None;
        Poll::Ready(output)
    }
}

impl<T: Send> Drop for MustFinish<T> {
    fn drop(&mut self) {
        if let Some((work, blocker)) = self.work.take() {
            let keep_running = self.background.clone();
            self.background.runtime().spawn_in_background(async move {
                drop(work.await);
                drop((blocker, keep_running));
            });
        }
    }
}
