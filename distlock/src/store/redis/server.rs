//! One client's way to its Redis, whichever topology that has.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use parking_lot::RwLock;
use tokio::sync::mpsc;

use super::batcher::{Batcher, CallReply, Purpose, Route};
use super::endpoint::{Access, Address, Endpoint};
use super::fault;
use super::layout::Layout;
use super::link::Link;
use super::listener::Listener;
use super::script::{Call, Script};
use crate::error::{Error, Result};
use crate::runtime::{Alarm, Executor, Runtime};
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
    pub(crate) access: Access,
}

pub(super) struct Server {
    pub(super) layout: Arc<Layout>,
    pub(super) route: Arc<Route>,
    pub(super) listener: Arc<Listener>,
    /// Each runtime has its own. A call then never changes threads, and a runtime that is blocked
    /// or gone takes no other's calls with it.
    batchers: RwLock<Vec<(Executor, Purpose, Batcher)>>,
}

impl Server {
    /// Opens no connection. Also gives the listener's task.
    pub(super) fn new(
        address: Address,
        settings: Settings,
        notices: mpsc::UnboundedSender<Notice>,
        runtime: &Runtime,
    ) -> Result<(Arc<Self>, impl Future<Output = ()> + use<>)> {
        let Settings { prefix, label, timeout, min_replicas, redisson, access } = settings;
        let endpoint = Arc::new(Endpoint::new(address, &access, timeout, runtime.clone())?);
        let (client_id, cluster) = (runtime.unique_id(), endpoint.is_cluster());
        let layout = Arc::new(Layout { prefix, client_id, cluster, redisson });
        let header = [layout.client_channel_prefix(), layout.client_id.clone(), label];
        let route = Arc::new(Route { endpoint, header, timeout, min_replicas });
        let (listener, listen) = Listener::new(route.clone(), layout.clone(), notices);
        Ok((Arc::new(Self { layout, route, listener, batchers: RwLock::default() }), listen))
    }

    pub(super) fn run<T>(
        &self,
        call: Call,
        read: impl FnOnce(CallReply) -> Result<T> + Send + 'static,
    ) -> Reply<T> {
        self.submit(Purpose::General, call, read)
    }

    /// For a call that writes. It fails unless the required replicas have that write, and with it
    /// every earlier one.
    pub(super) fn run_replicated<T>(
        &self,
        call: Call,
        read: impl FnOnce(CallReply) -> Result<T> + Send + 'static,
    ) -> Reply<T> {
        let purpose = if self.has_replicas() { Purpose::Replicated } else { Purpose::General };
        self.submit(purpose, call, read)
    }

    pub(super) fn has_replicas(&self) -> bool {
        self.route.min_replicas > 0
    }

    pub(super) fn run_renewal(&self, call: Call) -> Reply<bool> {
        self.submit(Purpose::Renewals, call, CallReply::parse)
    }

    /// Waits until the required replicas have a fresh grant, by renewing it.
    pub(super) async fn confirm(&self, renewal: Call) -> Result<()> {
        // Whatever went wrong, the grant itself was made.
        match self.run_replicated(renewal, CallReply::parse).await.map_err(Error::unanswered)? {
            true => Ok(()),
            false => Err(Error::unavailable("the grant ended before the replicas had it")),
        }
    }

    /// The caller's connection, for commands that are not grouped.
    pub(super) fn link(&self) -> Arc<Link> {
        self.with_batcher(Purpose::General, |batcher| batcher.link.clone())
    }

    fn submit<T>(
        &self,
        purpose: Purpose,
        call: Call,
        read: impl FnOnce(CallReply) -> Result<T> + Send + 'static,
    ) -> Reply<T> {
        // The batcher bounds a call once it is sent. This bounds its wait to be sent, too. It ends
        // a moment after that bound, so that a retry finds a silent connection discarded.
        let runtime = self.route.endpoint.runtime.clone();
        let deadline = runtime.after(self.route.timeout + Duration::from_millis(20));
        let mut reply = self.with_batcher(purpose, |batcher| batcher.submit(call));
        let mut alarm = Alarm::default();
        Box::pin(async move {
            let replied = poll_fn(|cx| match Pin::new(&mut reply).poll(cx) {
                Poll::Ready(Ok(reply)) => Poll::Ready(reply),
                Poll::Ready(Err(_)) => {
                    Poll::Ready(Err(Error::unavailable("Redis gave no answer").unanswered()))
                }
                Poll::Pending => alarm
                    .poll(cx, &runtime, deadline)
                    .map(|()| Err(fault::classify(fault::timed_out()).unanswered())),
            });
            read(replied.await?)
        })
    }

    fn with_batcher<T>(&self, purpose: Purpose, act: impl FnOnce(&Batcher) -> T) -> T {
        let executor = self.route.endpoint.runtime.executor();
        let is_ours = |(on, of, batcher): &&(Executor, Purpose, Batcher)| {
            (*on, *of) == (executor, purpose) && !batcher.is_closed()
        };
        if let Some((_, _, batcher)) = self.batchers.read().iter().find(is_ours) {
            return act(batcher);
        }
        let mut batchers = self.batchers.write();
        if let Some((_, _, batcher)) = batchers.iter().find(is_ours) {
            return act(batcher);
        }
        let batcher = Batcher::start(self.route.clone(), purpose);
        let outcome = act(&batcher);
        batchers.retain(|(_, _, batcher)| !batcher.is_closed());
        batchers.push((executor, purpose, batcher));
        outcome
    }
}

/// Every kind of lease is renewed with the same arguments, on its one key.
pub(super) fn renewal(script: &'static Script, key: String, op: &Renew) -> Call {
    let call = Call::new(script, "renew", [key]).arg(op.lease.owner).arg(op.lease.token);
    call.millis(op.ttl).patience(op.patience)
}
