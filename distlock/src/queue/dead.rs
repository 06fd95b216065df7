//! Dead letters.

use std::fmt;

use futures_util::future::try_join_all;

use super::id::MessageId;
use super::options::Queue;
use crate::error::Result;
use crate::store::queue::{Change, Dead};

/// A message that ran out of attempts, or could not be decoded. It is kept until it is sent again
/// or purged.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The id that the sender got.
    pub id: MessageId,
    /// How often it was delivered.
    pub attempts: u32,
    /// Why its last attempt failed.
    pub error: String,
    /// Its JSON, as it was stored.
    pub payload: Vec<u8>,
}

/// Leaves the payload out, which is not for logs.
impl fmt::Debug for DeadLetter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeadLetter")
            .field("id", &self.id)
            .field("attempts", &self.attempts)
            .field("error", &self.error)
            .finish_non_exhaustive()
    }
}

impl<T> Queue<T> {
    /// The next page of dead letters in the order of sending: from the first with `None`, or else
    /// after the given id. A page has at most 100, and an empty one is the end.
    ///
    /// # Errors
    ///
    /// `Unavailable` if the store gives no answer. `Invalid` or `Config` for a bad name or option.
    ///
    /// # Cancel safety
    ///
    /// It changes nothing.
    pub async fn dead_letters(&self, after: Option<MessageId>) -> Result<Vec<DeadLetter>> {
        let (name, after) = (self.options.checked_name()?, after.map_or(0, |id| id.0));
        let letter = |Dead { id, attempts, error, payload }| DeadLetter {
            id: MessageId(id),
            attempts,
            error,
            payload,
        };
        Ok(self
            .options
            .core
            .store
            .queues
            .list_dead(&name, after)
            .await?
            .into_iter()
            .map(letter)
            .collect())
    }

    /// Makes a dead letter due now, with its id and a fresh count of attempts. Answers whether
    /// there was one.
    ///
    /// # Errors
    ///
    /// As for [`cancel`](Self::cancel).
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, the message may still be sent again.
    pub async fn resend_dead_letter(&self, id: &MessageId) -> Result<bool> {
        self.edit(*id, Change::Revive).await
    }

    /// Deletes a dead letter. Answers whether there was one.
    ///
    /// # Errors
    ///
    /// As for [`cancel`](Self::cancel).
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, the message may still be deleted.
    pub async fn purge_dead_letter(&self, id: &MessageId) -> Result<bool> {
        self.edit(*id, Change::Purge).await
    }

    /// Deletes every dead letter, a page at a time. Answers how many there were.
    ///
    /// # Errors
    ///
    /// As for [`cancel`](Self::cancel); some may be deleted by then.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, some may be deleted.
    pub async fn purge_dead_letters(&self) -> Result<u64> {
        let (mut after, mut purged) = (None, 0);
        loop {
            let page = self.dead_letters(after).await?;
            let Some(last) = page.last() else { return Ok(purged) };
            after = Some(last.id);
            let outcomes =
                try_join_all(page.iter().map(|letter| self.purge_dead_letter(&letter.id))).await?;
            purged += outcomes.into_iter().map(u64::from).sum::<u64>();
        }
    }
}
