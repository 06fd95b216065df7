//! One face for a connection to a single server and to a cluster.

use redis::aio::{ConnectionLike, MultiplexedConnection, PubSubSink};
use redis::{Cmd, Pipeline, RedisFuture, RedisResult, Value};

#[cfg(feature = "cluster")]
use super::cluster;

#[derive(Clone)]
pub(in crate::store::redis) enum Connection {
    Single(MultiplexedConnection),
    #[cfg(feature = "cluster")]
    Cluster(cluster::Connection),
}

/// A server that holds locks. The default is whichever serves the first slot, or else any node.
#[derive(Default)]
#[cfg_attr(not(feature = "cluster"), expect(dead_code))]
pub(in crate::store::redis) struct Primary {
    pub(super) slot: u16,
    pub(super) address: Option<(String, u16)>,
}

impl Connection {
    /// Whether it replaces its own broken sockets, and so should outlive a failed command.
    pub(in crate::store::redis) fn mends_itself(&self) -> bool {
        !matches!(self, Self::Single(_))
    }

    /// Sends a command that has no key to one primary.
    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    pub(in crate::store::redis) async fn on_primary(
        &mut self,
        primary: &Primary,
        command: &Cmd,
    ) -> RedisResult<Value> {
        match self {
            Self::Single(connection) => command.query_async(connection).await,
            #[cfg(feature = "cluster")]
            Self::Cluster(connection) => cluster::on_primary(connection, primary, command).await,
        }
    }

    pub(in crate::store::redis) async fn primaries(&mut self) -> RedisResult<Vec<Primary>> {
        match self {
            Self::Single(_) => Ok(vec![Primary::default()]),
            #[cfg(feature = "cluster")]
            Self::Cluster(connection) => cluster::primaries(connection).await,
        }
    }
}

impl ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        match self {
            Self::Single(connection) => connection.req_packed_command(command),
            #[cfg(feature = "cluster")]
            Self::Cluster(connection) => connection.req_packed_command(command),
        }
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        match self {
            Self::Single(connection) => connection.req_packed_commands(pipeline, offset, count),
            #[cfg(feature = "cluster")]
            Self::Cluster(connection) => connection.req_packed_commands(pipeline, offset, count),
        }
    }

    fn get_db(&self) -> i64 {
        match self {
            Self::Single(connection) => connection.get_db(),
            #[cfg(feature = "cluster")]
            Self::Cluster(connection) => connection.get_db(),
        }
    }
}

/// With `sharded`, a cluster also subscribes to the sharded channel of the same name. That may
/// fail, since Redis 6.2 has no such channels.
pub(in crate::store::redis) enum Subscriber {
    Single(PubSubSink),
    #[cfg(feature = "cluster")]
    Cluster(redis::cluster_async::ClusterConnection),
}

#[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
impl Subscriber {
    pub(in crate::store::redis) async fn subscribe(
        &mut self,
        channel: &str,
        sharded: bool,
    ) -> RedisResult<()> {
        match self {
            Self::Single(sink) => sink.subscribe(channel).await,
            #[cfg(feature = "cluster")]
            Self::Cluster(connection) => {
                if sharded {
                    _ = connection.ssubscribe(channel).await;
                }
                connection.subscribe(channel).await
            }
        }
    }

    pub(in crate::store::redis) async fn unsubscribe(
        &mut self,
        channel: &str,
        sharded: bool,
    ) -> RedisResult<()> {
        match self {
            Self::Single(sink) => sink.unsubscribe(channel).await,
            #[cfg(feature = "cluster")]
            Self::Cluster(connection) => {
                if sharded {
                    _ = connection.sunsubscribe(channel).await;
                }
                connection.unsubscribe(channel).await
            }
        }
    }
}
