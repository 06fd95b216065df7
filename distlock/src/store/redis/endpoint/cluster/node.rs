//! What keeps the `redis` crate's cluster client from sending a script twice, and says which node
//! has answered.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster_async::Connect;
use redis::{AsyncConnectionConfig, Cmd, IntoConnectionInfo, Pipeline, RedisFuture, Value};

use crate::store::redis::fault::REPLY_LOST;
use crate::store::redis::info::{Info, ServerId};
use crate::store::redis::script::words;

/// The cluster client's connection to one node. That client sends a command again when its
/// connection breaks, which would run `if_held` twice, and it stays on a socket that is silent.
/// This reports an unanswered script as an error that is not retried, and then refuses further
/// commands unsent, as broken, which makes the client reconnect.
#[derive(Clone)]
pub(super) struct Node {
    connection: MultiplexedConnection,
    broken: Arc<AtomicBool>,
    server: Option<ServerId>,
}

/// The cluster client chooses a node and connects to it unseen, so the node's id must travel with the
/// reply. An error stays bare, since the client acts on those.
fn sign(reply: Value, server: Option<ServerId>) -> Value {
    match (reply, server) {
        (reply @ Value::Array(_), Some(ServerId(id))) => {
            Value::Attribute { data: reply.into(), attributes: vec![(Value::Nil, Value::Int(id))] }
        }
        (reply, _) => reply,
    }
}

pub(super) fn read_signature(reply: Value) -> (Value, Option<ServerId>) {
    match reply {
        Value::Attribute { data, attributes } => match attributes[..] {
            [(Value::Nil, Value::Int(id))] => (*data, Some(ServerId(id))),
            _ => (*data, None),
        },
        reply => (reply, None),
    }
}

/// Marks the connection as broken unless its request is answered, also if that is dropped.
struct Unanswered(Option<Arc<AtomicBool>>);

impl Drop for Unanswered {
    fn drop(&mut self) {
        if let Some(broken) = &self.0 {
            broken.store(true, Ordering::Relaxed);
        }
    }
}

fn is_script(command: &Cmd) -> bool {
    words(command).next().is_some_and(|verb| verb.starts_with(b"EVAL"))
}

/// A second copy of a conditional delete would answer that the lock was lost.
fn must_not_repeat(command: &Cmd) -> bool {
    is_script(command) || matches!(words(command).next(), Some(b"DELEX" | b"DELIFEQ"))
}

fn at_most_once<'a, T: 'a>(
    broken: Arc<AtomicBool>,
    must_not_repeat: bool,
    request: RedisFuture<'a, T>,
) -> RedisFuture<'a, T> {
    Box::pin(async move {
        if broken.load(Ordering::Relaxed) {
            return Err(io::Error::from(io::ErrorKind::BrokenPipe).into());
        }
        let mut unanswered = Unanswered(Some(broken));
        match request.await {
            Err(error) if error.code().is_none() && must_not_repeat => {
                Err(redis::make_extension_error(REPLY_LOST.into(), Some(error.to_string())))
            }
            Err(error) if error.code().is_none() => Err(error),
            answered => {
                unanswered.0 = None;
                answered
            }
        }
    })
}

impl ConnectionLike for Node {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        let (is_script, server) = (is_script(command), self.server);
        let request = self.connection.req_packed_command(command);
        let reply = at_most_once(self.broken.clone(), must_not_repeat(command), request);
        Box::pin(async move { Ok(sign(reply.await?, server.filter(|_| is_script))) })
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        let request = self.connection.req_packed_commands(pipeline, offset, count);
        at_most_once(self.broken.clone(), pipeline.cmd_iter().any(must_not_repeat), request)
    }

    fn get_db(&self) -> i64 {
        self.connection.get_db()
    }
}

impl Connect for Node {
    fn connect_with_config<'a, T>(info: T, config: AsyncConnectionConfig) -> RedisFuture<'a, Self>
    where
        T: IntoConnectionInfo + Send + 'a,
    {
        Box::pin(async move {
            let mut connection = MultiplexedConnection::connect_with_config(info, config).await?;
            let server = Info::ask_id(&mut connection).await?;
            Ok(Self { connection, broken: Arc::default(), server })
        })
    }
}
