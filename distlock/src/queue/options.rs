//! A queue's name and options.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::idle::Idle;
use crate::error::{Error, Result};
use crate::lease::{Core, OnLost};
use crate::limits::{self, FOREVER};
use crate::store::queue::QueueCounts;
use crate::telemetry::Label;

/// A queue of messages of type `T`, stored as JSON. It can be kept, cloned and used many times.
///
/// Messages are delivered at least once, never early, in the order of their due times by the
/// store's clock and then of sending. A consumer that dies gets its message delivered again, so
/// make handling it idempotent.
///
/// ```
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> Result<(), distlock::Error> {
/// let client = distlock::Client::connect("memory://").await?;
/// let queue = client.queue::<u64>("unpaid-orders");
/// queue.send_after(&7, Duration::from_millis(10)).await?;
///
/// let delivery = queue.recv().await?;
/// assert_eq!(*delivery.message(), 7);
/// delivery.ack().await?;
/// # Ok(()) }
/// ```
///
/// The name and options are checked when the queue is used.
#[must_use = "a queue does nothing until it is sent to or received from"]
pub struct Queue<T> {
    pub(crate) options: Arc<Options>,
    message: PhantomData<fn(T) -> T>,
}

#[derive(Clone)]
pub(crate) struct Options {
    pub(crate) core: Arc<Core>,
    pub(super) name: Arc<str>,
    pub(super) ttl: Duration,
    pub(super) max_attempts: u32,
    first_backoff: Duration,
    max_backoff: Duration,
    pub(super) max_message_size: usize,
    pub(super) on_lost: OnLost,
    pub(super) retries_undecodable: bool,
    pub(super) label: Label,
    pub(super) idle: Arc<Idle>,
}

impl<T> Queue<T> {
    pub(crate) fn new(core: Arc<Core>, name: &str) -> Self {
        let name = Arc::<str>::from(name);
        let options = Options {
            idle: Arc::new(Idle::new(core.clone(), name.clone())),
            ttl: core.defaults.ttl,
            core,
            name,
            max_attempts: 10,
            first_backoff: Duration::from_secs(1),
            max_backoff: Duration::from_secs(5 * 60),
            max_message_size: 1024 * 1024,
            on_lost: OnLost::default(),
            retries_undecodable: false,
            label: Label::Borrowed("unlabelled"),
        };
        Self { options: Arc::new(options), message: PhantomData }
    }

    fn set(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(Arc::make_mut(&mut self.options));
        self
    }

    /// How long a delivery outlives a consumer that dies: from 100 ms to 24 h, and 30 s by default.
    /// It is renewed while the consumer works.
    pub fn ttl(self, ttl: Duration) -> Self {
        self.set(|options| options.ttl = ttl)
    }

    /// How many deliveries a message gets, however they end, before it is a dead letter: at least
    /// 1, and 10 by default.
    pub fn max_attempts(self, attempts: u32) -> Self {
        self.set(|options| options.max_attempts = attempts)
    }

    /// The pause after a message's first failure, which doubles with each further one up to `max`:
    /// 1 s and 5 min by default.
    pub fn backoff(self, first: Duration, max: Duration) -> Self {
        self.set(|options| (options.first_backoff, options.max_backoff) = (first, max.min(FOREVER)))
    }

    /// The most bytes of JSON that a message may have: 1 MiB by default.
    pub fn max_message_size(self, bytes: usize) -> Self {
        self.set(|options| options.max_message_size = bytes)
    }

    /// Counts a message that cannot be read as `T` as a failed attempt, and not as a dead letter at
    /// once. During a deploy it then backs off, for a newer consumer that can read it.
    pub fn retry_undecodable(self) -> Self {
        self.set(|options| options.retries_undecodable = true)
    }

    /// What [`consume`](Self::consume) does with a handler whose delivery is lost.
    pub fn on_lost(self, on_lost: OnLost) -> Self {
        self.set(|options| options.on_lost = on_lost)
    }

    /// The queue's label in metrics, which should come from a small set: `unlabelled` by default.
    pub fn metric_label(self, label: impl Into<std::borrow::Cow<'static, str>>) -> Self {
        self.set(|options| options.label = label.into())
    }

    #[cfg(feature = "idempotency")]
    pub(crate) fn backoff_after(&self, attempt: u32) -> Duration {
        self.options.backoff_after(attempt)
    }

    /// How many messages are in each state.
    ///
    /// PostgreSQL counts 50,000 messages at a time, so on a longer queue this is not one moment's count.
    ///
    /// # Errors
    ///
    /// `Unavailable` if the store gives no answer. `Invalid` or `Config` for a bad name or option.
    ///
    /// # Cancel safety
    ///
    /// It changes nothing.
    pub async fn counts(&self) -> Result<QueueCounts> {
        self.options.core.store.queues.count(&self.options.checked_name()?).await
    }
}

impl Options {
    /// Checks the options too.
    pub(super) fn checked_name(&self) -> Result<Arc<str>> {
        limits::check_name("queue name", &self.name)?;
        limits::check_ttl(self.ttl)?;
        if self.max_attempts == 0 {
            return Err(Error::config("`max_attempts` must be at least 1"));
        }
        Ok(self.name.clone())
    }

    pub(super) fn backoff_after(&self, attempt: u32) -> Duration {
        let factor = 2_u32.saturating_pow(attempt.saturating_sub(1));
        self.first_backoff.saturating_mul(factor).min(self.max_backoff)
    }
}

impl<T> Clone for Queue<T> {
    fn clone(&self) -> Self {
        Self { options: self.options.clone(), message: PhantomData }
    }
}

impl<T> fmt::Debug for Queue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").field("name", &self.options.name).finish_non_exhaustive()
    }
}
