//! What is asked of a store for idempotency records.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;

use super::lease::{Renew, Reply};
use super::topics::Subscription;
use crate::error::Result;

/// The most failed keys in one listing.
pub(crate) const PAGE: usize = 1000;

pub(crate) trait RecordStore: Send + Sync {
    fn begin(&self, op: Begin) -> Reply<Found>;

    fn renew(&self, op: Renew) -> Reply<bool>;

    fn save_step(&self, op: SaveStep) -> Reply<Saved>;

    fn finish(&self, op: Finish) -> Reply<bool>;

    fn repair(&self, op: Repair) -> Reply<Repaired>;

    fn inspect(&self, id: &str) -> Reply<Option<Description>>;

    /// The first [`PAGE`] ids above `after`, in order, whose key has failed and is no workflow that is due.
    fn failed<'a>(&'a self, after: &'a str) -> BoxFuture<'a, Result<Vec<String>>>;

    /// How this store's answers name one of this client's owners.
    fn name_of(&self, owner: u64) -> String;

    /// Hints of an attempt's end.
    fn watch(&self, id: &str) -> Subscription;
}

/// Claims the record unless it is running or done. A record whose lease ended with no result is
/// taken over as the next attempt.
#[derive(Clone)]
pub(crate) struct Begin {
    pub(crate) id: Arc<str>,
    pub(crate) owner: u64,
    pub(crate) fingerprint: String,
    pub(crate) ttl: Duration,
    pub(crate) retain: Duration,
    /// Otherwise a key with no record is a mismatch.
    pub(crate) creates: bool,
    /// Take over only if a retry was allowed.
    pub(crate) at_most_once: bool,
    /// The caller will wait if it is running, so its end must be announced.
    pub(crate) waits: bool,
    /// For a person to find its request by. It is kept until the key has succeeded.
    pub(crate) about: Arc<[u8]>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Found {
    Claimed {
        attempt: u32,
        /// How long the request waited in this client before it was sent.
        queued: Duration,
        steps: StoredSteps,
    },
    /// Its lease ends in this long, unless it is renewed.
    Running(Duration),
    Done(Vec<u8>),
    Mismatch,
    /// An attempt ended with no result, and the caller must not take over. It has that one's owner.
    Blocked(String),
}

/// The name and the value of each step that earlier attempts have saved.
pub(crate) type StoredSteps = Vec<(String, Vec<u8>)>;

/// A step's value is one of these, or else its result. The stores' scripts have them too.
pub(crate) const BEGUN: &[u8] = b"?";
pub(crate) const NOTHING_DONE: &[u8] = b"-";

/// The serial of a step's result, which nothing replaces. The stores' scripts have it too.
pub(crate) const FINAL: u64 = 1 << 53;

/// Sets a step's value, unless that was set with the same serial or a later one. Steps end with their
/// record, or when it gets a result that is no failure.
#[derive(Clone)]
pub(crate) struct SaveStep {
    pub(crate) id: Arc<str>,
    pub(crate) owner: u64,
    pub(crate) name: Arc<str>,
    pub(crate) serial: u64,
    pub(crate) value: Arc<[u8]>,
    /// The record is then kept until it has a result. This needs a lease that is live.
    pub(crate) pin: Option<Pin>,
}

/// Keeps a workflow's record, and says what follows if its attempt fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "queue"), allow(dead_code))]
pub(crate) enum Pin {
    /// Recovery will try again.
    Due,
    /// It will not.
    Last,
}

impl Pin {
    /// As the stores' scripts know it.
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Due => "due",
            Self::Last => "last",
        }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Saved {
    Written,
    /// The step has another value, which is final.
    Ended(Vec<u8>),
    /// The attempt is no longer the owner's.
    Lost,
}

/// Ends the owner's attempt, unless another has taken over. Answers whether it was still the owner.
#[derive(Clone)]
pub(crate) struct Finish {
    pub(crate) id: Arc<str>,
    pub(crate) owner: u64,
    pub(crate) ending: Ending,
    /// Of a failure.
    pub(crate) cause: std::borrow::Cow<'static, str>,
    /// How long a pinned record is kept once it has a result.
    pub(crate) retain: Duration,
}

#[derive(Clone)]
pub(crate) enum Ending {
    Done(Arc<[u8]>),
    /// Like `Done`, but the result reports a failure that may have had an effect.
    Failed(Arc<[u8]>),
    /// This attempt did nothing. The record goes, unless it must remember an earlier crash.
    Freed,
    /// Like `Freed`, and it does not count as an attempt.
    Unstarted,
    Crashed,
}

impl Ending {
    pub(crate) fn result(&self) -> Option<&Arc<[u8]>> {
        match self {
            Self::Done(result) | Self::Failed(result) => Some(result),
            Self::Freed | Self::Unstarted | Self::Crashed => None,
        }
    }

    /// As the stores' scripts know it.
    pub(crate) fn word(&self) -> &'static str {
        match self {
            Self::Done(_) => "done",
            Self::Failed(_) => "failed",
            Self::Freed => "freed",
            Self::Unstarted => "unstarted",
            Self::Crashed => "crashed",
        }
    }
}

/// Changes a record that is not running, if it is still as it was seen. That keeps a late or repeated
/// request away from a later attempt.
#[derive(Clone)]
pub(crate) struct Repair {
    pub(crate) id: Arc<str>,
    pub(crate) seen: Stamp,
    pub(crate) remedy: Remedy,
}

/// What tells one state of a record from the next.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stamp {
    /// Of its latest attempt.
    pub(crate) owner: String,
    pub(crate) has_succeeded: bool,
}

/// Only `Forget` is for a record that has succeeded.
#[derive(Clone)]
pub(crate) enum Remedy {
    Forget,
    /// Lets one more attempt begin. It deletes a stored failure, and undoes the marks of unfinished steps.
    AllowRetry,
    /// Stores a success. A pinned record is then kept for `retain`.
    Resolve {
        result: Arc<[u8]>,
        retain: Duration,
    },
}

impl Remedy {
    /// Its word in the stores' scripts, and its result and retention if it has them.
    pub(crate) fn parts(&self) -> (&'static str, Arc<[u8]>, Duration) {
        match self {
            Self::Forget => ("forget", Arc::default(), Duration::ZERO),
            Self::AllowRetry => ("allow", Arc::default(), Duration::ZERO),
            Self::Resolve { result, retain } => ("resolve", result.clone(), *retain),
        }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Repaired {
    /// Now, or by an earlier copy of this request.
    Done,
    Gone,
    Running,
    /// It is not as it was seen.
    Changed(Stamp),
}

/// A record as a person needs it. One from version 0.1 has no `about`, `started` or `cause`.
pub(crate) struct Description {
    pub(crate) state: RecordState,
    pub(crate) attempts: u32,
    pub(crate) time_left: Duration,
    pub(crate) owner: String,
    pub(crate) fingerprint: String,
    pub(crate) about: Vec<u8>,
    pub(crate) started: Option<SystemTime>,
    /// Empty if the attempt did not report its end.
    pub(crate) cause: Option<String>,
    pub(crate) is_retry_allowed: bool,
    pub(crate) is_pinned_as_last: bool,
    /// Each value is cut to its first byte.
    pub(crate) steps: StoredSteps,
}

/// What a call with a key that has a record would meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RecordState {
    /// An attempt has the claim, so a call waits or gets `InProgress`.
    Running,
    /// The work has run to its end, and does not run again.
    Done,
    /// The key has failed. A call gets the 5xx response, if one is stored. Otherwise it gets
    /// `Indeterminate`, or if it is `repeatable` runs as the next attempt.
    Crashed,
}
