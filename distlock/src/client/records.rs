//! Finding failed keys, and repairing them by their ids.

use std::fmt;

use futures_util::future::try_join_all;
use serde::Serialize;

use super::handle::Client;
use crate::error::Result;
use crate::idempotency::{RecordId, RecordInfo, Subject};
use crate::store::record::RecordState;

/// A record can have a megabyte of steps, which the store may have to read.
const DESCRIBED_TOGETHER: usize = 32;

impl Client {
    /// The next page of failed keys, in the order of their ids: from the first with `None`, or else after
    /// the given id. A page has at most 1,000, and an empty one is the end.
    ///
    /// A key whose process has died is listed once its claim has run out. A workflow is listed only after
    /// its last attempt. On Redis each page scans the whole database, in steps.
    ///
    /// # Errors
    ///
    /// `Unavailable` if the store gives no answer. `Config` behind a proxy with several servers.
    ///
    /// # Cancel safety
    ///
    /// It changes nothing.
    pub async fn failed_keys(&self, after: Option<&RecordId>) -> Result<Vec<RecordInfo>> {
        let (core, mut page) = (self.core(), Vec::new());
        let mut after = after.map_or(String::new(), |id| id.digest.to_string());
        // Every key of a page may have been retried before it is described.
        while page.is_empty() {
            let mut digests = core.store.records.failed(&after).await?;
            for digests in digests.chunks(DESCRIBED_TOGETHER) {
                let described = digests.iter().map(|digest| Subject::describe(core, digest));
                let records = try_join_all(described).await?.into_iter().flatten();
                page.extend(records.filter(|record| record.state == RecordState::Crashed));
            }
            let Some(last) = digests.pop() else { break };
            after = last;
        }
        Ok(page)
    }

    /// The record with this id, from a listing or a log.
    pub fn record(&self, id: &RecordId) -> Record {
        Record(Subject::by_id(self.core().clone(), id))
    }
}

/// One attempt of a key, by its id. Made by [`Client::record`].
///
/// Each repair is safe to send twice, and may still happen if it is dropped. It gives `InProgress` while
/// an attempt runs, `Mismatch` once another attempt has begun, and `Unavailable` if the store gives no answer.
#[derive(Clone)]
#[must_use = "nothing happens until a method is awaited"]
pub struct Record(pub(crate) Subject);

impl Record {
    /// The record as it is now, with its present id, or `None` if there is none.
    ///
    /// # Errors
    ///
    /// `Unavailable` if the store gives no answer, and `Config` if the record cannot be read.
    pub async fn inspect(&self) -> Result<Option<RecordInfo>> {
        self.0.inspect().await
    }

    /// As [`Idempotent::allow_retry`](crate::Idempotent::allow_retry). A workflow is also scheduled again.
    ///
    /// # Errors
    ///
    /// See [`Record`]. `Config` for a workflow, without the feature `queue`.
    pub async fn allow_retry(&self) -> Result<bool> {
        let Some(failed) = self.0.failure().await? else { return Ok(false) };
        let is_allowed = self.0.allow_retry_of(&failed).await?;
        if is_allowed && failed.has_input {
            self.schedule(failed).await?;
        }
        Ok(is_allowed)
    }

    /// If this fails, the workflow is still listed, and the repair can be sent again.
    #[cfg(feature = "queue")]
    async fn schedule(&self, failed: RecordInfo) -> Result<()> {
        let tickets = crate::workflow::tickets_of(&self.0.core, &failed.label.unwrap_or_default());
        let ticket = crate::workflow::Ticket::new(failed.id.digest.to_string(), failed.fingerprint);
        tickets.schedule(&ticket.record_id, &ticket, std::time::Duration::ZERO).await.map(drop)
    }

    #[cfg(not(feature = "queue"))]
    async fn schedule(&self, _: RecordInfo) -> Result<()> {
        Err(crate::Error::config("scheduling a workflow needs distlock's feature `queue`"))
    }

    /// As [`Idempotent::resolve`](crate::Idempotent::resolve). A workflow's result is then kept for 24 h.
    ///
    /// # Errors
    ///
    /// See [`Record`]. `Invalid` for a value that cannot be stored, and for a request's key, whose
    /// response the `distlock` command can store.
    pub async fn resolve<T: Serialize + ?Sized>(&self, value: &T) -> Result<bool> {
        self.0.resolve_with_value(value).await
    }

    /// Deletes the record with its steps, so that a retry does all the work again. Answers whether there
    /// was one.
    ///
    /// # Errors
    ///
    /// See [`Record`]. `Mismatch` also if the attempt has succeeded since it got this id.
    pub async fn forget(&self) -> Result<bool> {
        self.0.forget().await
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record").finish_non_exhaustive()
    }
}
