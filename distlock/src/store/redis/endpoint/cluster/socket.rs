//! The `redis` crate's cluster client, as a connection and as a subscriber.

use redis::aio::ConnectionLike;
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::{RoutingInfo, SingleNodeRoutingInfo};
use redis::{Cmd, Pipeline, RedisFuture, Value};

use super::node::{Node, read_signature};
use crate::store::redis::endpoint::connection::{Socket, Subscriber};
use crate::store::redis::endpoint::primary::Primary;
use crate::store::redis::info::ServerId;

impl Socket for ClusterConnection<Node> {
    fn send<'a>(&'a self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        Box::pin(async move { self.clone().req_packed_command(command).await })
    }

    fn send_all<'a>(
        &'a self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        Box::pin(async move { self.clone().req_packed_commands(pipeline, offset, count).await })
    }

    /// By address, because a command that is routed by slot goes to some other node while the slot's
    /// own is out of reach, and one without a key is not redirected from there.
    fn send_to<'a>(
        &'a self,
        primary: Option<&Primary>,
        command: &'a Cmd,
    ) -> RedisFuture<'a, Value> {
        let routing = RoutingInfo::SingleNode(match primary.map(|it| it.address.clone()) {
            Some((host, port)) => SingleNodeRoutingInfo::ByAddress { host, port },
            None => SingleNodeRoutingInfo::Random,
        });
        Box::pin(async move { self.clone().route_command(command.clone(), routing).await })
    }

    fn mends_itself(&self) -> bool {
        true
    }

    fn read_signature(&self, reply: Value) -> (Value, Option<ServerId>) {
        read_signature(reply)
    }
}

impl Subscriber for ClusterConnection {
    fn subscribe<'a>(&'a mut self, channel: &'a str, sharded: bool) -> RedisFuture<'a, ()> {
        Box::pin(async move {
            if sharded {
                _ = self.ssubscribe(channel).await;
            }
            ClusterConnection::subscribe(self, channel).await
        })
    }

    fn unsubscribe<'a>(&'a mut self, channel: &'a str, sharded: bool) -> RedisFuture<'a, ()> {
        Box::pin(async move {
            if sharded {
                _ = self.sunsubscribe(channel).await;
            }
            ClusterConnection::unsubscribe(self, channel).await
        })
    }
}
