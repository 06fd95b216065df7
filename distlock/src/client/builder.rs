//! A client's settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::mpsc;

use super::handle::Client;
use super::target::{Place, Target};
use crate::error::{Error, Result};
use crate::lease::Core;
use crate::lock::Lines;
use crate::runtime::Background;
use crate::store::memory::Memory;
use crate::store::redis::{self, Settings};

const MAX_TIMEOUT: Duration = Duration::from_secs(60 * 60);
const MAX_TEXT_BYTES: usize = 255;

/// Sets up a [`Client`]. Made by [`Client::builder`].
///
/// | URL | store | feature |
/// |---|---|---|
/// | `redis://user:password@host:6379/0` | one server | |
/// | `redis+unix:///run/redis.sock?db=0&user=u&pass=p` | one server, by a Unix socket | |
/// | `redis+sentinel://user:password@a:26379,b:26379/primary-name/0` | Sentinel | `sentinel` |
/// | `redis+cluster://user:password@a:6379,b:6379` | Cluster | `cluster` |
/// | `rediss://`, `rediss+sentinel://`, `rediss+cluster://` | the same over TLS | `tls` |
/// | `memory://` | this process, shared by the client's clones only | |
///
/// Credentials, ports and database numbers are optional.
#[derive(Clone)]
#[must_use = "nothing is connected until `connect` is awaited"]
pub struct ClientBuilder {
    target: Target,
    settings: Settings,
    max_waiters: usize,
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

    /// Starts to set up a client for a URL, or for your own [`redis::Client`](::redis::Client).
    pub fn builder(target: impl Into<Target>) -> ClientBuilder {
        ClientBuilder::new(target.into())
    }
}

impl ClientBuilder {
    fn new(target: Target) -> Self {
        let settings = Settings {
            prefix: "distlock".into(),
            label: format!("{}:{}", gethostname::gethostname().display(), std::process::id()),
            timeout: Duration::from_secs(2),
            min_replicas: 0,
            redisson: false,
            access: Default::default(),
        };
        Self { target, settings, max_waiters: 100_000 }
    }

    /// What every key and channel starts with: `distlock` by default. It is 1 to 255 bytes long
    /// and has no braces. Clients share locks only if they share a prefix.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.settings.prefix = prefix.into();
        self
    }

    /// How [`Client::inspect`] names this client as a holder, in at most 255 bytes: by default
    /// `host:process id`.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.settings.label = label.into();
        self
    }

    /// How long one call to the store may take: 2 s by default, and from 1 ms to 1 h.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// How many tasks may wait for locks at once: 100,000 by default. One more gets a lock that
    /// is free, and else `Busy` with no wait.
    pub fn max_waiters(mut self, max_waiters: usize) -> Self {
        self.max_waiters = max_waiters;
        self
    }

    /// Counts a grant, an idempotency claim or a stored result only once this many replicas have
    /// it. That costs a grant or a claim one more round trip. The default is zero.
    pub fn min_replicas(mut self, replicas: u32) -> Self {
        self.settings.min_replicas = replicas;
        self
    }

    /// Keeps locks as Redisson does, so that they exclude and wake a Java `RLock` of the same name
    /// and share tokens with its `RFencedLock`.
    ///
    /// A lock's key is then its bare name, processes no longer take turns, and read locks and
    /// semaphores are refused. Clients in this mode do not exclude clients outside it.
    pub fn redisson_compatible(mut self) -> Self {
        self.settings.redisson = true;
        self
    }

    /// Trusts this certificate authority, in PEM, in place of the system's.
    #[cfg(feature = "tls")]
    pub fn root_certificate(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.settings.access.root_certificate = Some(pem.into());
        self
    }

    /// Shows the server this certificate, with its private key, both in PEM.
    #[cfg(feature = "tls")]
    pub fn client_certificate(mut self, pem: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        let certificate =
            ::redis::ClientTlsConfig { client_cert: pem.into(), client_key: key.into() };
        self.settings.access.client_certificate = Some(certificate);
        self
    }

    /// The ACL user for the sentinels. The URL's credentials are for the primary only.
    #[cfg(feature = "sentinel")]
    pub fn sentinel_username(mut self, username: impl Into<String>) -> Self {
        self.settings.access.sentinel_username = Some(username.into());
        self
    }

    /// The password for the sentinels. The URL's credentials are for the primary only.
    #[cfg(feature = "sentinel")]
    pub fn sentinel_password(mut self, password: impl Into<String>) -> Self {
        self.settings.access.sentinel_password = Some(password.into());
        self
    }

    /// Connects, and logs a warning if the server can evict locks or refuses subscriptions.
    ///
    /// # Errors
    ///
    /// `Config` for a malformed URL, a bad setting or refused credentials, and `Unavailable` if the
    /// server does not answer. It never falls back to another store.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, nothing is left behind.
    pub async fn connect(self) -> Result<Client> {
        self.check()?;
        let background = match &self.target.0 {
            #[cfg(feature = "testing")]
            Place::Test(_, clock) => {
                Background::on(crate::runtime::Runtime::of_this_test(clock.clone()))
            }
            _ => Background::start_thread().await?,
        };
        // Boxed, or its depth would count against the compiler's recursion limit in every caller.
        self.open(background).boxed().await
    }

    /// Connects a simulated process, whatever the target was.
    #[cfg(feature = "__simulation")]
    #[doc(hidden)]
    pub async fn __simulate(
        mut self,
        process: Arc<dyn crate::runtime::Simulation>,
        transport: Arc<dyn redis::Transport>,
    ) -> Result<Client> {
        self.target = Target(Place::Redis(redis::Address::Simulated(transport)));
        self.open(Background::on(crate::runtime::Runtime::simulated(process))).boxed().await
    }

    async fn open(self, background: Background) -> Result<Client> {
        let (Self { target, settings, max_waiters }, (notify, notices)) =
            (self, mpsc::unbounded_channel());
        let runtime = background.runtime().clone();
        let store = match target.0 {
            Place::Redis(address) => redis::connect(address, settings, notify, &background).await?,
            _ if settings.redisson || settings.min_replicas > 0 => {
                return Err(Error::config(
                    "`memory://` has no replicas and no other clients: `min_replicas` and \
                     `redisson_compatible` need Redis",
                ));
            }
            Place::Memory => Arc::<Memory>::default().connect(settings.label, notify, runtime),
            #[cfg(feature = "testing")]
            Place::Test(memory, _) => memory.connect(settings.label, notify, runtime),
        };
        Ok(Client::new(Lines::new(Core::new(store, background), notices, max_waiters)))
    }

    fn check(&self) -> Result<()> {
        let Settings { prefix, label, timeout, .. } = &self.settings;
        let fault = if !(1..=MAX_TEXT_BYTES).contains(&prefix.len()) || prefix.contains(['{', '}'])
        {
            "the prefix must be 1 to 255 bytes long and have no braces"
        } else if label.len() > MAX_TEXT_BYTES {
            "the label must be at most 255 bytes long"
        } else if !(Duration::from_millis(1)..=MAX_TIMEOUT).contains(timeout) {
            "the timeout must be from 1 ms to 1 h"
        } else if self.max_waiters == 0 {
            "`max_waiters` must be at least 1"
        } else {
            return Ok(());
        };
        Err(Error::config(fault))
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder")
            .field("prefix", &self.settings.prefix)
            .field("timeout", &self.settings.timeout)
            .finish_non_exhaustive()
    }
}
