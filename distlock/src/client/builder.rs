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
use crate::limits::{self, Defaults};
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
/// | `postgres://user:password@host:5432/database?sslmode=require` | PostgreSQL | `postgres` |
/// | `memory://` | this process, shared by the client's clones only | |
///
/// Credentials, ports and database numbers are optional. A parameter that only tunes another driver
/// is passed over, and any other is honoured or gives `Config`.
///
/// That also goes for a `,name=value` in a list of hosts. The error gives the parameter's position, and
/// never its name or value, which may be part of a password. `connect` also gives `Config` if the URL's
/// feature is off, or if the server is of another kind than the URL says.
#[derive(Clone)]
#[must_use = "nothing is connected until `connect` is awaited"]
pub struct ClientBuilder {
    target: Target,
    settings: Settings,
    max_waiters: usize,
    defaults: Defaults,
    direct_url: Option<String>,
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    has_default_prefix: bool,
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    pub(crate) may_migrate: bool,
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
    /// Given your `sqlx::PgPool`, it takes transactions from that, and opens a few connections of its
    /// own with the same settings.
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
            sharded: false,
            best_effort: false,
            access: Default::default(),
        };
        Self {
            target,
            settings,
            max_waiters: 100_000,
            defaults: Defaults::default(),
            direct_url: None,
            has_default_prefix: true,
            may_migrate: true,
        }
    }

    /// What every key and channel starts with: `distlock` by default. It is 1 to 255 bytes long
    /// and has no braces. Clients share locks only if they share a prefix.
    ///
    /// It must be set if a PostgreSQL URL or pool picks a schema other than `public`.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.settings.prefix = prefix.into();
        self.has_default_prefix = false;
        self
    }

    /// How [`Client::inspect`] names this client as a holder, in at most 255 bytes: by default
    /// `host:process id`.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.settings.label = label.into();
        self
    }

    /// How long one call to the store may take: 2 s by default, and from 1 ms to 1 h. Behind this
    /// client's own backlog a call waits longer, but only while the store is answering.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// The TTL of every lock, idempotency claim and queue delivery that sets none: from 100 ms to
    /// 24 h, and 30 s by default.
    pub fn default_ttl(mut self, ttl: Duration) -> Self {
        self.defaults.ttl = ttl;
        self
    }

    /// How long a lock is waited for, unless it sets `wait` or `hold_at_least`: 10 s by default.
    /// An idempotent call's duplicate still waits only if it asks to.
    pub fn default_wait(mut self, wait: Duration) -> Self {
        self.defaults.wait = wait;
        self
    }

    /// Says that the address stands for several servers, now or after a resharding. Each call then
    /// has one name, and `if_held` takes only keys that have the name as their hash tag.
    ///
    /// A proxy that has several servers already is found out without this. It changes no key.
    pub fn sharded(mut self) -> Self {
        self.settings.sharded = true;
        self
    }

    /// Logs in with what `provider` gives, in place of the URL's credentials: for IAM, Entra or a
    /// vault. Each of its streams must begin with the credentials of the moment. Open connections
    /// log in anew when they change.
    ///
    /// Once they have worked, credentials that Redis refuses are `Unavailable`, not `Config`.
    pub fn credentials(
        mut self,
        provider: impl ::redis::StreamingCredentialsProvider + 'static,
    ) -> Self {
        self.settings.access.credentials = Some(redis::Credentials(Arc::new(provider)));
        self
    }

    /// Reaches every node of a Cluster at the URL's first host, and at the port that the node
    /// announces. This is for nodes that announce an IP address while their certificate names that
    /// host, as on Azure.
    #[cfg(feature = "cluster")]
    pub fn nodes_at_url_host(mut self) -> Self {
        self.settings.access.nodes_at_url_host = true;
        self
    }

    /// Where the client's own connections to PostgreSQL go, if the pool's go through a pooler: past
    /// it, or to another of its pools. Otherwise open transactions could keep a renewal waiting.
    #[cfg(feature = "postgres")]
    pub fn direct_url(mut self, url: impl Into<String>) -> Self {
        self.direct_url = Some(url.into());
        self
    }

    /// How many tasks may wait for locks at once: 100,000 by default. One more gets a lock that
    /// is free, and else `Busy` with no wait.
    pub fn max_waiters(mut self, max_waiters: usize) -> Self {
        self.max_waiters = max_waiters;
        self
    }

    /// For locks that only save duplicate work, on a Redis that may forget them. The client then
    /// accepts a server that evicts, waits for no replica unless [`min_replicas`](Self::min_replicas)
    /// says so, and does not pause after a restart or a failover. Other stores are not affected.
    ///
    /// A name can then have two holders, and a key's work can run twice.
    pub fn best_effort(mut self) -> Self {
        self.settings.best_effort = true;
        self
    }

    /// Counts a lock's grant, a claim, a result or a message only once this many replicas have it,
    /// even if fewer are online. That costs a grant one more round trip.
    ///
    /// By default a grant waits for none, and the rest for the replicas that are online.
    ///
    /// A grant can take twice the replicas' delay, so keep TTLs far above that. Renewals do not wait behind
    /// it. In Cluster the replicas of the key's own shard count. If the server refuses `WAIT`, the error is
    /// `Config`.
    ///
    /// If too few answer within half the timeout, an acquire keeps trying until its wait ends, and then
    /// gives `Unavailable` and leaves no lock. Between tries it gives the lock back, except in Redisson
    /// mode.
    pub fn min_replicas(mut self, replicas: u32) -> Self {
        self.settings.min_replicas = replicas;
        self
    }

    /// Keeps locks as Redisson does, so that they exclude and wake a Java `RLock` of the same name
    /// and share tokens with its `RFencedLock`.
    ///
    /// A lock's key is then its bare name, processes no longer take turns, and read locks and
    /// semaphores are refused. Clients in this mode do not exclude clients outside it.
    ///
    /// - Other data at a lock's key gives `Config`, unless it is a hash of numbers with a TTL, which is
    ///   mistaken for a holder.
    /// - In Cluster, any braces in a name must form a hash tag.
    /// - The counter can rise by more than one, because a process takes tokens for several waiters at once.
    /// - `inspect` shows the counter as the token, no waiters and no age.
    /// - `force_release` does not tell a Java holder. If it is repeated, it can end the same Java thread's
    ///   next hold.
    pub fn redisson_compatible(mut self) -> Self {
        self.settings.redisson = true;
        self
    }

    /// Trusts this certificate authority, in PEM, in place of the system's, for sentinels and data nodes alike.
    #[cfg(feature = "tls")]
    pub fn root_certificate(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.settings.access.root_certificate = Some(pem.into());
        self
    }

    /// Shows the server this certificate, with its private key, both in PEM.
    #[cfg(feature = "tls")]
    pub fn client_certificate(mut self, pem: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        self.settings.access.client_certificate = Some((pem.into(), key.into()));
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

    /// Connects, and logs a warning if the server refuses subscriptions.
    ///
    /// # Errors
    ///
    /// `Config` for a malformed URL, a bad setting, refused credentials or a Redis that evicts, and `Unavailable` if the
    /// server does not answer. It never falls back to another store.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, nothing is left behind.
    pub async fn connect(self) -> Result<Client> {
        self.start(false).await
    }

    /// Checks the URL and the settings, and succeeds even while the server is down. The client
    /// connects in the background, and calls fail as `connect` would have until it has.
    ///
    /// # Errors
    ///
    /// `Config` for a malformed URL or a bad setting.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, nothing is left behind.
    pub async fn connect_lazy(self) -> Result<Client> {
        self.start(true).await
    }

    async fn start(self, is_lazy: bool) -> Result<Client> {
        self.check()?;
        let background = match &self.target.0 {
            #[cfg(feature = "testing")]
            Place::Test(_, clock) => {
                Background::on(crate::runtime::Runtime::of_this_test(clock.clone()))
            }
            _ => Background::start_thread().await?,
        };
        // Boxed, or its depth would count against the compiler's recursion limit in every caller.
        self.open(background, is_lazy).boxed().await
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
        self.open(Background::on(crate::runtime::Runtime::simulated(process)), false).boxed().await
    }

    async fn open(self, background: Background, is_lazy: bool) -> Result<Client> {
        let Self { target, settings, max_waiters, defaults, direct_url, .. } = self;
        let (notify, notices) = mpsc::unbounded_channel();
        let (runtime, prefix) = (background.runtime().clone(), settings.prefix.clone());
        let label = settings.label.clone();
        let store = match target.0 {
            #[cfg(not(feature = "postgres"))]
            Place::Postgres => {
                return Err(Error::config("this URL needs distlock's feature `postgres`"));
            }
            #[cfg(feature = "postgres")]
            Place::Postgres(address) => {
                use crate::store::postgres;
                if settings.has_any_for_redis() {
                    return Err(Error::config(
                        "an option was given that only Redis has; PostgreSQL takes its credentials \
                         and certificates from the URL or the pool, and its standbys from the server",
                    ));
                }
                let Settings { prefix, label, timeout, .. } = settings;
                let (has_default_prefix, may_migrate) = (self.has_default_prefix, self.may_migrate);
                let settings = postgres::Settings {
                    prefix,
                    has_default_prefix,
                    label,
                    timeout,
                    direct_url,
                    may_migrate,
                };
                postgres::connect(address, settings, is_lazy, notify, &background).await?
            }
            _ if direct_url.is_some() => {
                return Err(Error::config("`direct_url` needs PostgreSQL"));
            }
            Place::Redis(address) => {
                redis::connect(address, settings, is_lazy, notify, &background).await?
            }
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
        Ok(Client::new(Lines::new(
            Core::new(store, background, defaults, prefix, label),
            notices,
            max_waiters,
        )))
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
            return limits::check_ttl(self.defaults.ttl);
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
