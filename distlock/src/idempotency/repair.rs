//! Repairs of a failed key: promise O2.
//!
//! Each first looks at the record, and then has the store change it only if it is still as it was. So a
//! request that arrives twice or late cannot reach a later attempt.

use std::sync::Arc;

use serde::Serialize;

use super::about::Kind;
use super::id::RecordId;
use super::info::RecordInfo;
use super::look_up::in_progress;
use super::options::IdempotentOptions;
use super::stored;
use crate::context;
use crate::error::{Error, ErrorKind, Result};
use crate::lease::Core;
use crate::store::record::{RecordState, Remedy, Repair, Repaired, Stamp};

/// The record that is to be repaired.
#[derive(Clone)]
pub(crate) struct Subject {
    pub(crate) core: Arc<Core>,
    pub(super) digest: Arc<str>,
    /// The attempt that the person has seen. With none, it is the one that is first found.
    pub(super) seen: Option<RecordId>,
    pub(super) options: IdempotentOptions,
}

fn too_late() -> Error {
    Error::new(
        ErrorKind::Mismatch,
        "the key has had another attempt or a result since; look at it again",
    )
}

impl Subject {
    pub(crate) fn by_id(core: Arc<Core>, id: &RecordId) -> Self {
        let options = IdempotentOptions::default();
        Self { core, digest: id.digest.clone(), seen: Some(id.clone()), options }
    }

    pub(crate) async fn describe(core: &Core, digest: &str) -> Result<Option<RecordInfo>> {
        let record = core.store.records.inspect(digest).await?;
        Ok(record.map(|record| RecordInfo::new(digest, record)))
    }

    pub(crate) async fn inspect(&self) -> Result<Option<RecordInfo>> {
        Self::describe(&self.core, &self.digest).await
    }

    pub(crate) async fn forget(&self) -> Result<bool> {
        // No record has this stamp. Unlike `inspect`, that also gets an answer for one that is damaged.
        let stamp = match self.send(Stamp::default(), Remedy::Forget).await? {
            Repaired::Changed(stamp) => stamp,
            Repaired::Running => return Err(in_progress()),
            Repaired::Gone | Repaired::Done => return Ok(false),
        };
        let Some(seen) = &self.seen else {
            return match self.send(stamp.clone(), Remedy::Forget).await? {
                Repaired::Changed(now) if now.owner == stamp.owner => Err(too_late()),
                // Whatever else is there now came after the record that was to go.
                _ => Ok(true),
            };
        };
        if *seen != RecordId::new(&self.digest, &stamp) {
            return Err(too_late());
        }
        self.apply(stamp, Remedy::Forget).await.map(|_| true)
    }

    pub(crate) async fn allow_retry(&self) -> Result<bool> {
        let Some(failed) = self.failure().await? else { return Ok(false) };
        self.allow_retry_of(&failed).await
    }

    pub(crate) async fn allow_retry_of(&self, failed: &RecordInfo) -> Result<bool> {
        self.apply(failed.stamp.clone(), Remedy::AllowRetry).await
    }

    pub(crate) async fn resolve_with_value<T: Serialize + ?Sized>(
        &self,
        value: &T,
    ) -> Result<bool> {
        let json = crate::json::to_vec(value).map_err(|error| {
            Error::invalid("the result cannot be written as JSON").caused_by(error)
        })?;
        self.resolve(json, false).await
    }

    /// No retry could read a result of the wrong form, and none could replace it.
    pub(crate) async fn resolve(&self, result: Vec<u8>, is_response: bool) -> Result<bool> {
        let IdempotentOptions { max_result_size, retain, .. } = self.options;
        if result.len() > max_result_size {
            return Err(Error::invalid(format!(
                "the result is larger than {max_result_size} bytes"
            )));
        }
        let Some(failed) = self.failure().await? else { return Ok(false) };
        match failed.kind {
            Some(Kind::Http) if !is_response => Err(Error::invalid(
                "this key is a request's, so its result is a response with a status",
            )),
            Some(Kind::Call | Kind::Workflow) if is_response => {
                Err(Error::invalid("this key is a function's, so its result is a value in JSON"))
            }
            _ => {
                let result = stored::wrap(Ok(result));
                self.apply(failed.stamp, Remedy::Resolve { result, retain }).await
            }
        }
    }

    /// `None` if there is no record, or it has succeeded.
    pub(crate) async fn failure(&self) -> Result<Option<RecordInfo>> {
        let Some(found) = self.inspect().await? else { return Ok(None) };
        let is_another = self.seen.as_ref().is_some_and(|seen| seen.attempt != found.id.attempt);
        match found.state {
            RecordState::Running => Err(in_progress()),
            _ if is_another => Err(too_late()),
            RecordState::Done => Ok(None),
            RecordState::Crashed => Ok(Some(found)),
        }
    }

    /// Answers whether the record was still there.
    async fn apply(&self, seen: Stamp, remedy: Remedy) -> Result<bool> {
        match self.send(seen, remedy).await? {
            Repaired::Done => Ok(true),
            Repaired::Gone => Ok(false),
            Repaired::Running => Err(in_progress()),
            Repaired::Changed(_) => Err(too_late()),
        }
    }

    async fn send(&self, seen: Stamp, remedy: Remedy) -> Result<Repaired> {
        let _running = self.core.background.admit(context::standing())?;
        self.core.store.records.repair(Repair { id: self.digest.clone(), seen, remedy }).await
    }
}
