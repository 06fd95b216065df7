//! The Redis back end. An operation becomes a [`Call`] to a Lua script, which a [`Lane`] carries.

mod endpoint;
mod fault;
mod if_held;
mod lane;
mod layout;
mod link;
mod listener;
mod lock;
#[cfg(feature = "queue")]
mod queue;
#[cfg(feature = "idempotency")]
mod record;
mod script;
mod survey;

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use redis::Value;
use tokio::runtime::{Handle, Id};
use tokio::sync::mpsc;

pub(crate) use self::endpoint::Address;
use self::endpoint::{Access, Endpoint};
use self::lane::{Lane, Purpose, Route};
use self::layout::Layout;
use self::listener::Listener;
use self::script::Call;
use super::Reply;
use super::ops::{Notice, Op, Renew, Subject, Topic};
use super::topics::Subscription;
use crate::error::{Error, Result};
use crate::runtime::{Alarm, Background};

/// The client's settings that concern the store.
#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) prefix: String,
    pub(crate) label: String,
    pub(crate) timeout: Duration,
    pub(crate) min_replicas: u32,
    pub(crate) redisson: bool,
    pub(crate) access: Access,
}

pub(crate) trait OnRedis: Op {
    fn call(&self, layout: &Layout) -> Call;
    fn decode(&self, reply: Value) -> Result<Self::Output>;
}

pub(crate) struct Redis {
    settings: Settings,
    layout: Arc<Layout>,
    route: Arc<Route>,
    listener: Arc<Listener>,
    /// Each runtime has its own lanes. A call then never changes threads, and a runtime that is
    /// blocked or gone takes no other's calls with it.
    lanes: RwLock<Vec<(Id, Purpose, Lane)>>,
}

impl Redis {
    pub(super) async fn connect(
        address: Address,
        settings: Settings,
        notices: mpsc::UnboundedSender<Notice>,
        background: &Background,
    ) -> Result<Arc<Self>> {
        let endpoint = Arc::new(Endpoint::new(address, &settings.access, settings.timeout)?);
        let layout = Arc::new(Layout {
            prefix: settings.prefix.clone(),
            client_id: uuid::Uuid::new_v4().simple().to_string(),
            cluster: endpoint.is_cluster(),
            redisson: settings.redisson,
        });
        let route = Arc::new(Route {
            endpoint: endpoint.clone(),
            header: [
                layout.client_channel_prefix(),
                layout.client_id.clone(),
                settings.label.clone(),
            ],
            timeout: settings.timeout,
            min_replicas: settings.min_replicas,
        });
        let (listener, listen) =
            Listener::new(endpoint.clone(), layout.clone(), notices, settings.timeout);
        let redis = Self { settings, layout, route, listener, lanes: RwLock::default() };
        redis.survey().await?;
        background.spawn(listen);
        background.spawn(endpoint.follow_topology());
        redis.listener.warn_if_deaf().await;
        Ok(Arc::new(redis))
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(super) fn is_listening(&self) -> bool {
        self.listener.is_listening()
    }

    pub(super) fn subscribe(&self, topic: Topic<'_>) -> Subscription {
        self.listener.topics.subscribe(self.layout.channel(topic))
    }

    pub(super) fn run<O: OnRedis>(&self, op: O) -> Reply<O::Output> {
        let call = op.call(&self.layout);
        let purpose = if call.urgent.is_some() { Purpose::Renewals } else { Purpose::General };
        self.submit(op, call, purpose)
    }

    pub(super) fn run_replicated<O: OnRedis>(&self, op: O) -> Reply<O::Output> {
        let call = op.call(&self.layout);
        self.submit(op, call, Purpose::Replicated)
    }

    fn submit<O: OnRedis>(&self, op: O, call: Call, purpose: Purpose) -> Reply<O::Output> {
        // The lane bounds a call once it is sent. This bounds its wait to be sent, too. It ends a
        // moment after the lane's bound, so that a retry finds a silent connection discarded.
        let deadline = Instant::now() + self.settings.timeout + Duration::from_millis(20);
        let mut answer = self.lane(purpose).submit(call);
        let mut alarm = Alarm::default();
        let answered = poll_fn(move |cx| match Pin::new(&mut answer).poll(cx) {
            Poll::Ready(Ok(answer)) => Poll::Ready(answer),
            Poll::Ready(Err(_)) => {
                Poll::Ready(Err(Error::unavailable("Redis gave no answer").unanswered()))
            }
            Poll::Pending => alarm
                .poll(cx, deadline)
                .map(|()| Err(fault::classify(fault::timed_out()).unanswered())),
        });
        Box::pin(async move {
            let answer = answered.await?;
            let output = op.decode(answer.value)?;
            if answer.resent { O::resent(output) } else { Ok(output) }
        })
    }

    fn lane(&self, purpose: Purpose) -> Lane {
        let runtime = Handle::current().id();
        let find = |lanes: &[(Id, Purpose, Lane)]| {
            let mut open = lanes.iter().filter(|(_, _, lane)| !lane.is_closed());
            open.find(|(id, kind, _)| (*id, *kind) == (runtime, purpose))
                .map(|found| found.2.clone())
        };
        if let Some(lane) = find(&self.lanes.read()) {
            return lane;
        }
        let mut lanes = self.lanes.write();
        find(&lanes).unwrap_or_else(|| {
            let lane = Lane::open(self.route.clone(), purpose);
            lanes.retain(|(_, _, lane)| !lane.is_closed());
            lanes.push((runtime, purpose, lane.clone()));
            lane
        })
    }
}

fn parse<T: redis::FromRedisValue>(reply: Value) -> Result<T> {
    redis::from_redis_value(reply).map_err(fault::unreadable)
}

impl OnRedis for Renew {
    fn call(&self, layout: &Layout) -> Call {
        let name = &self.claim.name;
        let (script, key) = match self.claim.subject {
            Subject::Lock => (lock::renewal_script(layout), layout.lock(name)),
            #[cfg(feature = "idempotency")]
            Subject::Record => (&record::RECORD, layout.record(name)),
            #[cfg(feature = "queue")]
            Subject::Message => (&queue::CONSUME, layout.queue("leased", name)),
        };
        let call = Call::new(script, [key]).arg("renew");
        let mut call = call.arg(self.claim.owner).arg(self.claim.token).millis(self.ttl);
        call.urgent = Some(self.patience);
        call
    }

    fn decode(&self, reply: Value) -> Result<bool> {
        parse(reply)
    }
}
