//! The client itself.

use std::fmt;
use std::sync::Arc;

use crate::lease::Core;
use crate::lock::{Lines, Lock};

/// A connection to the store, with the watchdog that renews its leases. Clones are cheap and share
/// everything. Make one for each process.
///
/// What a client hands out borrows nothing from it. It reconnects by itself, and can be used from
/// any Tokio runtime.
#[derive(Clone)]
pub struct Client(pub(super) Arc<Lines>);

impl Client {
    pub(super) fn new(lines: Arc<Lines>) -> Self {
        Self(lines)
    }

    pub(crate) fn core(&self) -> &Arc<Core> {
        &self.0.core
    }

    /// The lock of this name, which has one holder at a time. A name is any text of 1 to 1,024
    /// bytes.
    pub fn lock(&self, name: impl AsRef<str>) -> Lock {
        self.lock_all([name])
    }

    /// A lock on 1 to 64 names at once. Their order and any repeats do not matter: callers cannot
    /// deadlock. It has one wait for all of them, holds none after a failure, and is lost when any
    /// one is. A lease that is not renewed counts from when its own name was won.
    pub fn lock_all(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Lock {
        Lock::new(self.0.clone(), names)
    }

    /// A lock that readers share. [`lock`](Self::lock) on the same name is its writer. Readers and
    /// writers stand in one line, so neither starves the other.
    pub fn read_lock(&self, name: impl AsRef<str>) -> Lock {
        self.lock(name).read()
    }

    /// A lock that up to `permits` holders have at a time. Every caller must give the same number.
    ///
    /// Each call to Redis takes time in proportion to the name's holders.
    pub fn semaphore(&self, name: impl AsRef<str>, permits: u32) -> Lock {
        self.lock(name).permits(permits)
    }

    /// Work that runs once for `key`, however often it is asked for. The `scope` keeps the keys of
    /// different operations, or of different users, apart. A key is 1 to 255 bytes long, and a
    /// scope 1 to 1,024.
    #[cfg(feature = "idempotency")]
    pub fn idempotent(
        &self,
        scope: impl AsRef<str>,
        key: impl AsRef<str>,
    ) -> crate::idempotency::Idempotent {
        crate::idempotency::Idempotent::new(self.core().clone(), scope.as_ref(), key.as_ref())
    }

    /// The queue of this name, for messages of type `T`. A name is any text of 1 to 1,024 bytes.
    #[cfg(feature = "queue")]
    pub fn queue<T>(&self, name: impl AsRef<str>) -> crate::queue::Queue<T> {
        crate::queue::Queue::new(self.core().clone(), name.as_ref())
    }

    /// The workflow of this name, whose `work` is finished even if its caller or its process is gone. A
    /// name is any text of 1 to 255 bytes, and every process must give it the same work.
    #[cfg(all(feature = "idempotency", feature = "queue"))]
    pub fn workflow<I, T, E, F>(
        &self,
        name: impl AsRef<str>,
        work: impl Fn(I) -> F + Send + Sync + 'static,
    ) -> crate::workflow::Workflow<I, T, E>
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        let work = move |input| futures_util::FutureExt::boxed(work(input));
        crate::workflow::Workflow::new(self.core(), name.as_ref(), Arc::new(work))
    }

    /// Runs `work` with a [`transaction`](crate::transaction) that is always rolled back. That lets a
    /// test call a function which is written for transactional work, and look at its writes.
    ///
    /// # Errors
    ///
    /// `Config` unless the client is of PostgreSQL, and inside transactional work.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, the transaction is rolled back too.
    #[cfg(all(feature = "testing", feature = "postgres"))]
    pub async fn with_rollback<F: Future>(&self, work: F) -> Result<F::Output, crate::Error> {
        let claimed = self.idempotent("", "").transactional().unclaimed()?;
        let output = claimed.protect(Box::pin(work)).await?;
        claimed.finish(crate::idempotency::Outcome::Error).await?;
        Ok(output)
    }

    /// Shuts this client and its clones down. Returns when every holder has finished and its
    /// release has been sent, so do not await it while you hold one of this client's locks.
    ///
    /// Waiters and new calls fail with `Unavailable`. But idempotent work and `consume` handlers
    /// that are running can take locks and make idempotent calls until they end; each of their
    /// waits lasts at most 5 s more. The body of a lock's attribute or layer can do so for the
    /// shutdown's first 5 s.
    ///
    /// Once the shutdown is 5 s old, a shorter wait that runs out gives `Unavailable` too.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped after its first poll, the client stays shut down, and holders still
    /// finish and release. Wrap it in a timeout to bound it.
    pub async fn shutdown(&self) {
        self.refuse_new_calls();
        self.core().background.drained().await;
        self.core().store.locks.close().await;
    }

    pub(super) fn refuse_new_calls(&self) {
        self.core().background.close();
        self.0.shut_down();
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}
