//! The client's one pub/sub connection: its own channel, and the topics that tasks wait on.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use redis::{Msg, RedisResult};
use tokio::sync::{mpsc, watch};

use super::batcher::Route;
use super::endpoint::Subscriber;
use super::fault;
use super::layout::{Layout, REDISSON_CHANNEL};
use crate::error::{Error, ErrorKind};
use crate::runtime::backoff;
use crate::store::lock::Notice;
use crate::store::topics::Topics;

/// A pub/sub connection has no traffic of its own that would show it to be dead.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// The pause after a refusal, which only an operator can lift.
const REFUSED_PAUSE: Duration = Duration::from_secs(30);

pub(super) struct Listener {
    pub(super) topics: Arc<Topics>,
    route: Arc<Route>,
    layout: Arc<Layout>,
    own_channel: String,
    notices: mpsc::UnboundedSender<Notice>,
    /// How the latest try at listening stands. `None` until the first has an outcome.
    state: watch::Sender<Option<Result<(), Error>>>,
}

impl Listener {
    /// Also gives the task that listens, for as long as it is run.
    pub(super) fn new(
        route: Arc<Route>,
        layout: Arc<Layout>,
        notices: mpsc::UnboundedSender<Notice>,
    ) -> (Arc<Self>, impl Future<Output = ()>) {
        let (topics, changes) = Topics::new();
        let own_channel = layout.client_channel_prefix() + &layout.client_id;
        let state = watch::Sender::new(None);
        let listener = Arc::new(Self { topics, route, layout, own_channel, notices, state });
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
                "cannot subscribe to Redis channels; waiters will poll instead, which is slower"
            );
        }
    }

    async fn run(self: Arc<Self>, mut changes: mpsc::UnboundedReceiver<String>) {
        let mut pauses = backoff(self.route.endpoint.runtime.random());
        loop {
            let Err(error) = self.listen(&mut changes).await.map_err(fault::classify);
            tracing::debug!(%error, "the notification connection failed");
            if self.is_listening() {
                pauses = backoff(self.route.endpoint.runtime.random());
            }
            let pause = match error.kind() {
                ErrorKind::Config => REFUSED_PAUSE,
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
    ) -> RedisResult<std::convert::Infallible> {
        let epoch = self.route.endpoint.epoch();
        let (mut subscriber, mut messages) = self.bounded(self.route.endpoint.subscriber()).await?;
        self.bounded(subscriber.subscribe(&self.own_channel, false)).await?;
        // `connect` waits for the first outcome, so before that there was no notice to miss.
        if self.state.send_replace(Some(Ok(()))).is_some() {
            _ = self.notices.send(Notice::Gap);
        }

        let deliver = async {
            while let Some(message) = futures_util::StreamExt::next(&mut messages).await {
                self.deliver(&message);
            }
        };
        let maintain = async {
            let mut subscribed = HashSet::new();
            for channel in self.topics.wanted() {
                self.reconcile(&mut subscriber, &mut subscribed, channel).await?;
            }
            loop {
                tokio::select! {
                    biased;
                    Some(channel) = changes.recv() => {
                        self.reconcile(&mut subscriber, &mut subscribed, channel).await?;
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

    fn deliver(&self, message: &Msg) {
        let channel = message.get_channel_name();
        if channel != self.own_channel {
            self.topics.hint(channel);
        } else if let Some(notice) = self.read_notice(message.get_payload_bytes()) {
            _ = self.notices.send(notice);
        }
    }

    /// Reads `<kind> <owner> <round> <first token> <tokens> <lease> <key>`.
    fn read_notice(&self, message: &[u8]) -> Option<Notice> {
        let mut words = str::from_utf8(message).ok()?.splitn(7, ' ');
        let kind = words.next()?;
        let owner = words.next()?.parse().ok()?;
        let name = self.layout.lock_name(words.nth(4)?)?;
        match kind {
            // It lasts only as long as a place in line. Asking again gets a full lease.
            "granted" => Some(Notice::Turn { name }),
            "revoked" => Some(Notice::Revoked { name, owner }),
            _ => None,
        }
    }

    async fn reconcile(
        &self,
        subscriber: &mut Subscriber,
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
