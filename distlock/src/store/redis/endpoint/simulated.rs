//! What a simulator supplies in place of the network.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use redis::{Cmd, Msg, Pipeline, RedisFuture, RedisResult, Value};

use super::connection::{Connection, Socket, Subscribed, Subscriber};
use super::topology::Topology;

/// One process's way to one server.
pub trait Transport: Send + Sync {
    /// A new connection, and what is published to it. The stream ends when the connection does.
    fn connect(&self) -> RedisFuture<'static, (Arc<dyn Wire>, BoxStream<'static, Msg>)>;
}

/// One connection. Dropping it closes it.
pub trait Wire: Send + Sync {
    /// Sends the commands together, and gives a reply for each.
    fn send(
        &self,
        commands: &mut dyn Iterator<Item = &Cmd>,
    ) -> BoxFuture<'static, RedisResult<Vec<Value>>>;
}

impl Topology for Arc<dyn Transport> {
    fn connect(&self) -> RedisFuture<'_, Connection> {
        Box::pin(async { Ok(Connection::new(Transport::connect(&**self).await?.0)) })
    }

    fn subscriber(&self, _: bool) -> RedisFuture<'_, Subscribed> {
        Box::pin(async {
            let (wire, messages) = Transport::connect(&**self).await?;
            Ok((Box::new(wire) as _, messages))
        })
    }
}

impl Socket for Arc<dyn Wire> {
    fn send<'a>(&'a self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        Box::pin(send_one(&**self, command))
    }

    fn send_all<'a>(
        &'a self,
        pipeline: &'a Pipeline,
        _: usize,
        _: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        Wire::send(&**self, &mut pipeline.cmd_iter())
    }
}

impl Subscriber for Arc<dyn Wire> {
    fn subscribe<'a>(&'a mut self, channel: &'a str, _: bool) -> RedisFuture<'a, ()> {
        Box::pin(
            async move { send_one(&**self, redis::cmd("SUBSCRIBE").arg(channel)).await.map(drop) },
        )
    }

    fn unsubscribe<'a>(&'a mut self, channel: &'a str, _: bool) -> RedisFuture<'a, ()> {
        Box::pin(async move {
            send_one(&**self, redis::cmd("UNSUBSCRIBE").arg(channel)).await.map(drop)
        })
    }
}

async fn send_one(wire: &dyn Wire, command: &Cmd) -> RedisResult<Value> {
    let replies = wire.send(&mut std::iter::once(command));
    Ok(replies.await?.pop().unwrap_or_default())
}
