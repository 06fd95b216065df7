//! One operation, as `distlock.operate` takes it, and its answer.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::limits::FOREVER;
use crate::store::lease::Renew;

// The subjects.
pub(super) const LOCK: &str = "lock";
pub(super) const RECORD: &str = "record";
pub(super) const QUEUE: &str = "queue";

pub(super) struct Op {
    pub(super) kind: &'static str,
    /// With `name`, the advisory lock that it runs under. None if it is empty.
    pub(super) subject: &'static str,
    pub(super) name: Arc<str>,
    /// With a comma after each.
    pub(super) numbers: String,
    pub(super) word: Option<Arc<str>>,
    pub(super) payload: Option<Arc<[u8]>>,
    /// Set on renewals: how long to wait for the answer.
    pub(super) patience: Option<Duration>,
}

/// Rounded up, so that nothing ends or arrives early.
pub(super) fn micros(duration: Duration) -> i64 {
    duration.min(2 * FOREVER).as_nanos().div_ceil(1000) as i64
}

pub(super) fn duration(micros: i64) -> Duration {
    Duration::from_micros(micros.max(0) as u64)
}

impl Op {
    pub(super) fn new(
        kind: &'static str,
        subject: &'static str,
        name: impl Into<Arc<str>>,
    ) -> Self {
        let (numbers, word, payload, patience) = Default::default();
        Self { kind, subject, name: name.into(), numbers, word, payload, patience }
    }

    /// For an operation that is about no name.
    pub(super) fn plain(kind: &'static str) -> Self {
        Self::new(kind, "", "")
    }

    /// Every kind of lease is renewed with the same numbers.
    pub(super) fn renewal(kind: &'static str, subject: &'static str, renew: Renew) -> Self {
        let Renew { lease, ttl, patience } = renew;
        let op = Self::new(kind, subject, lease.name).number(lease.owner).number(lease.token);
        Self { patience: Some(patience), ..op.time(ttl) }
    }

    pub(super) fn number(mut self, number: impl Into<i128>) -> Self {
        // An id that a user typed can be too large for any row.
        _ = write!(self.numbers, "{},", number.into().min(i64::MAX.into()));
        self
    }

    pub(super) fn time(self, duration: Duration) -> Self {
        self.number(micros(duration.min(FOREVER)))
    }

    pub(super) fn word(self, word: impl Into<Arc<str>>) -> Self {
        Self { word: Some(word.into()), ..self }
    }

    pub(super) fn payload(self, payload: Arc<[u8]>) -> Self {
        Self { payload: Some(payload), ..self }
    }

    /// The text of a `bigint[]`. The driver cannot send an array of arrays.
    pub(super) fn arguments(&self) -> String {
        format!("{{{}}}", self.numbers.trim_end_matches(','))
    }

    pub(super) fn bytes(&self) -> usize {
        self.payload.as_ref().map_or(0, |payload| payload.len())
    }
}

pub(super) struct Answer {
    pub(super) numbers: Vec<i64>,
    pub(super) data: Vec<Vec<u8>>,
    /// The operation may also have run on a connection that then broke.
    pub(super) resent: bool,
    /// How long it waited in this client before it was first sent.
    pub(super) queued: Duration,
}

impl Answer {
    pub(super) fn into_bool(self) -> Result<bool> {
        Ok(self.numbers == [1])
    }

    /// For an operation that ends something and answers whether it was there. An unanswered copy
    /// may be why it is not.
    pub(super) fn was_there(self) -> Result<bool> {
        Ok(self.resent || self.numbers == [1])
    }
}

pub(super) fn unreadable() -> Error {
    Error::unavailable("PostgreSQL gave an answer that distlock cannot read").unanswered()
}

pub(super) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
