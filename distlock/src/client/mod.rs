//! The client: the way in to everything else.

mod admin;
mod builder;
mod default;

use std::fmt;
use std::sync::Arc;

pub use self::builder::{ClientBuilder, Target};
pub use self::default::default_client;
use crate::error::Result;
use crate::lock::{Lines, Lock};

/// A connection to the store, with the watchdog that renews its leases. Clones are cheap and share
/// everything. Make one for each process.
///
/// What a client hands out borrows nothing from it. It reconnects by itself, and can be used from
/// any Tokio runtime.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    lines: Arc<Lines>,
    #[cfg(feature = "idempotency")]
    namesakes: crate::idempotency::Namesakes,
}

impl Client {
    /// Connects with the default settings. See [`ClientBuilder`] for the URL forms.
    ///
    /// # Errors
    ///
    /// As for [`ClientBuilder::connect`].
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, nothing is left behind.
    pub async fn connect(target: impl Into<Target>) -> Result<Self> {
        Self::builder(target).connect().await
    }

    /// Starts to set up a client for a URL, or for your own [`redis::Client`].
    pub fn builder(target: impl Into<Target>) -> ClientBuilder {
        ClientBuilder::new(target.into())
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
        Lock::new(self.0.lines.clone(), names)
    }

    /// A lock that readers share. [`lock`](Self::lock) on the same name is its writer. Readers and
    /// writers stand in one line, so neither starves the other.
    pub fn read_lock(&self, name: impl AsRef<str>) -> Lock {
        self.lock(name).read()
    }

    /// A lock that up to `permits` holders have at a time. Every caller must give the same number.
    pub fn semaphore(&self, name: impl AsRef<str>, permits: u32) -> Lock {
        self.lock(name).permits(permits)
    }

    /// Work that runs once for `key`, however often it is asked for. The `scope` keeps the keys of
    /// different operations, or of different users, apart. A key is 1 to 255 bytes long, and a
    /// scope 1 to 1,024.
    #[cfg(feature = "idempotency")]
    pub fn idempotent(&self, scope: impl AsRef<str>, key: impl AsRef<str>) -> crate::Idempotent {
        crate::Idempotent::new(self.0.lines.leases.clone(), scope.as_ref(), key.as_ref())
    }

    /// [`idempotent`](Self::idempotent) for an annotated function that sets no `scope`.
    #[cfg(feature = "idempotency")]
    #[doc(hidden)]
    pub fn __idempotent_function(
        &self,
        function: crate::idempotency::Function,
        name: &str,
        key: &str,
    ) -> crate::Idempotent {
        let scope = crate::idempotency::default_scope(&function, name);
        self.0.namesakes.note(&scope, function);
        self.idempotent(scope, key)
    }

    /// The queue of this name, for messages of type `T`. A name is any text of 1 to 1,024 bytes.
    #[cfg(feature = "queue")]
    pub fn queue<T>(&self, name: impl AsRef<str>) -> crate::Queue<T> {
        crate::Queue::new(self.0.lines.leases.clone(), name.as_ref())
    }

    /// Shuts this client and its clones down. Returns when every holder has finished and its
    /// release has been sent, so do not await it while you hold one of this client's locks.
    ///
    /// Waiters and new calls fail with `Unavailable`. But idempotent work and `consume` handlers
    /// that are running can take locks and make idempotent calls until they end; each of their
    /// waits lasts at most 5 s more.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped after its first poll, the client stays shut down, and holders still
    /// finish and release. Wrap it in a timeout to bound it.
    pub async fn shutdown(&self) {
        let background = &self.0.lines.leases.background;
        background.close();
        self.0.lines.refuse_waiters();
        background.drained().await;
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}
