//! Operations on queues. A message is in exactly one of three states: waiting for its due time or
//! for a consumer, leased to a consumer, or dead.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::Op;
use crate::error::{Error, ErrorKind, Result};

/// Adds a message, once for each owner. Answers with its id; ids rise in the order of sending.
#[derive(Clone)]
pub(crate) struct Enqueue {
    pub(crate) queue: Arc<str>,
    pub(crate) owner: u64,
    pub(crate) payload: Arc<[u8]>,
    pub(crate) due: Due,
}

impl Op for Enqueue {
    type Output = u64;
}

/// By the store's clock. A time in the past means now.
#[derive(Clone, Copy)]
pub(crate) enum Due {
    After(Duration),
    At(SystemTime),
}

/// Returns expired leases to the queue, then leases its first due message to the owner.
pub(crate) struct Take {
    pub(crate) queue: Arc<str>,
    pub(crate) owner: u64,
    pub(crate) ttl: Duration,
    /// A message whose lease expired on this attempt or a later one is dead.
    pub(crate) max_attempts: u32,
}

impl Op for Take {
    type Output = Taken;
}

pub(crate) enum Taken {
    Message {
        id: u64,
        attempt: u32,
        payload: Vec<u8>,
    },
    /// How long until a message falls due or a lease ends, if there is either.
    Nothing(Option<Duration>),
}

/// The last error of a message whose consumer never answered.
pub(crate) const LEASE_ENDED: &str = "the consumer's lease ended";

/// Ends the owner's lease. Answers whether it still had one.
#[derive(Clone)]
pub(crate) struct Conclude {
    pub(crate) queue: Arc<str>,
    pub(crate) owner: u64,
    /// The message, or 0 if the answer that named it was lost. A late copy of the owner's [`Take`]
    /// can lease another, which a repeat of this must leave alone.
    pub(crate) id: u64,
    pub(crate) verdict: Verdict,
}

impl Op for Conclude {
    type Output = bool;

    fn resent(_: bool) -> Result<bool> {
        Ok(true)
    }
}

#[derive(Clone)]
pub(crate) enum Verdict {
    Done,
    Retry(Duration),
    Dead(Arc<str>),
    /// No consumer saw it: it gets its place back, and the attempt does not count.
    Unseen,
}

/// Changes one message that is not leased. Answers whether it was in the state that this needs.
pub(crate) struct Edit {
    pub(crate) queue: Arc<str>,
    pub(crate) id: u64,
    pub(crate) change: Change,
}

impl Op for Edit {
    type Output = bool;

    fn resent(changed: bool) -> Result<bool> {
        let unknown = "the message is no longer there, perhaps because of this call";
        if changed { Ok(true) } else { Err(Error::new(ErrorKind::Indeterminate, unknown)) }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Change {
    /// Deletes a waiting message.
    Cancel,
    /// Makes a dead message due now, with no attempts.
    Revive,
    /// Deletes a dead message.
    Purge,
}

pub(crate) struct Count {
    pub(crate) queue: Arc<str>,
}

impl Op for Count {
    type Output = QueueCounts;
}

/// How many messages a queue had at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueCounts {
    /// Due, and waiting for a consumer. That includes those whose consumer's lease has ended.
    pub ready: u64,
    /// Not yet due.
    pub delayed: u64,
    /// Leased to a consumer.
    pub in_flight: u64,
    /// Dead letters.
    pub dead: u64,
}

/// Lists a page of dead messages with ids above `after`, in order. An empty page is the last.
pub(crate) struct ListDead {
    pub(crate) queue: Arc<str>,
    pub(crate) after: u64,
}

impl Op for ListDead {
    type Output = Vec<Dead>;
}

pub(crate) struct Dead {
    pub(crate) id: u64,
    pub(crate) attempts: u32,
    pub(crate) error: String,
    pub(crate) payload: Vec<u8>,
}
