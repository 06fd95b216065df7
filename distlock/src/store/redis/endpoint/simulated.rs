//! What a simulator supplies in place of the network.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use redis::{Cmd, Msg, RedisFuture, RedisResult, Value};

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

pub(super) async fn send_one(wire: &Arc<dyn Wire>, command: &Cmd) -> RedisResult<Value> {
    let replies = wire.send(&mut std::iter::once(command));
    Ok(replies.await?.pop().unwrap_or_default())
}
