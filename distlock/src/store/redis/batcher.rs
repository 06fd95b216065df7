//! Carries operations to Redis, those that are pending together in one script call.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::{Cmd, RedisResult, Value};
use tokio::sync::{mpsc, oneshot};

use super::endpoint::Endpoint;
use super::fault;
use super::link::{Eval, Link};
use super::script::Call;
use crate::error::{Error, Result};

/// Groups form only while calls have to wait for one another, so few may be in flight.
const MAX_IN_FLIGHT: usize = 3;
/// With [`MAX_GROUP_BYTES`], keeps a script call to a few milliseconds of the server's time.
const MAX_GROUP: usize = 128;
const MAX_GROUP_BYTES: usize = 256 * 1024;

/// What every batcher of a client has in common.
pub(super) struct Route {
    pub(super) endpoint: Arc<Endpoint>,
    pub(super) header: [String; 3],
    pub(super) timeout: Duration,
    pub(super) min_replicas: u32,
}

/// Each purpose has its own connection, so that none waits behind another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    General,
    Renewals,
    /// Followed by WAIT, which blocks its whole connection.
    Replicated,
}

pub(super) struct CallReply {
    pub(super) value: Value,
    /// The operation may also have run on a connection that then broke.
    pub(super) resent: bool,
}

impl CallReply {
    pub(super) fn parse<T: redis::FromRedisValue>(self) -> Result<T> {
        fault::parse(self.value)
    }

    /// For an operation that ends something and answers whether it was there. An unanswered copy
    /// may be why it is not.
    pub(super) fn was_there(self) -> Result<bool> {
        Ok(self.resent | self.parse::<bool>()?)
    }
}

type ReplyTo = oneshot::Sender<Result<CallReply>>;

/// A connection and the task that feeds it, both on the runtime that started them.
pub(super) struct Batcher {
    pub(super) link: Arc<Link>,
    jobs: mpsc::UnboundedSender<(Call, ReplyTo)>,
}

impl Batcher {
    pub(super) fn start(route: Arc<Route>, purpose: Purpose) -> Self {
        let link = Arc::new(Link::new(route.endpoint.clone()));
        let (jobs, inbox) = mpsc::unbounded_channel();
        // WAIT gives up first, so that its answer arrives within the call's timeout.
        let wait = (purpose == Purpose::Replicated).then(|| {
            let limit = (route.timeout / 2).as_millis().max(1) as u64;
            redis::cmd("WAIT").arg(route.min_replicas).arg(limit).take()
        });
        let runtime = route.endpoint.runtime.clone();
        drop(runtime.spawn(Carrier { route, link: link.clone(), wait }.run(inbox)));
        Self { link, jobs }
    }

    /// Whether its runtime has stopped.
    pub(super) fn is_closed(&self) -> bool {
        self.jobs.is_closed()
    }

    pub(super) fn submit(&self, call: Call) -> oneshot::Receiver<Result<CallReply>> {
        let (caller, answer) = oneshot::channel();
        _ = self.jobs.send((call, caller));
        answer
    }
}

struct Carrier {
    route: Arc<Route>,
    link: Arc<Link>,
    wait: Option<Cmd>,
}

impl Carrier {
    async fn run(self, mut inbox: mpsc::UnboundedReceiver<(Call, ReplyTo)>) {
        // A Cluster script has one slot, and one dead node must not hold up the others.
        let (max_group, max_in_flight) = if self.route.endpoint.is_cluster() {
            (1, usize::MAX)
        } else if self.wait.is_some() {
            // Redis serves a connection's WAITs one after another, so a queue of them only delays.
            (MAX_GROUP, 1)
        } else {
            (MAX_GROUP, MAX_IN_FLIGHT)
        };
        let mut pending = VecDeque::new();
        let mut in_flight = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                Some(()) = in_flight.next() => {}
                job = inbox.recv(), if in_flight.len() < max_in_flight => match job {
                    Some(job) => pending.push_back(job),
                    None => return,
                },
            }
            while in_flight.len() < max_in_flight {
                while pending.len() < max_group
                    && let Ok(job) = inbox.try_recv()
                {
                    pending.push_back(job);
                }
                if pending.is_empty() {
                    break;
                }
                in_flight.push(self.deliver(Group::take(&mut pending, max_group)));
            }
        }
    }

    async fn deliver(&self, mut group: Group) {
        // Connecting past a silent cluster node or sentinel takes a while, and starting again is no
        // quicker. Under a renewal's short deadline it would never end, and every lock be lost.
        if !self.route.endpoint.is_standalone() && group.calls[0].patience.is_some() {
            _ = self.link.session(self.route.timeout).await;
        }
        let patience = group.calls.iter().filter_map(|call| call.patience);
        let deadline =
            self.route.endpoint.runtime.after(patience.fold(self.route.timeout, Duration::min));
        let mut outcome = self.send(&mut group, deadline).await;
        // Most often the server closed an idle connection, which says nothing about a new one.
        if outcome.as_ref().is_err_and(fault::is_cut) {
            outcome = self.send(&mut group, deadline).await;
        }
        let values = outcome.map_err(fault::classify).and_then(|(values, waited)| {
            waited.map_or(Ok(()), |waited| self.check_replicas(waited)).map(|()| values)
        });
        let values = values.unwrap_or_else(|error| vec![Err(error); group.callers.len()]);
        let resent = group.unanswered;
        for (value, caller) in values.into_iter().zip(group.callers) {
            let value = value.map_err(|error| if resent { error.unanswered() } else { error });
            _ = caller.send(value.map(|value| CallReply { value, resent }));
        }
    }

    async fn send(
        &self,
        group: &mut Group,
        deadline: Instant,
    ) -> RedisResult<(Vec<Result<Value>>, Option<Value>)> {
        let left = || self.route.endpoint.runtime.until(deadline);
        let session = self.link.session(left()).await?;
        group.drop_abandoned();
        let Some(script) = group.calls.first().map(|call| call.script) else {
            return Ok((Vec::new(), None));
        };
        let eval = Eval {
            script,
            header: &self.route.header,
            calls: &group.calls,
            wait: self.wait.as_ref(),
        };
        let answer = self.link.watch(&session, left(), session.eval(&eval)).await;
        let (reply, waited) =
            answer.inspect_err(|error| group.unanswered |= fault::is_unanswered(error))?;
        let read = |value| match value {
            Value::BulkString(message) => {
                let message = String::from_utf8_lossy(&message).into_owned();
                if fault::is_demoted(&message) {
                    self.link.discard(&session);
                }
                Err(fault::from_script(message))
            }
            value => Ok(value),
        };
        // Too few answers leave callers unanswered, which they report.
        let values = reply.into_sequence().unwrap_or_default();
        Ok((values.into_iter().map(read).collect(), waited))
    }

    fn check_replicas(&self, waited: Value) -> Result<()> {
        let required = self.route.min_replicas;
        match waited {
            Value::Int(reached) if reached >= i64::from(required) => Ok(()),
            Value::ServerError(error) if !fault::is_demoted(&error.to_string()) => {
                Err(Error::config("`min_replicas` needs WAIT, which Redis refused")
                    .caused_by(redis::RedisError::from(error)))
            }
            _ => Err(Error::unavailable(format!(
                "fewer than the {required} required replicas acknowledged the write in time"
            ))),
        }
    }
}

/// The operations of one script call.
struct Group {
    calls: Vec<Call>,
    callers: Vec<ReplyTo>,
    /// It was sent, and no answer came.
    unanswered: bool,
}

impl Group {
    /// Takes the first job and the others that use its script.
    fn take(pending: &mut VecDeque<(Call, ReplyTo)>, max: usize) -> Self {
        let room = pending.len().min(max);
        let (calls, callers) = (Vec::with_capacity(room), Vec::with_capacity(room));
        let (mut group, mut bytes) = (Self { calls, callers, unanswered: false }, 0);
        for _ in 0..pending.len() {
            let Some((call, caller)) = pending.pop_front() else { break };
            if group.calls.len() < max
                && bytes < MAX_GROUP_BYTES
                && group.calls.first().is_none_or(|first| std::ptr::eq(first.script, call.script))
            {
                bytes += call.args().map(<[u8]>::len).sum::<usize>();
                group.calls.push(call);
                group.callers.push(caller);
            } else {
                pending.push_back((call, caller));
            }
        }
        group
    }

    /// A caller that has given up may have undone its operation already, so that must not run now.
    fn drop_abandoned(&mut self) {
        if self.callers.iter().any(ReplyTo::is_closed) {
            let jobs = self.calls.drain(..).zip(self.callers.drain(..));
            (self.calls, self.callers) = jobs.filter(|(_, caller)| !caller.is_closed()).unzip();
        }
    }
}
