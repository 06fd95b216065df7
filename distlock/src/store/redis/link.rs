//! A connection that is made when needed, and thrown away when it fails.
//!
//! The `redis` crate's `ConnectionManager` would stay on a silent socket or a demoted primary.
//! A link never sends a command twice; resending is its caller's decision.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use redis::aio::ConnectionLike;
use redis::{Cmd, ErrorKind, RedisError, RedisResult, ServerErrorKind, Value};

use super::endpoint::{Connection, Endpoint};
use super::fault;
use super::script::{Call, Script};

pub(super) struct Link {
    endpoint: Arc<Endpoint>,
    current: Mutex<Option<Arc<Session>>>,
    connecting: tokio::sync::Mutex<()>,
}

pub(super) struct Session {
    connection: Connection,
    /// The endpoint's epoch when it connected.
    epoch: u64,
    /// The hashes of the scripts that were sent whole on this connection.
    scripts: Mutex<BTreeSet<&'static str>>,
}

/// A script call, with the operations that travel in it.
pub(super) struct Eval<'a> {
    pub(super) script: &'static Script,
    /// The arguments that `prelude.lua` reads.
    pub(super) header: &'a [String; 3],
    pub(super) calls: &'a [Call],
    /// A WAIT to send behind it. WAIT covers only the writes of its own connection.
    pub(super) wait: Option<&'a Cmd>,
}

impl Link {
    pub(super) fn new(endpoint: Arc<Endpoint>) -> Self {
        Self { endpoint, current: Mutex::new(None), connecting: tokio::sync::Mutex::new(()) }
    }

    fn existing(&self) -> Option<Arc<Session>> {
        self.current.lock().clone().filter(|session| session.epoch == self.endpoint.epoch())
    }

    pub(super) async fn session(&self, patience: Duration) -> RedisResult<Arc<Session>> {
        if let Some(session) = self.existing() {
            return Ok(session);
        }
        let connect = async {
            let _turn = self.connecting.lock().await;
            if let Some(session) = self.existing() {
                return Ok(session);
            }
            let epoch = self.endpoint.epoch();
            let connection = self.endpoint.connect().await?;
            let session = Arc::new(Session { connection, epoch, scripts: Mutex::default() });
            *self.current.lock() = Some(session.clone());
            Ok(session)
        };
        // Erased, or the nesting of this future's type exceeds the compiler's limit in callers.
        self.endpoint.within(patience, connect.boxed()).await
    }

    /// A session for a command that cannot be sent twice, and so must not be spent on finding out
    /// that the server closed an idle connection.
    pub(super) async fn open_session(&self, patience: Duration) -> RedisResult<Arc<Session>> {
        if let Some(session) = self.existing().filter(|session| !session.connection.mends_itself())
        {
            // A closed connection refuses at once. An open one skips a command that nobody awaits.
            let ping = redis::cmd("PING");
            if let Some(Err(_)) = session.connection().req_packed_command(&ping).now_or_never() {
                self.discard(&session);
            }
        }
        self.session(patience).await
    }

    pub(super) fn discard(&self, session: &Arc<Session>) {
        self.current.lock().take_if(|current| Arc::ptr_eq(current, session));
    }

    /// Awaits a request on `session`, which is discarded if the failure may be the connection's.
    pub(super) async fn watch<T>(
        &self,
        session: &Arc<Session>,
        patience: Duration,
        request: impl Future<Output = RedisResult<T>>,
    ) -> RedisResult<T> {
        let result = self.endpoint.within(patience, request).await;
        if let Err(error) = &result
            && (error.code().is_none() || fault::is_demoted(&error.to_string()))
            && !session.connection.mends_itself()
        {
            self.discard(session);
        }
        result
    }
}

impl Session {
    pub(super) fn connection(&self) -> Connection {
        self.connection.clone()
    }

    /// Runs the script once. Answers with its reply, and with WAIT's if there was one.
    pub(super) async fn eval(&self, eval: &Eval<'_>) -> RedisResult<(Value, Option<Value>)> {
        let hash = eval.script.hash();
        let is_known = !self.scripts.lock().insert(hash);
        // A WAIT also blocks behind a NOSCRIPT, and would leave no time for the second try.
        if is_known && eval.wait.is_none() {
            match self.send(eval, "EVALSHA", hash).await {
                Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {}
                result => return result,
            }
        }
        // Not SCRIPT LOAD, which in Cluster fails while any node is down.
        self.send(eval, "EVAL", eval.script.source).await
    }

    async fn send(
        &self,
        eval: &Eval<'_>,
        verb: &str,
        script: &str,
    ) -> RedisResult<(Value, Option<Value>)> {
        let common_key = eval.calls.iter().find_map(|call| call.common_key.as_deref());
        let keys = || eval.calls.iter().flat_map(Call::keys).chain(common_key.map(str::as_bytes));
        let mut command =
            Cmd::with_capacity(7 + 11 * eval.calls.len(), 176 * (eval.calls.len() + 1));
        command.arg(verb).arg(script).arg(keys().count());
        let header = eval.header.iter().map(String::as_bytes);
        for word in keys().chain(header) {
            command.arg(word);
        }
        eval.calls.iter().for_each(|call| call.write_args(&mut command));
        let mut connection = self.connection();
        let (reply, waited) = match eval.wait {
            None => (connection.req_packed_command(&command).await?, None),
            Some(wait) => {
                // In Cluster a lone WAIT would go to every primary; a pipeline goes to its key's.
                let mut both = redis::pipe();
                both.add_command(command).add_command(wait.clone());
                let mut replies = connection.req_packed_commands(&both, 0, 2).await?.into_iter();
                (replies.next().unwrap_or_default(), replies.next())
            }
        };
        match reply {
            Value::ServerError(error) => Err(RedisError::from(error)),
            reply => Ok((reply, waited)),
        }
    }
}
