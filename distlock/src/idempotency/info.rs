//! A record as a person sees it.

use std::time::{Duration, SystemTime};

use super::about::{About, Kind};
use super::id::RecordId;
use super::step::HEAD;
use super::stored::WHOLE;
use crate::store::record::{BEGUN, Description, NOTHING_DONE, RecordState, Stamp};

const NEVER_ENDED: &str = "its process died, or was cut off from the store";

/// An idempotency key's record, as the store saw it at one moment.
///
/// `label`, `holder`, `started` and `steps` are of the latest attempt. They are gone once the key has
/// succeeded, and version 0.1 did not store them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecordInfo {
    /// For [`Client::record`](crate::Client::record).
    pub id: RecordId,
    /// How its last attempt stands.
    pub state: RecordState,
    /// How many attempts have begun.
    pub attempts: u32,
    /// While it is running, how long the claim lasts unless it is renewed. Otherwise, how long the
    /// record is kept.
    pub time_left: Duration,
    /// The call's [label](crate::Idempotent::label), or a workflow's name.
    pub label: Option<String>,
    /// The [label](crate::ClientBuilder::label) of the client that made the attempt.
    pub holder: Option<String>,
    /// When the attempt began, by the store's clock.
    pub started: Option<SystemTime>,
    /// Why the key has failed, in distlock's words. It never has an error's own text.
    pub cause: Option<String>,
    /// Its steps, by name. A repeatable one is here only once it has a result.
    pub steps: Vec<StepInfo>,
    /// Whether `allow_retry` was called for this attempt.
    pub is_retry_allowed: bool,
    pub(crate) kind: Option<Kind>,
    pub(crate) fingerprint: String,
    pub(super) stamp: Stamp,
    /// It is a workflow whose input was stored, so that it can run with no caller.
    pub(crate) has_input: bool,
    /// It is a workflow that recovery has given up on.
    pub(crate) has_had_last_attempt: bool,
}

/// One step of a key that has not yet succeeded.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepInfo {
    /// As it was given to [`step`](crate::step).
    pub name: String,
    /// How far it has come.
    pub state: StepState,
}

/// What a new attempt would find of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StepState {
    /// It has a result, which is replayed.
    Done,
    /// It began and has no result, so it may have taken effect, unless it is transactional.
    Unfinished,
    /// It runs again, because nothing was done or a retry was allowed.
    Open,
    /// It has run, but its result could not be stored. It never runs again.
    NotStored,
}

impl RecordInfo {
    pub(super) fn new(digest: &str, record: Description) -> Self {
        let has_failed = record.state == RecordState::Crashed;
        let stamp = Stamp { owner: record.owner, has_succeeded: record.state == RecordState::Done };
        let (about, holder) = About::decode(&record.about).unzip();
        let cause =
            record.cause.map(|cause| if cause.is_empty() { NEVER_ENDED.into() } else { cause });
        let has_input = record.steps.iter().any(|(name, _)| name == HEAD);
        let steps = record.steps.into_iter().filter(|(name, _)| name != HEAD);
        let mut steps: Vec<_> = steps.map(|(name, value)| StepInfo::new(name, &value)).collect();
        steps.sort_by(|one, other| one.name.cmp(&other.name));
        Self {
            id: RecordId::new(digest, &stamp),
            state: record.state,
            attempts: record.attempts,
            time_left: record.time_left,
            kind: about.as_ref().map(|about| about.kind),
            label: about.and_then(|about| about.label),
            holder,
            started: record.started,
            cause: cause.filter(|_| has_failed),
            steps,
            is_retry_allowed: has_failed && record.is_retry_allowed,
            fingerprint: record.fingerprint,
            stamp,
            has_input,
            has_had_last_attempt: has_failed && record.is_pinned_as_last,
        }
    }
}

impl StepInfo {
    fn new(name: String, first_byte: &[u8]) -> Self {
        let state = match first_byte {
            [WHOLE] => StepState::Done,
            BEGUN => StepState::Unfinished,
            NOTHING_DONE => StepState::Open,
            _ => StepState::NotStored,
        };
        Self { name, state }
    }
}
