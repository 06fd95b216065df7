//! What all of a client's connections have in common.

use std::sync::Arc;
use std::time::Duration;

use redis::{RedisResult, Value};

use super::endpoint::Endpoint;
use super::fault;
use super::layout::Layout;
use super::link::{Lending, Link, Sessions};
use super::script::Call;
use super::session::{Eval, Session};
use crate::error::Result;

pub(super) struct Route {
    pub(super) endpoint: Arc<Endpoint>,
    pub(super) layout: Arc<Layout>,
    pub(super) header: [String; 3],
    pub(super) timeout: Duration,
    /// For renewals. It is kept open, and used only from the client's own thread.
    pub(super) lifeline: Arc<Link>,
    sessions: Arc<Sessions>,
}

/// One answer for each operation, and WAIT's if there was one.
pub(super) type Answers = (Vec<Result<Value>>, Option<Value>);

impl Route {
    pub(super) fn new(
        endpoint: Arc<Endpoint>,
        layout: Arc<Layout>,
        label: String,
        timeout: Duration,
    ) -> Self {
        let header = [layout.client_channel_prefix(), layout.client_id.clone(), label];
        let sessions = Arc::<Sessions>::default();
        let lifeline = Arc::new(Link::new(endpoint.clone(), sessions.clone(), Lending::Last));
        Self { endpoint, layout, header, timeout, lifeline, sessions }
    }

    pub(super) fn new_link(&self, lending: Lending) -> Arc<Link> {
        Arc::new(Link::new(self.endpoint.clone(), self.sessions.clone(), lending))
    }

    /// Sends operations that have no token counter, outside any batcher. They must be safe to repeat.
    pub(super) async fn call(
        &self,
        link: &Link,
        calls: &[Call],
    ) -> RedisResult<Vec<Result<Value>>> {
        let eval = Eval { header: &self.header, calls, counter: None, wait: None };
        let send = || async {
            let session = link.session(self.timeout).await?;
            Ok(dispatch(link, &session, self.timeout, &eval).await?.0)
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

/// Runs a script that ends with `dispatch.lua`, once.
pub(super) async fn dispatch(
    link: &Link,
    session: &Arc<Session>,
    patience: Duration,
    eval: &Eval<'_>,
) -> RedisResult<Answers> {
    let (reply, waited) = link.watch(session, patience, session.eval(eval)).await?;
    let read = |value| match value {
        Value::BulkString(message) => {
            let message = String::from_utf8_lossy(&message).into_owned();
            if fault::is_demoted(&message) {
                link.discard(session);
            }
            Err(fault::from_script(message))
        }
        value => Ok(value),
    };
    // Too few answers leave callers unanswered, which they report.
    let values = reply.into_sequence().unwrap_or_default();
    Ok((values.into_iter().map(read).collect(), waited))
}
