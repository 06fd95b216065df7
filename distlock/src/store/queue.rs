//! What is asked of a store for queues. A message is in exactly one of three states: waiting for
//! its due time or for a consumer, leased to a consumer, or dead.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};

use super::lease::{Renew, Reply};
use super::topics::Subscription;
use crate::error::{Error, Result};

pub(crate) trait QueueStore: Send + Sync {
    fn enqueue(&self, op: Enqueue) -> Reply<u64>;

    /// A few small messages of one queue that are due now, in order.
    fn enqueue_all(&self, ops: Vec<Enqueue>) -> Reply<Vec<u64>> {
        let replies = join_all(ops.into_iter().map(|op| self.enqueue(op)));
        Box::pin(replies.map(|ids| {
            let may_have_run =
                |id: &Result<u64>| id.as_ref().err().is_none_or(Error::is_unanswered);
            let is_partial = ids.iter().any(may_have_run);
            let ids = ids.into_iter().collect::<Result<_>>();
            ids.map_err(|error| if is_partial { error.unanswered() } else { error })
        }))
    }

    /// Deletes the key's waiting message, once for each owner. Answers whether there was one.
    fn unschedule(&self, queue: &str, owner: u64, key: &str) -> Reply<bool>;

    fn take(&self, op: Take) -> Reply<Taken>;

    fn renew(&self, op: Renew) -> Reply<bool>;

    fn conclude(&self, op: Conclude) -> Reply<bool>;

    /// Changes one message that is not leased. Answers whether it was in the state that this needs.
    fn edit(&self, queue: &str, id: u64, change: Change) -> Reply<bool>;

    fn count(&self, queue: &str) -> Reply<QueueCounts>;

    /// The names of the queues that have a message, perhaps with repeats.
    fn names(&self) -> BoxFuture<'_, Result<Vec<String>>>;

    /// Lists a page of dead messages with ids above `after`, in order. An empty page is the last.
    fn list_dead(&self, queue: &str, after: u64) -> Reply<Vec<Dead>>;

    /// Hints of a new first message.
    fn watch(&self, queue: &str) -> Subscription;

    /// Hints that this watcher is needed, from a store that may tell it to [stand by](Taken).
    fn await_call(&self, _queue: &str, _watcher: u64) -> Option<Subscription> {
        None
    }

    /// Says that the watcher has no idle receiver left, so that another can be called.
    fn stop_watching(&self, _queue: &str, _watcher: u64) -> Option<Reply<()>> {
        None
    }
}

/// Adds a message, once for each owner. Answers with its id; ids rise in the order of sending.
#[derive(Clone)]
pub(crate) struct Enqueue {
    pub(crate) queue: Arc<str>,
    pub(crate) owner: u64,
    pub(crate) payload: Arc<[u8]>,
    pub(crate) due: Due,
    /// It replaces the waiting message of this key, and is the key's until it is first taken.
    pub(crate) key: Option<Arc<str>>,
}

/// By the store's clock. A time in the past means now.
#[derive(Clone, Copy)]
pub(crate) enum Due {
    After(Duration),
    At(SystemTime),
}

/// Returns expired leases to the queue, then leases its first due message to the owner.
#[derive(Clone)]
pub(crate) struct Take {
    pub(crate) queue: Arc<str>,
    pub(crate) owner: u64,
    pub(crate) ttl: Duration,
    /// A message whose lease expired on this attempt or a later one is dead.
    pub(crate) max_attempts: u32,
    /// The consumer may be handling other messages, so it must not be given a [suspect](Taken::Suspect).
    pub(crate) has_company: bool,
    /// Names a group of idle receivers, who will wait if there is no message.
    pub(crate) watcher: Option<u64>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Taken {
    Message {
        id: u64,
        attempt: u32,
        payload: Vec<u8>,
        /// How long the request waited in this client before it was sent.
        queued: Duration,
    },
    /// How long until a message falls due or a lease ends, if there is either.
    Nothing(Option<Duration>),
    /// There is nothing, and enough others are watching. It need not look for this long, unless it
    /// is called.
    StandBy(Duration),
    /// The first message has one attempt left, and its last consumer has died. It or one that was handled
    /// beside it may be the cause, so it is only given to a consumer with nothing else in hand.
    Suspect,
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

#[derive(Clone)]
pub(crate) enum Verdict {
    Done,
    Retry(Duration),
    Dead(Arc<str>),
    /// No consumer saw it: it gets its place back, and the attempt does not count.
    Unseen,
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

impl Change {
    /// For a change that was sent twice, and found nothing the second time.
    pub(super) const IN_DOUBT: &str =
        "the message is no longer there, perhaps because of this call";

    pub(super) fn word(self) -> &'static str {
        match self {
            Self::Cancel => "cancel",
            Self::Revive => "revive",
            Self::Purge => "purge",
        }
    }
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

pub(crate) struct Dead {
    pub(crate) id: u64,
    pub(crate) attempts: u32,
    pub(crate) error: String,
    pub(crate) payload: Vec<u8>,
}
