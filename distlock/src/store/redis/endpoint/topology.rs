//! What differs between one server, Sentinel and Cluster.

use futures_util::future::BoxFuture;
use redis::RedisFuture;

use super::access::Access;
use super::connection::{Connection, Subscribed};
use super::primary::Primary;

/// The defaults are for a deployment with one primary, which stays at its address.
pub(super) trait Topology: Send + Sync {
    fn connect(&self) -> RedisFuture<'_, Connection>;

    /// `is_sharded` asks for one that can also take Cluster's sharded channels.
    fn subscriber(&self, is_sharded: bool) -> RedisFuture<'_, Subscribed>;

    fn is_standalone(&self) -> bool {
        true
    }

    fn is_cluster(&self) -> bool {
        false
    }

    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    fn database(&self) -> i64 {
        0
    }

    /// Runs for the client's life where something must watch for a failover.
    fn follow(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// Tells the slots of different Cluster nodes apart, as far as they were last seen.
    fn shard_of(&self, _slot: u16) -> u16 {
        0
    }

    /// As they were last seen.
    fn known_primaries(&self) -> Vec<Primary> {
        vec![Primary::default()]
    }

    /// Asks anew, by a connection of [`Self::connect`].
    fn primaries(&self, _: Connection) -> RedisFuture<'_, Vec<Primary>> {
        Box::pin(async { Ok(self.known_primaries()) })
    }

    /// Brings [`Self::known_primaries`] up to date, by connections of [`Self::connect_to`] if they work.
    fn find_primaries(&self, _open: Vec<Connection>) -> RedisFuture<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    /// A connection to that server alone.
    fn connect_to<'a>(&'a self, _: &'a Primary) -> RedisFuture<'a, Connection> {
        self.connect()
    }
}

pub(super) struct Standalone {
    pub(super) server: redis::Client,
    pub(super) access: Access,
}

impl Topology for Standalone {
    fn connect(&self) -> RedisFuture<'_, Connection> {
        Box::pin(self.access.connect(&self.server))
    }

    fn subscriber(&self, _: bool) -> RedisFuture<'_, Subscribed> {
        Box::pin(self.access.subscribe(self.server.get_connection_info()))
    }

    fn database(&self) -> i64 {
        self.server.get_connection_info().redis_settings().db()
    }
}
