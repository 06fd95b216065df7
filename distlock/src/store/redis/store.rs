//! The Redis store of one client. It owns the batchers, and picks one for each call.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::{Mutex, RwLock};
use tokio::sync::mpsc;

use super::batcher::Batcher;
use super::endpoint::{Access, Address, Endpoint};
use super::fault;
use super::group::CallReply;
use super::layout::{Layout, slot};
use super::link::{Lending, Link};
use super::listener::Listener;
use super::lookout::Starter;
use super::route::Route;
use super::script::{Call, Script};
use super::survey::Survey;
use crate::error::Result;
use crate::runtime::{Executor, Runtime};
use crate::store::LARGE;
use crate::store::lease::{Renew, Reply};
use crate::store::lock::Notice;

/// The client's settings that concern the store.
#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) prefix: String,
    pub(crate) label: String,
    pub(crate) timeout: Duration,
    pub(crate) min_replicas: u32,
    pub(crate) redisson: bool,
    pub(crate) sharded: bool,
    pub(crate) best_effort: bool,
    pub(crate) access: Access,
}

#[cfg(feature = "postgres")]
impl Settings {
    pub(crate) fn has_any_for_redis(&self) -> bool {
        self.min_replicas > 0 || self.redisson || self.sharded || self.access.has_any()
    }
}

pub(super) struct RedisStore {
    pub(super) layout: Arc<Layout>,
    pub(super) route: Arc<Route>,
    pub(super) survey: Arc<Survey>,
    pub(super) listener: Arc<Listener>,
    #[cfg(feature = "idempotency")]
    pub(super) large_reads: Arc<crate::store::reads::SharedReads>,
    /// The size of each queue's last message, if that was large. The next is expected to be alike.
    #[cfg(feature = "queue")]
    pub(super) large_queues: Arc<Mutex<std::collections::HashMap<Arc<str>, usize>>>,
    /// The owners of requests that have found a line long, and so name its tail's keys.
    pub(super) in_long_lines: Mutex<HashSet<u64>>,
    /// One for each lane and Cluster shard, so that a slow node holds up no other.
    batchers: RwLock<Vec<(Lane, u16, Batcher)>>,
}

/// Each has a connection of its own, so that none waits behind another.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Lane {
    /// A call then never changes threads, and a runtime that is blocked or gone takes no other's
    /// calls with it.
    executor: Executor,
    purpose: Purpose,
    is_large: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    General,
    Renewals,
    /// Followed by WAIT, which blocks its whole connection.
    Replicated,
}

impl RedisStore {
    /// Opens no connection. Also gives the listener's task and the lookout's.
    pub(super) fn new(
        address: Address,
        settings: Settings,
        notices: mpsc::UnboundedSender<Notice>,
        runtime: &Runtime,
    ) -> Result<(Arc<Self>, impl Future<Output = ()> + use<>, impl Future<Output = ()> + use<>)>
    {
        let Settings {
            prefix,
            label,
            timeout,
            min_replicas,
            redisson,
            sharded,
            best_effort,
            access,
        } = settings;
        let endpoint = Arc::new(Endpoint::new(address, access, timeout, runtime.clone())?);
        let layout = Arc::new(Layout::new(prefix, runtime.unique_id(), redisson));
        let route = Arc::new(Route::new(endpoint, layout.clone(), label, timeout, min_replicas));
        let (listener, listen) = Listener::new(route.clone(), notices.clone());
        let (starter, look_out) = Starter::new(notices, best_effort);
        let store = Self {
            layout,
            survey: Arc::new(Survey::new(route.clone(), starter, sharded)),
            route,
            listener,
            #[cfg(feature = "idempotency")]
            large_reads: Arc::default(),
            #[cfg(feature = "queue")]
            large_queues: Arc::default(),
            in_long_lines: Mutex::default(),
            batchers: RwLock::default(),
        };
        Ok((Arc::new(store), listen, look_out))
    }

    /// Asks who is behind the caller's connection, so that its first lock need not.
    pub(super) async fn meet(&self) -> Result<()> {
        if !self.route.roster.is_kept() {
            return Ok(());
        }
        let (link, timeout) = (self.link(), self.route.timeout);
        let session = link.session(timeout).await.map_err(fault::classify)?;
        link.identify(&session, timeout).await.map_err(fault::classify)
    }

    pub(super) fn run<T>(
        &self,
        call: Call,
        read: impl FnOnce(CallReply) -> Result<T> + Send + 'static,
    ) -> Reply<T> {
        self.submit(Purpose::General, call, read)
    }

    /// For a call that writes. It fails unless the replicas have that write, and with it every
    /// earlier one.
    pub(super) fn run_replicated<T>(
        &self,
        call: Call,
        read: impl FnOnce(CallReply) -> Result<T> + Send + 'static,
    ) -> Reply<T> {
        let purpose = if self.may_wait(&call) { Purpose::Replicated } else { Purpose::General };
        self.submit(purpose, call, read)
    }

    /// The same for a write that begins something, and so is better not made than left unconfirmed.
    #[cfg(any(feature = "idempotency", feature = "queue"))]
    pub(super) fn run_confirmed<T: 'static>(
        &self,
        call: Call,
        read: impl FnOnce(CallReply) -> Result<T> + Send + 'static,
    ) -> Reply<T> {
        use super::replicas::{Replicas, wait_is_forbidden};
        match self.route.replicas_of(self.slot_of(&call)) {
            Replicas::Forbidden => Box::pin(async { Err(wait_is_forbidden()) }),
            _ => self.run_replicated(call, read),
        }
    }

    /// Until the server was first reached, nothing is known of its replicas.
    pub(super) fn may_wait(&self, call: &Call) -> bool {
        self.survey.known().is_none() || self.route.wait_for(self.slot_of(call)).is_some()
    }

    pub(super) fn slot_of(&self, call: &Call) -> u16 {
        if self.route.endpoint.is_cluster() { slot(call.first_key()) } else { 0 }
    }

    /// Only from the client's own thread.
    pub(super) fn run_renewal(&self, call: Call) -> Reply<bool> {
        self.submit(Purpose::Renewals, call, CallReply::parse)
    }

    /// The caller's connection, for commands that are not grouped.
    pub(super) fn link(&self) -> Arc<Link> {
        let lane = self.lane(Purpose::General, false);
        self.with_batcher(lane, 0, |batcher| batcher.link().clone())
    }

    fn lane(&self, purpose: Purpose, is_large: bool) -> Lane {
        Lane { executor: self.route.endpoint.runtime.executor(), purpose, is_large }
    }

    fn submit<T>(
        &self,
        purpose: Purpose,
        mut call: Call,
        read: impl FnOnce(CallReply) -> Result<T> + Send + 'static,
    ) -> Reply<T> {
        call.slot = self.slot_of(&call);
        let lane = self.lane(purpose, call.bytes > LARGE);
        let shard = self.route.endpoint.shard_of(call.slot);
        let reply = self.with_batcher(lane, shard, |batcher| batcher.submit(call));
        Box::pin(reply.map(|reply| read(reply?)))
    }

    fn with_batcher<T>(&self, lane: Lane, shard: u16, act: impl FnOnce(&Batcher) -> T) -> T {
        let is_ours = |(on, to, batcher): &&(Lane, u16, Batcher)| {
            (*on, *to) == (lane, shard) && !batcher.is_closed()
        };
        if let Some((_, _, batcher)) = self.batchers.read().iter().find(is_ours) {
            return act(batcher);
        }
        let mut batchers = self.batchers.write();
        if let Some((_, _, batcher)) = batchers.iter().find(is_ours) {
            return act(batcher);
        }
        batchers.retain(|(_, _, batcher)| !batcher.is_closed());
        let link = match (batchers.iter().find(|(on, _, _)| *on == lane), lane.purpose) {
            (Some((_, _, of_another_shard)), _) => of_another_shard.link().clone(),
            (None, Purpose::Renewals) => self.route.lifeline.clone(),
            (None, Purpose::General) if !lane.is_large => self.route.new_link(Lending::First),
            (None, _) => self.route.new_link(Lending::Last),
        };
        let is_replicated = lane.purpose == Purpose::Replicated;
        let batcher = Batcher::start(self.route.clone(), self.survey.clone(), link, is_replicated);
        let outcome = act(&batcher);
        batchers.push((lane, shard, batcher));
        outcome
    }
}

/// Every kind of lease is renewed with the same arguments, on its one key.
pub(super) fn renewal(script: &'static Script, key: String, op: &Renew) -> Call {
    let call = Call::new(script, "renew", [key]).arg(op.lease.owner).arg(op.lease.token);
    call.millis(op.ttl).patience(op.patience)
}
