//! Sending, scheduling and cancelling.

use std::borrow::Borrow;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::id::MessageId;
use super::options::Queue;
use crate::error::{Error, Result};
use crate::store::Reply;
use crate::store::queue::{Change, Due, Enqueue, QueueStore};
use crate::{context, json, limits};

/// The store remembers a send for a minute. A repeat after that would add a second message.
const RESEND_WITHIN: Duration = Duration::from_secs(20);
const MESSAGES_AT_ONCE: usize = 128;
/// A larger message takes another connection, where it could be overtaken.
const BYTES_AT_ONCE: usize = 64 * 1024;

impl<T: Serialize> Queue<T> {
    /// Adds a message that is due now. A NaN that a `serde_json::Value` has already made `null` is sent as that.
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
        self.enqueue(self.prepare(None, message, Due::After(delay))?).await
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
        let due = Due::At(self.options.core.runtime.translate(time));
        self.enqueue(self.prepare(None, message, due)?).await
    }

    /// Adds messages that are due now, many in a round trip, and gives their ids. They are added
    /// in this order, except that one which a fault of Redis made it send again comes later.
    ///
    /// # Errors
    ///
    /// As for [`send`](Self::send). After `Indeterminate` the queue may have any of them, each once.
    /// After any other error it has none.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, any of them may still be added.
    pub async fn send_all(
        &self,
        messages: impl IntoIterator<Item: Borrow<T>>,
    ) -> Result<Vec<MessageId>> {
        let prepare = |message: &T| self.prepare(None, message, Due::After(Duration::ZERO));
        let ops =
            messages.into_iter().map(|it| prepare(it.borrow())).collect::<Result<Vec<_>>>()?;
        let (mut ids, mut rest) = (Vec::with_capacity(ops.len()), &ops[..]);
        while !rest.is_empty() {
            let mut bytes = 0;
            let fits = |op: &&Enqueue| {
                bytes += op.payload.len();
                bytes <= BYTES_AT_ONCE
            };
            let count = rest.iter().take(MESSAGES_AT_ONCE).take_while(fits).count().max(1);
            let (next, has_sent) = (&rest[..count], !ids.is_empty());
            let sent = self.twice_if_unanswered(|store| store.enqueue_all(next.to_vec())).await;
            let in_part = |error: Error| if has_sent { error.unanswered() } else { error };
            let sent = sent.map_err(|error| in_part(error).in_doubt_if_unanswered());
            ids.extend(sent.map_err(context::noted)?.into_iter().map(MessageId));
            rest = &rest[count..];
        }
        Ok(ids)
    }

    /// Sets a timer: adds a message that is due after `delay`, in place of the one that is waiting
    /// under `key`. A key is any text of 1 to 1,024 bytes.
    ///
    /// Once a consumer has taken the message it is no longer the key's, even if it is retried.
    ///
    /// If this or [`unschedule`](Self::unschedule) is dropped, or gives `Indeterminate`, it can still take
    /// effect after your next call for that key. Only a call in a transaction cannot.
    ///
    /// # Errors
    ///
    /// As for [`send`](Self::send).
    ///
    /// # Cancel safety
    ///
    /// As for [`send`](Self::send).
    pub async fn schedule(
        &self,
        key: impl AsRef<str>,
        message: &T,
        delay: Duration,
    ) -> Result<MessageId> {
        self.enqueue(self.prepare(Some(checked_key(key)?), message, Due::After(delay))?).await
    }

    fn prepare(&self, key: Option<Arc<str>>, message: &T, due: Due) -> Result<Enqueue> {
        let (payload, queue) = (self.encode(message)?, self.name_for_call()?);
        Ok(Enqueue { queue, owner: self.options.core.new_owner(), payload, due, key })
    }

    pub(crate) fn encode(&self, message: &T) -> Result<Arc<[u8]>> {
        let json = json::to_vec(message).map_err(|error| {
            context::noted(Error::invalid("the message cannot be written as JSON").caused_by(error))
        })?;
        let (size, limit) = (json.len(), self.options.max_message_size);
        if size > limit {
            return Err(context::noted(Error::invalid(format!(
                "the message is {size} bytes long; the limit is {limit}"
            ))));
        }
        Ok(json.into())
    }

    async fn enqueue(&self, op: Enqueue) -> Result<MessageId> {
        self.twice_if_unanswered(|store| store.enqueue(op.clone())).await.map(MessageId)
    }
}

pub(crate) fn checked_key(key: impl AsRef<str>) -> Result<Arc<str>> {
    limits::check_name("timer's key", key.as_ref()).map_err(context::noted)?;
    Ok(key.as_ref().into())
}

impl<T> Queue<T> {
    pub(crate) fn name_for_call(&self) -> Result<Arc<str>> {
        self.options.checked_name().map_err(context::noted)
    }

    /// For an operation that has a receipt.
    async fn twice_if_unanswered<A>(
        &self,
        send: impl Fn(&dyn QueueStore) -> Reply<A>,
    ) -> Result<A> {
        let core = &self.options.core;
        let resend_until = core.runtime.after(RESEND_WITHIN);
        let sent = match send(&*core.store.queues).await {
            Err(error) if error.is_unanswered() && core.runtime.now() < resend_until => {
                send(&*core.store.queues).await.map_err(|_| error)
            }
            sent => sent,
        };
        sent.map_err(Error::in_doubt_if_unanswered).map_err(context::noted)
    }

    /// Deletes the message that is waiting under a key of [`schedule`](Self::schedule). `false` means
    /// that there was none, but a consumer may be handling one: have it check that it is still wanted.
    ///
    /// # Errors
    ///
    /// As for [`send`](Self::send).
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, the message may still be deleted.
    pub async fn unschedule(&self, key: impl AsRef<str>) -> Result<bool> {
        let (key, queue) = (checked_key(key)?, self.name_for_call()?);
        let owner = self.options.core.new_owner();
        self.twice_if_unanswered(|store| store.unschedule(&queue, owner, &key)).await
    }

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
        let edited = self.options.core.store.queues.edit(&self.name_for_call()?, id, change).await;
        edited.map_err(Error::in_doubt_if_unanswered).map_err(context::noted)
    }
}
