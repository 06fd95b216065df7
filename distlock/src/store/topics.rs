//! Hints that something changed, fanned out from one channel to the tasks that wait for it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::sync::mpsc;

pub(super) struct Topics {
    /// Each channel's signals, by their address.
    channels: Mutex<HashMap<String, HashMap<usize, Arc<Signal>>>>,
    /// Gets the name of each channel that gains its first subscriber or loses its last.
    changes: mpsc::UnboundedSender<String>,
}

struct Signal {
    raised: AtomicBool,
    waker: AtomicWaker,
}

impl Topics {
    pub(super) fn new() -> (Arc<Self>, mpsc::UnboundedReceiver<String>) {
        let (changes, changed) = mpsc::unbounded_channel();
        (Arc::new(Self { channels: Mutex::default(), changes }), changed)
    }

    pub(super) fn subscribe(self: &Arc<Self>, channel: String) -> Subscription {
        let signal = Arc::new(Signal { raised: AtomicBool::new(true), waker: AtomicWaker::new() });
        let mut channels = self.channels.lock();
        let signals = channels.entry(channel.clone()).or_default();
        signals.insert(Arc::as_ptr(&signal).addr(), signal.clone());
        if signals.len() == 1 {
            _ = self.changes.send(channel.clone());
        }
        Subscription { topics: self.clone(), channel, signal }
    }

    pub(super) fn hint(&self, channel: &str) {
        for signal in self.channels.lock().get(channel).into_iter().flat_map(HashMap::values) {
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
    signal: Arc<Signal>,
}

impl Subscription {
    /// Forgets the hints so far, for a subscriber that is about to check.
    #[cfg(feature = "queue")]
    pub(crate) fn clear(&mut self) {
        self.signal.raised.store(false, Ordering::SeqCst);
    }

    /// Waits for a hint, but for no longer than `limit`.
    #[cfg(any(feature = "idempotency", feature = "queue"))]
    pub(crate) async fn hint_within(&mut self, limit: std::time::Duration) {
        _ = tokio::time::timeout(limit, std::future::poll_fn(|cx| self.poll_hint(cx))).await;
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
        signals.remove(&Arc::as_ptr(&self.signal).addr());
        if signals.is_empty() {
            channels.remove(&self.channel);
            _ = self.topics.changes.send(std::mem::take(&mut self.channel));
        }
    }
}
