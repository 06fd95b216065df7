//! One face for a connection to a single server and to a cluster.

use redis::aio::{ConnectionLike, MultiplexedConnection, PubSubSink};
use redis::{Cmd, Pipeline, RedisFuture, RedisResult, Value};

#[cfg(feature = "cluster")]
use super::cluster;
use super::primary::Primary;
#[cfg(feature = "__simulation")]
use super::simulated::{Wire, send_one};
use crate::store::redis::info::ServerId;

#[derive(Clone)]
pub(in crate::store::redis) enum Connection {
    Single(MultiplexedConnection),
    #[cfg(feature = "cluster")]
    Cluster(cluster::Connection),
    #[cfg(feature = "__simulation")]
    Simulated(std::sync::Arc<dyn Wire>),
}

impl Connection {
    /// Whether it replaces its own broken sockets, and so should outlive a failed command.
    pub(in crate::store::redis) fn mends_itself(&self) -> bool {
        #[cfg(feature = "cluster")]
        if let Self::Cluster(_) = self {
            return true;
        }
        false
    }

    /// Parts a script's reply from the id of the Cluster node that gave it.
    pub(in crate::store::redis) fn read_signature(
        &self,
        reply: Value,
    ) -> (Value, Option<ServerId>) {
        #[cfg(feature = "cluster")]
        if let Self::Cluster(_) = self {
            return super::node::read_signature(reply);
        }
        (reply, None)
    }

    /// Sends a command that has no key to one primary.
    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    pub(in crate::store::redis) async fn on_primary(
        &mut self,
        primary: &Primary,
        command: &Cmd,
    ) -> RedisResult<Value> {
        match self {
            #[cfg(feature = "cluster")]
            Self::Cluster(connection) => cluster::on_primary(connection, primary, command).await,
            one_server => command.query_async(one_server).await,
        }
    }
}

impl ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        match self {
            Self::Single(connection) => connection.req_packed_command(command),
            #[cfg(feature = "cluster")]
            Self::Cluster(connection) => connection.req_packed_command(command),
            #[cfg(feature = "__simulation")]
            Self::Simulated(wire) => Box::pin(send_one(wire, command)),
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
            #[cfg(feature = "__simulation")]
            Self::Simulated(wire) => wire.send(&mut pipeline.cmd_iter()),
        }
    }

    fn get_db(&self) -> i64 {
        match self {
            Self::Single(connection) => connection.get_db(),
            #[cfg(feature = "cluster")]
            Self::Cluster(connection) => connection.get_db(),
            #[cfg(feature = "__simulation")]
            Self::Simulated(_) => 0,
        }
    }
}

/// With `sharded`, a cluster also subscribes to the sharded channel of the same name. That may
/// fail, since Redis 6.2 has no such channels.
pub(in crate::store::redis) enum Subscriber {
    Single(PubSubSink),
    #[cfg(feature = "cluster")]
    Cluster(redis::cluster_async::ClusterConnection),
    #[cfg(feature = "__simulation")]
    Simulated(std::sync::Arc<dyn Wire>),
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
            #[cfg(feature = "__simulation")]
            Self::Simulated(wire) => {
                send_one(wire, redis::cmd("SUBSCRIBE").arg(channel)).await.map(drop)
            }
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
            #[cfg(feature = "__simulation")]
            Self::Simulated(wire) => {
                send_one(wire, redis::cmd("UNSUBSCRIBE").arg(channel)).await.map(drop)
            }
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
