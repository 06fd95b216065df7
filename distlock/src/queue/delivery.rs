//! A message in a consumer's hands, and how that ends.

use std::any::Any;
use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use super::id::MessageId;
use super::options::Options;
use super::seats::Seat;
use crate::error::{Error, Result};
use crate::lease::LeaseState;
use crate::runtime::MustFinish;
use crate::store::Store;
use crate::store::queue::{Conclude, LEASE_ENDED, Verdict};
use crate::{context, telemetry};

const MAX_ERROR_BYTES: usize = 1024;

/// A message, as [`Queue::consume`](crate::Queue::consume) hands it to its handler.
#[derive(Clone, Debug)]
pub struct Received<T> {
    pub(super) message: T,
    pub(super) id: MessageId,
    pub(super) attempt: u32,
}

impl<T> Received<T> {
    /// What was sent.
    pub fn message(&self) -> &T {
        &self.message
    }

    /// What was sent, by value.
    pub fn into_message(self) -> T {
        self.message
    }

    /// The id that the sender got. It is the same on every attempt.
    pub fn id(&self) -> MessageId {
        self.id
    }

    /// Which delivery of the message this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }
}

/// A lease on one message, which the watchdog renews until it ends. It dereferences to the
/// [`Received`] message.
///
/// Dropping it makes the message due again at once, as a failed attempt.
#[must_use = "the message is delivered again unless it is acknowledged"]
pub struct Delivery<T> {
    pub(super) received: Received<T>,
    pub(super) lease: MessageLease,
}

impl<T> Delivery<T> {
    /// Whether the lease still holds, by the consumer's own clock and with no I/O.
    pub fn is_held(&self) -> bool {
        self.lease.state.is_held()
    }

    /// Resolves when the lease is lost, after which another consumer may get the message.
    ///
    /// # Cancel safety
    ///
    /// It only watches, so dropping it changes nothing.
    pub fn lost(&self) -> impl Future<Output = ()> + Send + use<T> {
        let state = self.lease.state.clone();
        async move { state.over().await }
    }

    /// Deletes the message.
    ///
    /// If the reply is lost it is sent again, and then says `Ok` even if the lease ended in between.
    ///
    /// # Errors
    ///
    /// `Lost` if the lease had ended, so that the message is delivered again. `Unavailable` if two
    /// tries got no answer; the client goes on trying in the background for one TTL.
    ///
    /// # Cancel safety
    ///
    /// Once it has been polled, it goes on in the background if it is dropped.
    pub async fn ack(self) -> Result<()> {
        self.lease.conclude(Verdict::Done).await
    }

    /// Makes the message due again after `delay`, or a dead letter if this was its last attempt.
    ///
    /// It takes its place in the queue by its new due time.
    ///
    /// # Errors
    ///
    /// As for [`ack`](Self::ack).
    ///
    /// # Cancel safety
    ///
    /// As for [`ack`](Self::ack).
    pub async fn retry_after(self, delay: Duration) -> Result<()> {
        let verdict = self.lease.retry_or_bury(delay, &"the consumer asked for a retry");
        self.lease.conclude(verdict).await
    }

    /// Makes the message due again after the queue's [backoff](crate::Queue::backoff), or a dead
    /// letter that keeps the first kibibyte of `error` if this was its last attempt.
    ///
    /// # Errors
    ///
    /// As for [`ack`](Self::ack).
    ///
    /// # Cancel safety
    ///
    /// As for [`ack`](Self::ack).
    pub async fn fail(self, error: impl Display) -> Result<()> {
        let verdict = self.lease.failure(&error);
        self.lease.conclude(verdict).await
    }
}

impl<T> std::ops::Deref for Delivery<T> {
    type Target = Received<T>;

    fn deref(&self) -> &Received<T> {
        &self.received
    }
}

impl<T> fmt::Debug for Delivery<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Delivery");
        fields.field("id", &self.id).field("attempt", &self.attempt).finish_non_exhaustive()
    }
}

/// The lease of a delivery.
pub(super) struct MessageLease {
    options: Arc<Options>,
    pub(super) state: Arc<LeaseState>,
    pub(super) attempt: u32,
    stage: Stage,
    pub(super) seat: Option<Seat>,
}

#[derive(PartialEq)]
enum Stage {
    Unseen,
    Delivered,
    Concluded,
}

impl MessageLease {
    pub(super) fn new(options: Arc<Options>, state: Arc<LeaseState>, attempt: u32) -> Self {
        Self { options, state, attempt, stage: Stage::Unseen, seat: None }
    }

    /// From here on, the attempt counts.
    pub(super) fn deliver(&mut self) {
        self.stage = Stage::Delivered;
        telemetry::queues::queue_delivery(&self.options.label, "delivered");
    }

    fn retry_or_bury(&self, delay: Duration, error: &dyn Display) -> Verdict {
        if self.attempt < self.options.max_attempts { Verdict::Retry(delay) } else { bury(error) }
    }

    pub(super) fn failure(&self, error: &dyn Display) -> Verdict {
        self.retry_or_bury(self.options.backoff_after(self.attempt), error)
    }

    pub(super) async fn conclude(mut self, verdict: Verdict) -> Result<()> {
        let (was_held, sent) = self.end(verdict);
        if was_held && sent.await.map_err(context::noted)? {
            Ok(())
        } else {
            Err(context::noted(Error::lost()))
        }
    }

    fn end(&mut self, mut verdict: Verdict) -> (bool, MustFinish<Result<bool>>) {
        let core = &self.options.core;
        let _until_the_call_blocks_it = core.background.block_shutdown();
        let was_held = core.end(&self.state);
        if !was_held && self.stage == Stage::Delivered {
            // The consumer is told `Lost`, so the message must go the way of any lost one.
            verdict = self.retry_or_bury(Duration::ZERO, &LEASE_ENDED);
        }
        self.stage = Stage::Concluded;
        match &verdict {
            Verdict::Done => telemetry::queues::queue_delivery(&self.options.label, "acknowledged"),
            Verdict::Retry(_) => telemetry::queues::queue_delivery(&self.options.label, "retried"),
            Verdict::Dead(_) => telemetry::queues::dead_letter(
                &self.options.label,
                &self.options.name,
                self.state.id.token,
            ),
            Verdict::Unseen => {}
        }
        let lease = &self.state.id;
        (was_held, conclude(&self.options, lease.owner, lease.token, verdict))
    }
}

impl Drop for MessageLease {
    fn drop(&mut self) {
        let verdict = match self.stage {
            Stage::Unseen => Verdict::Unseen,
            Stage::Delivered => self.retry_or_bury(Duration::ZERO, &"the delivery was dropped"),
            Stage::Concluded => return,
        };
        drop(self.end(verdict));
    }
}

pub(super) fn bury(error: &dyn Display) -> Verdict {
    let error = error.to_string();
    let end = (0..=MAX_ERROR_BYTES.min(error.len())).rfind(|&end| error.is_char_boundary(end));
    Verdict::Dead(error[..end.unwrap_or(0)].into())
}

pub(super) fn describe_panic(culprit: &str, panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied());
    format!("{culprit} panicked: {}", text.unwrap_or("no message"))
}

pub(super) fn conclude(
    options: &Options,
    owner: u64,
    id: u64,
    verdict: Verdict,
) -> MustFinish<Result<bool>> {
    let op = Conclude { queue: options.name.clone(), owner, id, verdict };
    let send = move |store: &Store| store.queues.conclude(op.clone());
    options.core.background.must_finish(options.core.clone().report_end(options.ttl, 2, send))
}
