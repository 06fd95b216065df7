//! Sending and cancelling.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::id::MessageId;
use super::options::Queue;
use crate::error::{Error, Result};
use crate::store::queue::{Change, Due, Enqueue};
use crate::{evidence, json};

/// The store remembers a send for a minute. A repeat after that would add a second message.
const RESEND_WITHIN: Duration = Duration::from_secs(20);

impl<T: Serialize> Queue<T> {
    /// Adds a message that is due now.
    ///
    /// # Errors
    ///
    /// Nothing was added after `Invalid` (the message is too large, cannot be serialised or holds
    /// a NaN or an infinity, or the name is bad), `Config` or `Unavailable` (the store is
    /// unreachable or out of memory).
    /// `Indeterminate` means that two tries got no answer: the queue has the message once or not
    /// at all.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, the message may still be added.
    pub async fn send(&self, message: &T) -> Result<MessageId> {
        self.send_after(message, Duration::ZERO).await
    }

    /// Adds a message that is due `delay` after the store receives it.
    ///
    /// # Errors
    ///
    /// As for [`send`](Self::send).
    ///
    /// # Cancel safety
    ///
    /// As for [`send`](Self::send).
    pub async fn send_after(&self, message: &T, delay: Duration) -> Result<MessageId> {
        self.enqueue(self.encode(message)?, Due::After(delay)).await
    }

    /// Adds a message that is due at `time` by the store's clock, or now if that has passed.
    ///
    /// # Errors
    ///
    /// As for [`send`](Self::send).
    ///
    /// # Cancel safety
    ///
    /// As for [`send`](Self::send).
    pub async fn send_at(&self, message: &T, time: SystemTime) -> Result<MessageId> {
        self.enqueue(self.encode(message)?, Due::At(self.options.core.runtime.translate(time)))
            .await
    }

    pub(super) fn encode(&self, message: &T) -> Result<Arc<[u8]>> {
        let json = json::to_vec(message).map_err(|error| {
            Error::invalid("the message cannot be written as JSON").caused_by(error)
        })?;
        let (size, limit) = (json.len(), self.options.max_message_size);
        if size > limit {
            return Err(Error::invalid(format!(
                "the message is {size} bytes long; the limit is {limit}"
            )));
        }
        Ok(json.into())
    }

    async fn enqueue(&self, payload: Arc<[u8]>, due: Due) -> Result<MessageId> {
        let core = &self.options.core;
        let resend_until = core.runtime.after(RESEND_WITHIN);
        let op =
            Enqueue { queue: self.options.checked_name()?, owner: core.new_owner(), payload, due };
        let sent = match core.store.queues.enqueue(op.clone()).await {
            Err(error) if error.is_unanswered() && core.runtime.now() < resend_until => {
                core.store.queues.enqueue(op).await.map_err(|_| error)
            }
            sent => sent,
        };
        sent.map(MessageId).map_err(Error::in_doubt_if_unanswered).inspect_err(evidence::note)
    }
}

impl<T> Queue<T> {
    /// Deletes a message that no consumer has. Answers `false` if one has it, if it is a dead
    /// letter, or if it is gone.
    ///
    /// # Errors
    ///
    /// `Unavailable` if the store is unreachable, and `Indeterminate` if its answer was lost.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, the message may still be deleted.
    pub async fn cancel(&self, id: &MessageId) -> Result<bool> {
        self.edit(*id, Change::Cancel).await
    }

    pub(super) async fn edit(&self, MessageId(id): MessageId, change: Change) -> Result<bool> {
        let edited =
            self.options.core.store.queues.edit(&self.options.checked_name()?, id, change).await;
        edited.map_err(Error::in_doubt_if_unanswered).inspect_err(evidence::note)
    }
}
