//! Hints that something changed, fanned out from one channel to the tasks that wait for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Context, Poll};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::sync::mpsc;

#[derive(Default)]
pub(super) struct Topics {
    /// Each channel's signals, in the order of subscribing.
    channels: Mutex<BTreeMap<String, BTreeMap<u64, Arc<Signal>>>>,
    subscriptions: AtomicU64,
    /// Gets the name of each channel that gains its first subscriber or loses its last.
    changes: Option<mpsc::UnboundedSender<String>>,
}

struct Signal {
    raised: AtomicBool,
    waker: AtomicWaker,
}

impl Topics {
    pub(super) fn new() -> (Arc<Self>, mpsc::UnboundedReceiver<String>) {
        let (changes, changed) = mpsc::unbounded_channel();
        (Arc::new(Self { changes: Some(changes), ..Self::default() }), changed)
    }

    pub(super) fn subscribe(self: &Arc<Self>, channel: String) -> Subscription {
        let signal = Arc::new(Signal { raised: AtomicBool::new(true), waker: AtomicWaker::new() });
        let mut channels = self.channels.lock();
        let signals = channels.entry(channel.clone()).or_default();
        let number = self.subscriptions.fetch_add(1, Ordering::Relaxed);
        signals.insert(number, signal.clone());
        if signals.len() == 1 {
            self.report_change(&channel);
        }
        Subscription { topics: self.clone(), channel, number, signal }
    }

    fn report_change(&self, channel: &str) {
        if let Some(changes) = &self.changes {
            _ = changes.send(channel.to_owned());
        }
    }

    pub(super) fn hint(&self, channel: &str) {
        for signal in self.channels.lock().get(channel).into_iter().flat_map(BTreeMap::values) {
            signal.raised.store(true, Ordering::SeqCst);
            signal.waker.wake();
        }
    }

    pub(super) fn is_wanted(&self, channel: &str) -> bool {
        self.channels.lock().contains_key(channel)
    }

    pub(super) fn wanted(&self) -> Vec<String> {
        self.channels.lock().keys().cloned().collect()
    }
}

/// Hints can be lost or spurious, so a subscriber also checks now and then. The first hint comes
/// at once, to cover the time between the subscriber's last check and its subscribing.
pub(crate) struct Subscription {
    topics: Arc<Topics>,
    channel: String,
    number: u64,
    signal: Arc<Signal>,
}

impl Subscription {
    #[cfg(any(feature = "idempotency", feature = "queue"))]
    pub(crate) async fn hint(&mut self) {
        std::future::poll_fn(|cx| self.poll_hint(cx)).await;
    }

    pub(crate) fn poll_hint(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.signal.waker.register(cx.waker());
        if self.signal.raised.swap(false, Ordering::SeqCst) {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut channels = self.topics.channels.lock();
        let Some(signals) = channels.get_mut(&self.channel) else { return };
        signals.remove(&self.number);
        if signals.is_empty() {
            channels.remove(&self.channel);
            self.topics.report_change(&self.channel);
        }
    }
}
