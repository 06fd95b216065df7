//! Finds the primary through the sentinels, and notices when it moves. The `redis` crate's client
//! only does the first.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::sentinel::{SentinelClientBuilder, SentinelServerType};
use redis::{ConnectionAddr, ErrorKind, RedisConnectionInfo, RedisFuture, RedisResult, TlsMode};
use tokio::sync::watch;

use super::access::{Access, open};
use super::connection::{Connection, Subscribed};
use super::topology::Topology;
use crate::error::Result;
use crate::runtime::Runtime;
use crate::store::redis::fault;

/// An old primary that is still up takes writes until the sentinels demote it, which can take ten
/// seconds, so a broken connection is not enough to learn of a failover.
const CHECK_EVERY: Duration = Duration::from_millis(500);

pub(super) struct Sentinels {
    sentinels: Vec<redis::Client>,
    name: String,
    primary_login: RedisConnectionInfo,
    access: Access,
    timeout: Duration,
    /// The endpoint's.
    epoch: watch::Sender<u64>,
    runtime: Runtime,
    /// The primary's address when it was last looked up.
    known: Mutex<Option<String>>,
    /// The sentinel that answered last. Look-ups start with it, since each silent one costs a second.
    followed: AtomicUsize,
}

impl Topology for Sentinels {
    fn connect(&self) -> RedisFuture<'_, Connection> {
        Box::pin(async { self.access.connect(&self.primary().await?).await })
    }

    fn subscriber(&self, _: bool) -> RedisFuture<'_, Subscribed> {
        Box::pin(async { self.access.subscribe(self.primary().await?.get_connection_info()).await })
    }

    fn is_standalone(&self) -> bool {
        false
    }

    fn database(&self) -> i64 {
        self.primary_login.db()
    }

    fn follow(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.watch_primary())
    }
}

impl Sentinels {
    pub(super) fn new(
        nodes: Vec<redis::Client>,
        name: String,
        access: Access,
        timeout: Duration,
        epoch: watch::Sender<u64>,
        runtime: Runtime,
    ) -> Result<Self> {
        let mut login = RedisConnectionInfo::default();
        if let Some(username) = &access.sentinel_username {
            login = login.set_username(username);
        }
        if let Some(password) = &access.sentinel_password {
            login = login.set_password(password);
        }
        let as_sentinel = |node: &redis::Client| {
            redis::Client::open(
                node.get_connection_info().clone().set_redis_settings(login.clone()),
            )
        };
        Ok(Self {
            sentinels: nodes
                .iter()
                .map(as_sentinel)
                .collect::<RedisResult<_>>()
                .map_err(fault::classify)?,
            name,
            primary_login: nodes[0].get_connection_info().redis_settings().clone(),
            access,
            timeout,
            epoch,
            runtime,
            known: Mutex::new(None),
            followed: AtomicUsize::new(0),
        })
    }

    /// Raises the epoch if the primary is not where it was.
    async fn primary(&self) -> RedisResult<redis::Client> {
        let primary = match self.look_up().await {
            Err(error)
                if error.kind() == ErrorKind::MasterNameNotFoundBySentinel
                    && self.is_unknown().await =>
            {
                return Err((
                    ErrorKind::InvalidClientConfig,
                    "the sentinels monitor no primary of that name",
                )
                    .into());
            }
            primary => primary?,
        };
        let address = primary.get_connection_info().addr().to_string();
        if self.known.lock().replace(address.clone()).is_some_and(|known| known != address) {
            tracing::info!(address, "the sentinels name a new primary");
            self.epoch.send_modify(|epoch| *epoch += 1);
        }
        Ok(primary)
    }

    /// The crate gives each step a second or less, whatever the client's timeout. So a look-up that
    /// times out is repeated for as long as the caller waits.
    async fn look_up(&self) -> RedisResult<redis::Client> {
        loop {
            let login = self.access.login(&self.primary_login).await?;
            match self.builder(&login)?.build()?.async_get_client().await {
                Err(error) if error.is_timeout() => {}
                outcome => return outcome,
            }
        }
    }

    /// A client is built for each look-up, because it keeps connections on the runtime that used it.
    fn builder(&self, login: &RedisConnectionInfo) -> RedisResult<SentinelClientBuilder> {
        let (passed, rest) = self.sentinels.split_at(self.followed.load(Ordering::Relaxed));
        let first = self.sentinels[0].get_connection_info();
        let addresses =
            rest.iter().chain(passed).map(|node| node.get_connection_info().addr().clone());
        let mut builder =
            SentinelClientBuilder::new(addresses, &self.name, SentinelServerType::Master)?
                .set_client_to_redis_db(login.db())
                .set_client_to_redis_protocol(login.protocol())
                .set_client_to_redis_tcp_settings(first.tcp_settings().clone());
        type Setter = fn(SentinelClientBuilder, String) -> SentinelClientBuilder;
        let logins: [(Option<&str>, Setter); 4] = [
            (login.username(), SentinelClientBuilder::set_client_to_redis_username),
            (login.password(), SentinelClientBuilder::set_client_to_redis_password),
            (
                first.redis_settings().username(),
                SentinelClientBuilder::set_client_to_sentinel_username,
            ),
            (
                first.redis_settings().password(),
                SentinelClientBuilder::set_client_to_sentinel_password,
            ),
        ];
        for (value, set) in logins {
            if let Some(value) = value {
                builder = set(builder, value.to_owned());
            }
        }
        if let ConnectionAddr::TcpTls { insecure, .. } = first.addr() {
            let mode = if *insecure { TlsMode::Insecure } else { TlsMode::Secure };
            builder =
                builder.set_client_to_redis_tls_mode(mode).set_client_to_sentinel_tls_mode(mode);
        }
        #[cfg(feature = "tls")]
        if let Some(certificates) = self.access.certificates() {
            builder = builder
                .set_client_to_redis_certificates(certificates.clone())
                .set_client_to_sentinel_certificates(certificates);
        }
        Ok(builder)
    }

    async fn address_by(
        &self,
        sentinel: &mut MultiplexedConnection,
    ) -> RedisResult<Option<String>> {
        let mut ask = redis::cmd("SENTINEL");
        ask.arg("GET-MASTER-ADDR-BY-NAME").arg(&self.name);
        let address: Option<(String, u16)> = ask.query_async(sentinel).await?;
        Ok(address.map(|(host, port)| ConnectionAddr::Tcp(host, port).to_string()))
    }

    /// Tells a mistyped name from a primary that is down.
    async fn is_unknown(&self) -> bool {
        let mut unknown = false;
        for sentinel in &self.sentinels {
            match async { self.address_by(&mut open(sentinel, None).await?).await }.await {
                Ok(Some(_)) => return false,
                Ok(None) => unknown = true,
                Err(_) => {}
            }
        }
        unknown
    }

    /// Asks one sentinel after another, each for as long as it answers.
    async fn watch_primary(&self) {
        let runtime = &self.runtime;
        for (index, sentinel) in self.sentinels.iter().enumerate().cycle() {
            if let Some(Ok(mut connection)) =
                runtime.timeout(self.timeout, open(sentinel, None)).await
            {
                while let Some(Ok(Some(address))) =
                    runtime.timeout(self.timeout, self.address_by(&mut connection)).await
                {
                    self.followed.store(index, Ordering::Relaxed);
                    if self.known.lock().as_ref() != Some(&address) {
                        _ = runtime.timeout(self.timeout, self.primary()).await;
                    }
                    runtime.sleep(CHECK_EVERY).await;
                }
            }
            runtime.sleep(CHECK_EVERY).await;
        }
    }
}
