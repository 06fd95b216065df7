//! Sends a group of calls on a session, and splits the reply among them. A `Route` has the settings
//! that all of a client's connections share.

use std::sync::Arc;
use std::time::Duration;

use redis::aio::ConnectionLike;
use redis::{RedisResult, Value};

use super::endpoint::Endpoint;
use super::fault::{self, Meaning};
use super::free::NativeDelete;
use super::info::ServerId;
use super::layout::Layout;
use super::link::{Lending, Link, Sessions};
use super::replicas::{Replicas, Wait};
use super::roster::Roster;
use super::script::Call;
use super::session::{Eval, Evaluated, Session};
use crate::error::{Error, Result};

pub(super) struct Route {
    pub(super) endpoint: Arc<Endpoint>,
    pub(super) layout: Arc<Layout>,
    pub(super) header: [String; 3],
    pub(super) timeout: Duration,
    /// For renewals. It is kept open, and used only from the client's own thread.
    pub(super) lifeline: Arc<Link>,
    pub(super) roster: Roster,
    pub(super) min_replicas: u32,
    pub(super) native_delete: NativeDelete,
    sessions: Arc<Sessions>,
}

#[derive(Default)]
pub(super) struct Answers {
    /// One for each operation.
    pub(super) values: Vec<Result<Value>>,
    /// The last WAIT's, if there was one.
    pub(super) waited: Option<Value>,
    pub(super) server: Option<ServerId>,
}

impl Route {
    pub(super) fn new(
        endpoint: Arc<Endpoint>,
        layout: Arc<Layout>,
        label: String,
        timeout: Duration,
        min_replicas: u32,
    ) -> Self {
        let header = [layout.client_channel_prefix(), layout.client_id.clone(), label];
        let sessions = Arc::<Sessions>::default();
        let lifeline = Arc::new(Link::new(endpoint.clone(), sessions.clone(), Lending::Last));
        Self {
            endpoint,
            layout,
            header,
            timeout,
            lifeline,
            roster: Roster::default(),
            min_replicas,
            native_delete: NativeDelete::default(),
            sessions,
        }
    }

    pub(super) fn new_link(&self, lending: Lending) -> Arc<Link> {
        Arc::new(Link::new(self.endpoint.clone(), self.sessions.clone(), lending))
    }

    /// For work that opens a connection which must not belong to the caller's runtime.
    pub(super) async fn on_own_thread<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let (sender, outcome) = tokio::sync::oneshot::channel();
        self.endpoint.runtime.spawn_in_background(async move { _ = sender.send(work.await) });
        outcome.await.unwrap_or_else(|_| Err(Error::shut_down()))
    }

    pub(super) fn replicas_of(&self, slot: u16) -> Replicas {
        self.roster.replicas_of(self.endpoint.shard_of(slot))
    }

    /// What a write to that slot must wait for.
    pub(super) fn wait_for(&self, slot: u16) -> Option<Wait> {
        Wait::new(self.replicas_of(slot), self.min_replicas)
    }

    /// Sends a group once, as a script or as the command that stands for it.
    pub(super) async fn send(
        &self,
        link: &Link,
        session: &Arc<Session>,
        patience: Duration,
        eval: &Eval<'_>,
    ) -> RedisResult<Answers> {
        let Some(delete) = self.native_delete.command_for(eval.calls) else {
            return dispatch(link, session, patience, eval).await;
        };
        let mut connection = session.connection();
        let deleted = async { connection.req_packed_command(&delete).await?.extract_error() };
        let count = self.native_delete.read(link.watch(session, patience, deleted).await)?;
        Ok(Answers { values: vec![Ok(count)], ..Answers::default() })
    }

    /// Sends operations that have no token counter, outside any batcher. They must be safe to repeat.
    pub(super) async fn call(
        &self,
        link: &Link,
        calls: &[Call],
    ) -> RedisResult<Vec<Result<Value>>> {
        let eval = Eval { header: &self.header, calls, counter: None, waits: &[] };
        let send = || async {
            let session = link.session(self.timeout).await?;
            Ok(dispatch(link, &session, self.timeout, &eval).await?.values)
        };
        match send().await {
            Err(error) if fault::is_cut(&error) => send().await,
            answers => answers,
        }
    }

    pub(super) async fn call_one(&self, link: &Link, call: Call) -> Result<Value> {
        let mut answers = self.call(link, &[call]).await.map_err(fault::classify)?;
        answers.pop().unwrap_or(Ok(Value::Nil))
    }
}

/// Runs a script once. Its reply has one value for each call, in which a string is an error.
async fn dispatch(
    link: &Link,
    session: &Arc<Session>,
    patience: Duration,
    eval: &Eval<'_>,
) -> RedisResult<Answers> {
    let Evaluated { reply, waited, server } =
        link.watch(session, patience, session.eval(eval)).await?;
    let read = |value| match value {
        Value::BulkString(message) => {
            let error = fault::from_script(&String::from_utf8_lossy(&message));
            if fault::meaning_of(&error) == Some(Meaning::Demoted) {
                link.discard(session);
            }
            Err(error)
        }
        value => Ok(value),
    };
    // Too few answers leave callers unanswered, which they report.
    let values = reply.into_sequence().unwrap_or_default();
    Ok(Answers { values: values.into_iter().map(read).collect(), waited, server })
}
