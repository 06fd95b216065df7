//! One open connection, and how a script is called on it. It never sends a call twice; resending
//! is its user's decision.

use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::time::Instant;

use parking_lot::Mutex;
use redis::aio::ConnectionLike;
use redis::{Cmd, ErrorKind, RedisError, RedisResult, ServerErrorKind, Value};
use smallvec::SmallVec;

use super::endpoint::Connection;
use super::group::MAX_CALLS;
use super::info::{Info, ServerId};
use super::script::Call;

pub(super) struct Session {
    pub(super) connection: Connection,
    /// The endpoint's epoch when it connected.
    pub(super) epoch: u64,
    pub(super) health: Mutex<Health>,
    /// Since when no request has been answered. Kept only for a connection that mends itself.
    pub(super) failing_since: Mutex<Option<Instant>>,
    /// The hashes of the scripts that were sent whole on this connection.
    scripts: Mutex<BTreeSet<&'static str>>,
    /// Set by [`Self::identify`].
    server: OnceLock<Option<ServerId>>,
}

/// By its latest request, from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Health {
    Answering,
    Silent,
    Broken,
}

/// A script call, with the operations that travel in it.
pub(super) struct Eval<'a> {
    /// The arguments that `header.lua` reads.
    pub(super) header: &'a [String; 3],
    /// At least one, and all of one script.
    pub(super) calls: &'a [Call],
    /// The token counter, which is the last key.
    pub(super) counter: Option<&'a str>,
    /// To send behind it. WAIT covers only the writes of its own connection.
    pub(super) waits: &'a [Cmd],
}

pub(super) struct Evaluated {
    pub(super) reply: Value,
    /// The last WAIT's answer, if there was one.
    pub(super) waited: Option<Value>,
    /// Who has answered, if that is known.
    pub(super) server: Option<ServerId>,
}

impl Eval<'_> {
    fn command(&self, verb: &str, script: &str) -> Cmd {
        // A call whose keys are those of the last one that gave any leaves its own out.
        let mut keyed: Option<&Call> = None;
        let mut repeats = SmallVec::<[bool; MAX_CALLS]>::new();
        let mut key_count = usize::from(self.counter.is_some());
        for call in self.calls {
            let repeats_keys = keyed.is_some_and(|earlier| call.repeats_keys_of(earlier));
            if !repeats_keys {
                keyed = Some(call);
                key_count += call.keys().count();
            }
            repeats.push(repeats_keys);
        }
        let mut command =
            Cmd::with_capacity(7 + 11 * self.calls.len(), 176 * (self.calls.len() + 1));
        command.arg(verb).arg(script).arg(key_count);
        for (call, _) in self.calls.iter().zip(&repeats).filter(|(_, repeats)| !**repeats) {
            for key in call.keys() {
                command.arg(key);
            }
        }
        command.arg(self.counter).arg(self.header.as_slice());
        for (call, repeats_keys) in self.calls.iter().zip(repeats) {
            call.write_args(&mut command, repeats_keys);
        }
        command
    }
}

impl Session {
    pub(super) fn new(connection: Connection, epoch: u64) -> Self {
        Self {
            connection,
            epoch,
            health: Mutex::new(Health::Answering),
            failing_since: Mutex::new(None),
            scripts: Mutex::default(),
            server: OnceLock::new(),
        }
    }

    pub(super) fn connection(&self) -> Connection {
        self.connection.clone()
    }

    /// One that is broken stays so.
    pub(super) fn note(&self, found: Health) {
        let mut health = self.health.lock();
        if *health != Health::Broken {
            *health = found;
        }
    }

    /// Whether its answers say which server they are from. In Cluster each node's connection does.
    pub(super) fn is_identified(&self) -> bool {
        self.server.get().is_some() || self.connection.mends_itself()
    }

    pub(super) async fn identify(&self) -> RedisResult<()> {
        _ = self.server.set(Info::ask_id(&mut self.connection()).await?);
        Ok(())
    }

    /// Runs the script once.
    pub(super) async fn eval(&self, eval: &Eval<'_>) -> RedisResult<Evaluated> {
        let script = eval.calls[0].script;
        let hash = script.hash();
        let is_known = !self.scripts.lock().insert(hash);
        // A WAIT also blocks behind a NOSCRIPT, and would leave no time for the second try.
        if is_known && eval.waits.is_empty() {
            match self.send(eval, "EVALSHA", hash).await {
                Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {}
                result => return result,
            }
        }
        // Not SCRIPT LOAD, which in Cluster fails while any node is down.
        self.send(eval, "EVAL", script.source).await
    }

    async fn send(&self, eval: &Eval<'_>, verb: &str, script: &str) -> RedisResult<Evaluated> {
        let command = eval.command(verb, script);
        let mut connection = self.connection();
        let (reply, waited) = match eval.waits {
            [] => (connection.req_packed_command(&command).await?, None),
            waits => {
                // In Cluster a lone WAIT would go to every primary; a pipeline goes to its key's.
                let mut all = redis::pipe();
                all.add_command(command);
                for wait in waits {
                    all.add_command(wait.clone());
                }
                let mut replies =
                    connection.req_packed_commands(&all, 0, all.len()).await?.into_iter();
                (replies.next().unwrap_or_default(), replies.last())
            }
        };
        let (reply, signer) = connection.read_signature(reply);
        let server = signer.or(self.server.get().copied().flatten());
        match reply {
            Value::ServerError(error) => Err(RedisError::from(error)),
            reply => Ok(Evaluated { reply, waited, server }),
        }
    }
}
