//! Where Redis is, and how to connect to it in each topology.

mod access;
#[cfg(feature = "cluster")]
mod cluster;
mod connection;
#[cfg(feature = "cluster")]
mod node;
mod primary;
#[cfg(feature = "sentinel")]
mod sentinel;
#[cfg(feature = "__simulation")]
mod simulated;
mod url;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use redis::{Msg, RedisError, RedisResult};
use tokio::sync::watch;

pub(crate) use self::access::{Access, Credentials};
pub(super) use self::connection::{Connection, Subscriber};
pub(super) use self::primary::Primary;
#[cfg(feature = "__simulation")]
pub use self::simulated::{Transport, Wire};
use self::url::Located;
use super::fault::{self, Meaning};
use crate::error::{Error, Result};
use crate::runtime::Runtime;

/// What the user gave to say where the store is.
#[derive(Clone)]
pub(crate) enum Address {
    Url(String),
    Client(Box<redis::Client>),
    #[cfg(feature = "__simulation")]
    Simulated(Arc<dyn Transport>),
}

pub(super) struct Endpoint {
    topology: Topology,
    access: Access,
    has_logged_in: AtomicBool,
    pub(super) runtime: Runtime,
    /// Rises when the primary moves, which makes every older connection stale.
    epoch: watch::Sender<u64>,
}

#[allow(clippy::large_enum_variant, reason = "a client has one")]
enum Topology {
    Standalone(redis::Client),
    #[cfg(feature = "sentinel")]
    Sentinel(sentinel::Sentinels),
    #[cfg(feature = "cluster")]
    Cluster(cluster::Cluster),
    #[cfg(feature = "__simulation")]
    Simulated(Arc<dyn Transport>),
}

impl Endpoint {
    pub(super) fn new(
        address: Address,
        access: Access,
        timeout: Duration,
        runtime: Runtime,
    ) -> Result<Self> {
        Ok(Self {
            topology: Self::topology(address, &access, timeout)?,
            access,
            has_logged_in: AtomicBool::new(false),
            runtime,
            epoch: watch::Sender::new(0),
        })
    }

    #[cfg_attr(not(any(feature = "cluster", feature = "sentinel")), expect(unused_variables))]
    fn topology(address: Address, access: &Access, timeout: Duration) -> Result<Topology> {
        let located = match address {
            Address::Url(url) => url::parse(&url, access)?,
            Address::Client(client) => Located::Standalone(client.get_connection_info().clone()),
            #[cfg(feature = "__simulation")]
            Address::Simulated(transport) => return Ok(Topology::Simulated(transport)),
        };
        let prepare = |node| {
            let unusable = Error::config(
                "the TLS settings cannot be used: certificates must be in PEM, and need a rediss URL",
            );
            access.prepare(node).map_err(|error| unusable.caused_by(error))
        };
        Ok(match located {
            Located::Standalone(node) => Topology::Standalone(prepare(node)?),
            #[cfg(feature = "sentinel")]
            Located::Sentinel { nodes, primary } => {
                let nodes = nodes.into_iter().map(prepare).collect::<Result<_>>()?;
                Topology::Sentinel(sentinel::Sentinels::new(nodes, primary, access, timeout)?)
            }
            #[cfg(feature = "cluster")]
            Located::Cluster(nodes) => {
                let nodes = nodes.into_iter().map(prepare).collect::<Result<_>>()?;
                Topology::Cluster(cluster::Cluster::new(nodes, access, timeout))
            }
        })
    }

    pub(super) async fn within<T>(
        &self,
        limit: Duration,
        request: impl Future<Output = RedisResult<T>>,
    ) -> RedisResult<T> {
        self.runtime.timeout(limit, request).await.unwrap_or_else(|| Err(fault::timed_out()))
    }

    pub(super) fn is_standalone(&self) -> bool {
        #[cfg(feature = "__simulation")]
        if let Topology::Simulated(_) = self.topology {
            return true;
        }
        matches!(self.topology, Topology::Standalone(_))
    }

    #[cfg(feature = "postgres")]
    pub(super) fn database(&self) -> i64 {
        match &self.topology {
            Topology::Standalone(server) => server.get_connection_info().redis_settings().db(),
            #[cfg(feature = "sentinel")]
            Topology::Sentinel(sentinels) => sentinels.primary_login.db(),
            #[cfg(any(feature = "cluster", feature = "__simulation"))]
            _ => 0,
        }
    }

    pub(super) fn is_cluster(&self) -> bool {
        #[cfg(feature = "cluster")]
        if let Topology::Cluster(_) = self.topology {
            return true;
        }
        false
    }

    pub(super) fn epoch(&self) -> u64 {
        *self.epoch.borrow()
    }

    pub(super) async fn moved_since(&self, epoch: u64) {
        _ = self.epoch.subscribe().wait_for(|&now| now != epoch).await;
    }

    /// Makes every open connection stale.
    pub(super) fn reconnect_all(&self) {
        self.epoch.send_modify(|epoch| *epoch += 1);
    }

    /// Runs for the client's life where something must watch for a failover.
    pub(super) async fn follow_topology(self: Arc<Self>) {
        #[cfg(feature = "sentinel")]
        if let Topology::Sentinel(sentinels) = &self.topology {
            sentinels.follow(&self.epoch, &self.runtime).await;
        }
    }

    /// Tells the slots of different Cluster nodes apart, as far as they were last seen.
    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    pub(super) fn shard_of(&self, slot: u16) -> u16 {
        #[cfg(feature = "cluster")]
        if let Topology::Cluster(cluster) = &self.topology {
            return cluster.shard_of(slot);
        }
        0
    }

    pub(super) async fn primaries(&self, connection: Connection) -> RedisResult<Vec<Primary>> {
        match (&self.topology, connection) {
            #[cfg(feature = "cluster")]
            (Topology::Cluster(cluster), Connection::Cluster(connection)) => {
                cluster.primaries(connection, &self.epoch).await
            }
            _ => Ok(vec![Primary::default()]),
        }
    }

    /// As they were last seen.
    pub(super) fn known_primaries(&self) -> Vec<Primary> {
        #[cfg(feature = "cluster")]
        if let Topology::Cluster(cluster) = &self.topology {
            return cluster.known_primaries();
        }
        vec![Primary::default()]
    }

    /// Brings [`Self::known_primaries`] up to date, by connections of [`Self::connect_to`] if they work.
    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    pub(super) async fn find_primaries(&self, open: Vec<Connection>) -> RedisResult<()> {
        #[cfg(feature = "cluster")]
        if let Topology::Cluster(cluster) = &self.topology {
            return cluster.find_primaries(open).await;
        }
        Ok(())
    }

    /// A connection to that server alone.
    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    pub(super) async fn connect_to(&self, primary: &Primary) -> RedisResult<Connection> {
        #[cfg(feature = "cluster")]
        if let Topology::Cluster(cluster) = &self.topology {
            return cluster.connect_to(primary).await.map(Connection::Single);
        }
        self.connect().await
    }

    /// The caller bounds this, and each command on the connection.
    pub(super) async fn connect(&self) -> RedisResult<Connection> {
        let connection = self.open().await.map_err(|error| self.excuse_rotation(error))?;
        self.has_logged_in.store(true, Ordering::Relaxed);
        Ok(connection)
    }

    async fn open(&self) -> RedisResult<Connection> {
        let server = match &self.topology {
            Topology::Standalone(server) => server.clone(),
            #[cfg(feature = "sentinel")]
            Topology::Sentinel(sentinels) => sentinels.primary(&self.epoch).await?,
            #[cfg(feature = "cluster")]
            Topology::Cluster(cluster) => return cluster.connect().await.map(Connection::Cluster),
            #[cfg(feature = "__simulation")]
            Topology::Simulated(transport) => {
                return Ok(Connection::Simulated(transport.connect().await?.0));
            }
        };
        let mut connection = access::open(&server, self.access.credentials.as_ref()).await?;
        // A server that is full, or has come to want a password, first accepts the connection.
        match redis::cmd("PING").exec_async(&mut connection).await {
            Err(error) if fault::turns_away(&error) => Err(error),
            _ => Ok(Connection::Single(connection)),
        }
    }

    /// Credentials that have worked, and come from a provider, are out of step only for a moment.
    pub(super) fn excuse_rotation(&self, error: RedisError) -> RedisError {
        let rotates =
            self.access.credentials.is_some() && self.has_logged_in.load(Ordering::Relaxed);
        if rotates && fault::meaning(&error) == Meaning::BadLogin {
            return std::io::Error::other("the provider's latest credentials were refused").into();
        }
        error
    }

    /// The stream ends when the connection does. `is_sharded` asks for one that can also take
    /// Cluster's sharded channels.
    pub(super) async fn subscriber(&self, is_sharded: bool) -> RedisResult<Subscribed> {
        self.open_subscriber(is_sharded).await.map_err(|error| self.excuse_rotation(error))
    }

    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    async fn open_subscriber(&self, is_sharded: bool) -> RedisResult<Subscribed> {
        let subscriber = match &self.topology {
            Topology::Standalone(server) => {
                self.access.subscribe(server.get_connection_info()).await?
            }
            #[cfg(feature = "sentinel")]
            Topology::Sentinel(sentinels) => {
                let primary = sentinels.primary(&self.epoch).await?;
                self.access.subscribe(primary.get_connection_info()).await?
            }
            #[cfg(feature = "cluster")]
            Topology::Cluster(cluster) if is_sharded => {
                let (connection, messages) = cluster.sharded_subscriber().await?;
                return Ok((Subscriber::Cluster(connection), messages));
            }
            #[cfg(feature = "cluster")]
            Topology::Cluster(cluster) => cluster.subscriber(&self.runtime).await?,
            #[cfg(feature = "__simulation")]
            Topology::Simulated(transport) => {
                let (wire, messages) = transport.connect().await?;
                return Ok((Subscriber::Simulated(wire), messages));
            }
        };
        let (sink, messages) = subscriber.split();
        Ok((Subscriber::Single(sink), messages.boxed()))
    }
}

type Subscribed = (Subscriber, BoxStream<'static, Msg>);
