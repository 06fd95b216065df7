//! The client's one pub/sub connection: its own channel, and the topics that tasks wait on.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use redis::{Msg, RedisResult, Value};
use tokio::sync::{mpsc, watch};

use super::endpoint::Subscriber;
use super::fault;
use super::layout::REDISSON_CHANNEL;
use super::route::Route;
use super::script::Call;
use super::survey::PROBE;
use crate::error::{Error, ErrorKind};
use crate::runtime::backoff;
use crate::store::lock::Notice;
use crate::store::topics::Topics;

/// A pub/sub connection has no traffic of its own that would show it to be dead.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// The pause after a refusal, which only an operator can lift.
const REFUSED_PAUSE: Duration = Duration::from_secs(30);
const MAX_QUICK_TRIES: u64 = 20;

pub(super) struct Listener {
    pub(super) topics: Arc<Topics>,
    route: Arc<Route>,
    own_channel: String,
    notices: mpsc::UnboundedSender<Notice>,
    /// How the latest try at listening stands. `None` until the first has an outcome.
    state: watch::Sender<Option<Result<(), Error>>>,
}

impl Listener {
    /// Also gives the task that listens, for as long as it is run.
    pub(super) fn new(
        route: Arc<Route>,
        notices: mpsc::UnboundedSender<Notice>,
    ) -> (Arc<Self>, impl Future<Output = ()>) {
        let (topics, changes) = Topics::new();
        let own_channel = route.layout.client_channel_prefix() + &route.layout.client_id;
        let state = watch::Sender::new(None);
        let listener = Arc::new(Self { topics, route, own_channel, notices, state });
        (listener.clone(), listener.run(changes))
    }

    pub(super) fn is_listening(&self) -> bool {
        matches!(*self.state.borrow(), Some(Ok(())))
    }

    pub(super) async fn warn_if_deaf(&self) {
        let mut state = self.state.subscribe();
        if let Ok(Some(Err(error))) = state.wait_for(Option::is_some).await.as_deref() {
            tracing::warn!(
                %error,
                "cannot subscribe to Redis channels, or their messages do not arrive; waiters will poll \
                 instead, which is slower"
            );
        }
    }

    async fn run(self: Arc<Self>, mut changes: mpsc::UnboundedReceiver<String>) {
        let (mut pauses, mut has_listened) = (backoff(self.route.endpoint.runtime.random()), false);
        for tries in 1_u64.. {
            let listened = self.listen(&mut changes, has_listened);
            let Err(error) = listened.await.map_err(fault::classify);
            tracing::debug!(%error, "the notification connection failed");
            if self.is_listening() {
                (pauses, has_listened) = (backoff(self.route.endpoint.runtime.random()), true);
            }
            let pause = match error.kind() {
                ErrorKind::Config => REFUSED_PAUSE,
                // A proxy with no pub/sub just closes the connection.
                _ if !has_listened && tries > MAX_QUICK_TRIES => REFUSED_PAUSE,
                _ => pauses.next().unwrap_or_default(),
            };
            self.state.send_replace(Some(Err(error)));
            self.route.endpoint.runtime.sleep(pause).await;
            // The next connection starts from the topics as they are then.
            while changes.try_recv().is_ok() {}
        }
    }

    async fn listen(
        &self,
        changes: &mut mpsc::UnboundedReceiver<String>,
        has_listened: bool,
    ) -> RedisResult<std::convert::Infallible> {
        let epoch = self.route.endpoint.epoch();
        let subscriber = self.route.endpoint.subscriber(self.route.layout.redisson);
        let (mut subscriber, mut messages) = self.bounded(subscriber).await?;
        self.bounded(subscriber.subscribe(&self.own_channel, false)).await?;
        if !has_listened {
            self.check_delivery(&mut messages).await?;
        }
        // `connect` waits for the first outcome, so before that there was no notice to miss.
        if self.state.send_replace(Some(Ok(()))).is_some() {
            _ = self.notices.send(Notice::Gap);
            self.route.roster.doubt();
        }

        let deliver = async {
            while let Some(message) = messages.next().await {
                self.deliver(&message);
            }
        };
        let maintain = async {
            let mut subscribed = HashSet::new();
            for channel in self.topics.wanted() {
                self.reconcile(&mut *subscriber, &mut subscribed, channel).await?;
            }
            loop {
                tokio::select! {
                    biased;
                    Some(channel) = changes.recv() => {
                        self.reconcile(&mut *subscriber, &mut subscribed, channel).await?;
                    }
                    () = self.route.endpoint.runtime.sleep(HEARTBEAT) => {
                        self.bounded(subscriber.subscribe(&self.own_channel, false)).await?;
                    }
                }
            }
        };
        tokio::select! {
            biased;
            failed = maintain => return failed,
            () = deliver => {}
            () = self.route.endpoint.moved_since(epoch) => {}
        }
        Err(std::io::Error::from(std::io::ErrorKind::ConnectionAborted).into())
    }

    /// Some servers take a subscription, and refuse or lose what a script publishes.
    async fn check_delivery(&self, messages: &mut BoxStream<'static, Msg>) -> RedisResult<()> {
        let notify = Call::new(&PROBE, "notify", [self.route.layout.probe(0, 0)]);
        match self.route.call_one(&self.route.lifeline, notify).await {
            Ok(Value::Int(0)) => {
                Err((redis::ErrorKind::InvalidClientConfig, "a script may not PUBLISH").into())
            }
            // If this passes over a real notice, its waiter is still polling.
            Ok(_) => self.bounded(messages.next().map(Ok)).await.map(drop),
            // Nothing speaks against it.
            Err(_) => Ok(()),
        }
    }

    fn deliver(&self, message: &Msg) {
        let channel = message.get_channel_name();
        if channel != self.own_channel {
            self.topics.hint(channel);
        } else if let Some(notice) = self.read_notice(message.get_payload_bytes()) {
            _ = self.notices.send(notice);
        }
    }

    /// Reads `<kind> <owner>`, four words that mean nothing, and `<key>`.
    fn read_notice(&self, message: &[u8]) -> Option<Notice> {
        let mut words = str::from_utf8(message).ok()?.splitn(7, ' ');
        let kind = words.next()?;
        let owner = words.next()?.parse().ok()?;
        let name = self.route.layout.lock_name(words.nth(4)?)?;
        match kind {
            "granted" => Some(Notice::Turn { name }),
            "revoked" => Some(Notice::Revoked { name, owner }),
            _ => None,
        }
    }

    async fn reconcile(
        &self,
        subscriber: &mut dyn Subscriber,
        subscribed: &mut HashSet<String>,
        channel: String,
    ) -> RedisResult<()> {
        let sharded = channel.starts_with(REDISSON_CHANNEL);
        if !self.topics.is_wanted(&channel) {
            if subscribed.remove(&channel) {
                self.bounded(subscriber.unsubscribe(&channel, sharded)).await?;
            }
        } else if !subscribed.contains(&channel) {
            self.bounded(subscriber.subscribe(&channel, sharded)).await?;
            // Whatever was published before now was missed.
            self.topics.hint(&channel);
            subscribed.insert(channel);
        }
        Ok(())
    }

    async fn bounded<T>(&self, call: impl Future<Output = RedisResult<T>>) -> RedisResult<T> {
        self.route.endpoint.within(self.route.timeout, call).await
    }
}
