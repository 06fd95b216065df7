//! What is asked of a store for idempotency records.

use std::sync::Arc;
use std::time::Duration;

use super::lease::{Renew, Reply};
use super::topics::Subscription;

pub(crate) trait RecordStore: Send + Sync {
    fn begin(&self, op: Begin) -> Reply<Found>;

    fn renew(&self, op: Renew) -> Reply<bool>;

    fn save_step(&self, op: SaveStep) -> Reply<Saved>;

    fn finish(&self, op: Finish) -> Reply<bool>;

    /// Deletes a record that is not running, if its last owner is the one given. Naming the owner
    /// keeps a late or repeated request from deleting a newer record.
    fn forget(&self, id: &str, last_owner: Option<&str>) -> Reply<Forgotten>;

    fn inspect(&self, id: &str) -> Reply<Option<RecordInfo>>;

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
    /// Never take over.
    pub(crate) at_most_once: bool,
    /// The caller will wait if it is running, so its end must be announced.
    pub(crate) waits: bool,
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
    /// An attempt ended with no result, and the caller must not take over.
    Blocked,
}

/// The name and the value of each step that earlier attempts have saved.
pub(crate) type StoredSteps = Vec<(String, Vec<u8>)>;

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
    pub(crate) pins: bool,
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

#[derive(Debug, PartialEq)]
pub(crate) enum Forgotten {
    Gone,
    Running,
    /// Kept, because this is its last owner.
    Kept(String),
}

/// An idempotency key's record, as the store saw it at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecordInfo {
    /// How its last attempt stands.
    pub state: RecordState,
    /// How many attempts have begun.
    pub attempts: u32,
    /// While it is running, how long the claim lasts unless it is renewed. Otherwise, how long the
    /// record is kept.
    pub time_left: Duration,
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
