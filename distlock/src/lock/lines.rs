//! All of a client's lines, and a waiter's way into one.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker, ready};
use std::time::Instant;

use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot};

use super::directory::Directory;
use super::driver::{Driver, Exit};
use super::hold::Hold;
use super::line::Event;
use super::waiters::{Terms, Waiter};
use crate::error::{Error, ErrorKind, Result};
use crate::lease::Core;
use crate::runtime::{Alarm, Standing};
use crate::store::Notice;

pub(crate) struct Lines {
    pub(crate) core: Arc<Core>,
    drivers: Arc<Directory<Driver>>,
    waiting: AtomicUsize,
    max_waiters: usize,
}

impl Lines {
    pub(crate) fn new(
        core: Arc<Core>,
        notices: mpsc::UnboundedReceiver<Notice>,
        max_waiters: usize,
    ) -> Arc<Self> {
        let lines =
            Self { core, drivers: Directory::new(), waiting: AtomicUsize::new(0), max_waiters };
        lines.core.background.spawn_for_life(dispatch(lines.drivers.clone(), notices));
        Arc::new(lines)
    }

    /// Joins the name's line. The wait ends with a hold, which the caller must then
    /// [leave](Driver::leave).
    pub(super) fn join(
        &self,
        name: &Arc<str>,
        terms: Terms,
        deadline: Instant,
        standing: Standing,
    ) -> Result<Wait<'_>> {
        // At the limit a caller may still ask, since the lock may be free, but it may not wait.
        let is_past_limit = self.waiting.load(Ordering::Relaxed) >= self.max_waiters;
        let deadline = if is_past_limit { self.core.runtime.now() } else { deadline };
        let new_driver = || Driver::new(self.core.clone(), name.clone(), self.drivers.clone());
        let driver = self.drivers.find_or_add(name, new_driver);
        let (task, outcome) = oneshot::channel();
        let outlasts_shutdown = standing.began().is_some();
        let is_back = self.drivers.is_back(name, || self.core.runtime.now());
        let waiter = Waiter { terms, deadline, outlasts_shutdown, is_back, task };
        let id = driver.join(waiter, standing)?;
        self.waiting.fetch_add(1, Ordering::Relaxed);
        let (outcome, polling) = (Some(outcome), Some(Alarm::default()));
        Ok(Wait { lines: self, driver, id, outcome, polling, is_past_limit })
    }

    /// Whether a task of this client waits for the name.
    #[cfg(feature = "postgres")]
    pub(crate) fn has_waiters(&self, name: &str) -> bool {
        self.drivers.find(name).is_some_and(|driver| driver.has_waiters())
    }

    pub(crate) fn shut_down(&self) {
        for driver in self.drivers.all() {
            driver.send(Event::ShutDown);
        }
    }
}

/// Brings the store's notices to the lines that they concern.
async fn dispatch(drivers: Arc<Directory<Driver>>, mut notices: mpsc::UnboundedReceiver<Notice>) {
    while let Some(notice) = notices.recv().await {
        match notice {
            Notice::Turn { name } => {
                if let Some(driver) = drivers.find(&name) {
                    driver.send(Event::Hinted);
                }
            }
            Notice::Revoked { name, owner } => {
                if let Some(driver) = drivers.find(&name) {
                    driver.revoke(owner);
                }
            }
            Notice::Gap => {
                for driver in drivers.all() {
                    driver.recheck();
                }
            }
        }
    }
}

/// One task's wait in a line. Dropping it leaves the line, or passes on a hold that came too late.
pub(super) struct Wait<'a> {
    lines: &'a Lines,
    driver: Arc<Driver>,
    id: u64,
    outcome: Option<oneshot::Receiver<Result<Arc<Hold>>>>,
    /// Present while this waiter may be the one that polls for its line.
    polling: Option<Alarm>,
    is_past_limit: bool,
}

impl Future for Wait<'_> {
    type Output = Result<(Arc<Driver>, Arc<Hold>)>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { driver, id, polling, outcome, .. } = &mut *self;
        let Some(outcome) = outcome else { return Poll::Pending };
        // First with no waker, or an outcome from its own poll of the line would wake this task while
        // it runs. Tokio answers that by waking another thread, which costs more than the whole lock.
        let mut polled = Poll::Pending;
        if let Some(alarm) = polling {
            polled = outcome.poll_unpin(&mut Context::from_waker(Waker::noop()));
            if driver.poll(*id, cx, alarm).is_ready() {
                *polling = None;
            }
        }
        let outcome = ready!(if polled.is_ready() { polled } else { outcome.poll_unpin(cx) });
        self.outcome = None;
        Poll::Ready(match outcome.unwrap_or_else(|_| Err(Error::shut_down())) {
            Ok(hold) => Ok((self.driver.clone(), hold)),
            Err(error) if self.is_past_limit && error.kind() == ErrorKind::Busy => {
                let limit = self.lines.max_waiters;
                let message = format!("this client has reached its limit of {limit} waiters");
                Err(Error::new(ErrorKind::Busy, message))
            }
            Err(error) => Err(error),
        })
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.lines.waiting.fetch_sub(1, Ordering::Relaxed);
        let Some(mut outcome) = self.outcome.take() else { return };
        self.driver.send(Event::Cancelled(self.id));
        if let Ok(Ok(hold)) = outcome.try_recv() {
            self.driver.leave(&hold, Exit::Finished { tries: 1 });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::FutureExt;

    use crate::Client;

    #[tokio::test]
    async fn no_local_entry_outlives_its_holders_and_waiters() {
        let client = Client::connect("memory://").await.unwrap();
        for name in 0..1000 {
            let lock = client.lock(name.to_string());
            let guard = lock.acquire().await.unwrap();
            assert!(lock.acquire().now_or_never().is_none());
            let (waited, _) = tokio::join!(lock.run(async {}), async { drop(guard) });
            waited.unwrap();
        }
        client.shutdown().await;
        let lines = client.lock("any").lines;
        let emptied = async {
            while !lines.drivers.is_empty() {
                tokio::task::yield_now().await;
            }
        };
        lines.core.runtime.timeout(Duration::from_secs(30), emptied).await.unwrap();
        assert_eq!(lines.waiting.load(std::sync::atomic::Ordering::Relaxed), 0);
    }
}
