//! Where Redis is, and how to connect to it.
//!
//! The `url` says which `topology` is behind the address: one server, `sentinel` or `cluster`. Each gives
//! the same kind of `connection`, and reaches its nodes with the user's `access`.

mod access;
#[cfg(feature = "cluster")]
mod cluster;
mod connection;
mod primary;
#[cfg(feature = "sentinel")]
mod sentinel;
#[cfg(feature = "__simulation")]
mod simulated;
mod topology;
mod url;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use redis::{RedisError, RedisResult};
use tokio::sync::watch;

pub(crate) use self::access::{Access, Credentials};
use self::connection::Subscribed;
pub(super) use self::connection::{Connection, Subscriber};
pub(super) use self::primary::Primary;
#[cfg(feature = "__simulation")]
pub use self::simulated::{Transport, Wire};
use self::topology::{Standalone, Topology};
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
    topology: Box<dyn Topology>,
    /// Whether its credentials come from a provider.
    rotates: bool,
    has_logged_in: AtomicBool,
    pub(super) runtime: Runtime,
    /// Rises when the primary moves, which makes every older connection stale.
    epoch: watch::Sender<u64>,
}

impl Endpoint {
    pub(super) fn new(
        address: Address,
        access: Access,
        timeout: Duration,
        runtime: Runtime,
    ) -> Result<Self> {
        let (rotates, epoch) = (access.credentials.is_some(), watch::Sender::new(0));
        let topology = topology_of(address, access, timeout, &epoch, &runtime)?;
        Ok(Self { topology, rotates, has_logged_in: AtomicBool::new(false), runtime, epoch })
    }

    pub(super) async fn within<T>(
        &self,
        limit: Duration,
        request: impl Future<Output = RedisResult<T>>,
    ) -> RedisResult<T> {
        self.runtime.timeout(limit, request).await.unwrap_or_else(|| Err(fault::timed_out()))
    }

    pub(super) fn is_standalone(&self) -> bool {
        self.topology.is_standalone()
    }

    pub(super) fn is_cluster(&self) -> bool {
        self.topology.is_cluster()
    }

    #[cfg(feature = "postgres")]
    pub(super) fn database(&self) -> i64 {
        self.topology.database()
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

    pub(super) async fn follow_topology(self: Arc<Self>) {
        self.topology.follow().await;
    }

    pub(super) fn shard_of(&self, slot: u16) -> u16 {
        self.topology.shard_of(slot)
    }

    pub(super) async fn primaries(&self, connection: Connection) -> RedisResult<Vec<Primary>> {
        self.topology.primaries(connection).await
    }

    pub(super) fn known_primaries(&self) -> Vec<Primary> {
        self.topology.known_primaries()
    }

    pub(super) async fn find_primaries(&self, open: Vec<Connection>) -> RedisResult<()> {
        self.topology.find_primaries(open).await
    }

    /// The caller bounds this, and each command on the connection.
    pub(super) async fn connect(&self) -> RedisResult<Connection> {
        self.note_login(self.topology.connect().await)
    }

    /// The same, to that server alone.
    pub(super) async fn connect_to(&self, primary: &Primary) -> RedisResult<Connection> {
        self.note_login(self.topology.connect_to(primary).await)
    }

    pub(super) async fn subscriber(&self, is_sharded: bool) -> RedisResult<Subscribed> {
        self.topology.subscriber(is_sharded).await.map_err(|error| self.excuse_rotation(error))
    }

    fn note_login(&self, opened: RedisResult<Connection>) -> RedisResult<Connection> {
        let connection = opened.map_err(|error| self.excuse_rotation(error))?;
        self.has_logged_in.store(true, Ordering::Relaxed);
        Ok(connection)
    }

    /// Credentials that have worked, and come from a provider, are out of step only for a moment.
    pub(super) fn excuse_rotation(&self, error: RedisError) -> RedisError {
        let may_have_rotated = self.rotates && self.has_logged_in.load(Ordering::Relaxed);
        if may_have_rotated && fault::meaning(&error) == Meaning::BadLogin {
            return std::io::Error::other("the provider's latest credentials were refused").into();
        }
        error
    }
}

#[cfg_attr(not(any(feature = "cluster", feature = "sentinel")), expect(unused_variables))]
fn topology_of(
    address: Address,
    access: Access,
    timeout: Duration,
    epoch: &watch::Sender<u64>,
    runtime: &Runtime,
) -> Result<Box<dyn Topology>> {
    let located = match address {
        Address::Url(url) => url::parse(&url, &access)?,
        Address::Client(client) => Located::Standalone(client.get_connection_info().clone()),
        #[cfg(feature = "__simulation")]
        Address::Simulated(transport) => return Ok(Box::new(transport)),
    };
    let prepare = |node| {
        let unusable = Error::config(
            "the TLS settings cannot be used: certificates must be in PEM, and need a rediss URL",
        );
        access.prepare(node).map_err(|error| unusable.caused_by(error))
    };
    let (epoch, runtime) = (epoch.clone(), runtime.clone());
    Ok(match located {
        Located::Standalone(node) => Box::new(Standalone { server: prepare(node)?, access }),
        #[cfg(feature = "sentinel")]
        Located::Sentinel { nodes, primary } => {
            let nodes = nodes.into_iter().map(prepare).collect::<Result<_>>()?;
            Box::new(sentinel::Sentinels::new(nodes, primary, access, timeout, epoch, runtime)?)
        }
        #[cfg(feature = "cluster")]
        Located::Cluster(nodes) => {
            let nodes = nodes.into_iter().map(prepare).collect::<Result<_>>()?;
            Box::new(cluster::Cluster::new(nodes, access, timeout, epoch, runtime))
        }
    })
}
