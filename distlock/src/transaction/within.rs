//! Sending inside a PostgreSQL transaction.

use std::fmt;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use sqlx::PgConnection;

use super::call::{Call, abort};
use crate::context;
use crate::error::Result;
use crate::queue::{FALLBACK, MessageId, Queue, checked_key};
use crate::store::postgres::{times, unreadable};
use crate::store::queue::Due;

impl<T> Queue<T> {
    /// Sends messages only if the transaction on `connection` commits. That is the one from
    /// [`transaction`](crate::transaction), or one of your own in the queue's database, whose
    /// messages consumers find up to a second later.
    pub fn within<'a>(&'a self, connection: &'a mut PgConnection) -> Within<'a, T> {
        Within { queue: self, connection }
    }
}

/// A queue inside a transaction. Made by [`Queue::within`].
///
/// # Errors
///
/// Each method gives `Config` if the queue's store is not the transaction's database, and `Invalid` as
/// [`Queue::send`] does. After any other error the transaction is aborted.
///
/// # Cancel safety
///
/// If a method is dropped, it may still take effect, if the transaction commits.
#[must_use = "nothing is sent until one of its methods is awaited"]
pub struct Within<'a, T> {
    queue: &'a Queue<T>,
    connection: &'a mut PgConnection,
}

impl<T: Serialize> Within<'_, T> {
    /// As [`Queue::send`].
    pub async fn send(&mut self, message: &T) -> Result<MessageId> {
        self.send_after(message, Duration::ZERO).await
    }

    /// As [`Queue::send_after`]. The delay counts from now, and not from the commit.
    pub async fn send_after(&mut self, message: &T, delay: Duration) -> Result<MessageId> {
        self.enqueue(None, message, Due::After(delay)).await
    }

    /// As [`Queue::send_at`].
    pub async fn send_at(&mut self, message: &T, time: SystemTime) -> Result<MessageId> {
        self.enqueue(None, message, Due::At(time)).await
    }

    /// As [`Queue::schedule`]. Until the transaction ends, the key's old message is not delivered, and
    /// a call outside a transaction that would change it is `Unavailable`. Transactions that set several
    /// timers should set them in the order of their keys, or two of them can deadlock.
    ///
    /// Above READ COMMITTED, it sees only the timers in the transaction's snapshot.
    pub async fn schedule(
        &mut self,
        key: impl AsRef<str>,
        message: &T,
        delay: Duration,
    ) -> Result<MessageId> {
        self.enqueue(Some(&checked_key(key)?), message, Due::After(delay)).await
    }

    /// As [`Queue::unschedule`], and for the rest as [`schedule`](Self::schedule).
    pub async fn unschedule(&mut self, key: impl AsRef<str>) -> Result<bool> {
        Ok(self.put(Some(&checked_key(key)?), None, Due::After(Duration::ZERO)).await? == 1)
    }

    async fn enqueue(&mut self, key: Option<&str>, message: &T, due: Due) -> Result<MessageId> {
        let payload = self.queue.encode(message)?;
        // Consumers look often enough to find a later one in time.
        if !matches!(due, Due::After(delay) if delay > 2 * FALLBACK)
            && let Some(work) = context::read(|context| context.transaction.clone())
        {
            work.sent_to.lock().insert(self.queue.name_for_call()?);
        }
        self.put(key, Some(&payload), due).await.map(MessageId)
    }

    /// It wakes nobody, because NOTIFY would make all such transactions commit one at a time.
    async fn put(&mut self, key: Option<&str>, payload: Option<&[u8]>, due: Due) -> Result<u64> {
        let database = self.queue.options.core.store.database("within").map_err(context::noted)?;
        let queue = self.queue.name_for_call()?;
        let prefix = database.connections.prefix.as_bytes();
        let bytes = &[Some(prefix), Some(queue.as_bytes()), key.map(str::as_bytes), payload];
        let put = Call { op: "put", bytes, numbers: &times(due) };
        let mut reply = put.in_database(database, self.connection).await;
        if reply.as_ref().is_ok_and(|reply| reply.state == "no transaction") {
            reply = put.in_own_transaction(database, self.connection).await;
        }
        if reply.is_err() {
            abort(self.connection).await;
        }
        Ok(reply.map_err(context::noted)?.number.ok_or_else(unreadable)? as u64)
    }
}

impl<T> fmt::Debug for Within<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Within").field(self.queue).finish()
    }
}
