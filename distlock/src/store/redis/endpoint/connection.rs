//! One face for a connection, whether it leads to a single server, a cluster or a simulator.

use std::sync::Arc;

use futures_util::stream::BoxStream;
use redis::aio::{ConnectionLike, MultiplexedConnection, PubSubSink};
use redis::{Cmd, Msg, Pipeline, RedisFuture, RedisResult, Value};

use super::primary::Primary;
use crate::store::redis::info::ServerId;

/// What each kind of connection does. The defaults are for one that leads to a single server.
pub(super) trait Socket: Send + Sync {
    fn send<'a>(&'a self, command: &'a Cmd) -> RedisFuture<'a, Value>;

    /// Gives `count` replies, from `offset` on.
    fn send_all<'a>(
        &'a self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>>;

    /// Sends a command that has no key to one primary, or with `None` to any node.
    fn send_to<'a>(&'a self, _: Option<&Primary>, command: &'a Cmd) -> RedisFuture<'a, Value> {
        self.send(command)
    }

    fn database(&self) -> i64 {
        0
    }

    fn mends_itself(&self) -> bool {
        false
    }

    fn read_signature(&self, reply: Value) -> (Value, Option<ServerId>) {
        (reply, None)
    }
}

/// A clone is the same connection.
#[derive(Clone)]
pub(in crate::store::redis) struct Connection(Arc<dyn Socket>);

impl Connection {
    pub(super) fn new(socket: impl Socket + 'static) -> Self {
        Self(Arc::new(socket))
    }

    /// Whether it replaces its own broken sockets, and so should outlive a failed command.
    pub(in crate::store::redis) fn mends_itself(&self) -> bool {
        self.0.mends_itself()
    }

    /// Parts a script's reply from the id of the Cluster node that gave it.
    pub(in crate::store::redis) fn read_signature(
        &self,
        reply: Value,
    ) -> (Value, Option<ServerId>) {
        self.0.read_signature(reply)
    }

    /// Sends a command that has no key to one primary, or with `None` to any node.
    pub(in crate::store::redis) async fn send_to(
        &self,
        primary: Option<&Primary>,
        command: &Cmd,
    ) -> RedisResult<Value> {
        self.0.send_to(primary, command).await?.extract_error()
    }
}

impl ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        self.0.send(command)
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        self.0.send_all(pipeline, offset, count)
    }

    fn get_db(&self) -> i64 {
        self.0.database()
    }
}

impl Socket for MultiplexedConnection {
    fn send<'a>(&'a self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        Box::pin(async move { self.clone().send_packed_command(command).await })
    }

    fn send_all<'a>(
        &'a self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        Box::pin(async move { self.clone().send_packed_commands(pipeline, offset, count).await })
    }

    fn database(&self) -> i64 {
        self.get_db()
    }
}

/// With `sharded`, a cluster also subscribes to the sharded channel of the same name. That may
/// fail, since Redis 6.2 has no such channels.
pub(in crate::store::redis) trait Subscriber: Send {
    fn subscribe<'a>(&'a mut self, channel: &'a str, sharded: bool) -> RedisFuture<'a, ()>;

    fn unsubscribe<'a>(&'a mut self, channel: &'a str, sharded: bool) -> RedisFuture<'a, ()>;
}

/// The stream ends when the connection does.
pub(super) type Subscribed = (Box<dyn Subscriber>, BoxStream<'static, Msg>);

impl Subscriber for PubSubSink {
    fn subscribe<'a>(&'a mut self, channel: &'a str, _: bool) -> RedisFuture<'a, ()> {
        Box::pin(PubSubSink::subscribe(self, channel))
    }

    fn unsubscribe<'a>(&'a mut self, channel: &'a str, _: bool) -> RedisFuture<'a, ()> {
        Box::pin(PubSubSink::unsubscribe(self, channel))
    }
}
