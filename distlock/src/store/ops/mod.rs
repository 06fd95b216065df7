//! What can be asked of a store, and what each request must do.

mod lock;
#[cfg(feature = "queue")]
pub(crate) mod queue;
#[cfg(feature = "idempotency")]
pub(crate) mod record;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::lock::{Acquire, Answer, ForceRelease, Grant, Inspect, Mode, Notice, Release};
pub use self::lock::{Holder, LockInfo};
use crate::error::Result;

pub(crate) trait Op: Send + 'static {
    type Output: Send + 'static;

    /// What an answer means when the operation may also have run before, unanswered.
    fn resent(output: Self::Output) -> Result<Self::Output> {
        Ok(output)
    }
}

/// What a lease is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Subject {
    Lock,
    #[cfg(feature = "idempotency")]
    Record,
    #[cfg(feature = "queue")]
    Message,
}

/// Identifies one lease to the store.
#[derive(Clone, Debug)]
pub(crate) struct Claim {
    pub(crate) subject: Subject,
    pub(crate) name: Arc<str>,
    /// Never used twice by a client. The store pairs it with the client's random id.
    pub(crate) owner: u64,
    /// A lock grant's first token. It tells the grant from one that a late copy of the same
    /// request wins after the release. For a delivery, the message's id.
    pub(crate) token: u64,
}

/// Makes a live lease last at least `ttl` from now. Answers whether it was live.
pub(crate) struct Renew {
    pub(crate) claim: Claim,
    pub(crate) ttl: Duration,
    /// How long to wait for an answer, if that is less than the call timeout.
    pub(crate) patience: Duration,
}

impl Op for Renew {
    type Output = bool;
}

/// Something whose changes the store announces.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Topic<'a> {
    Lock(&'a str),
    #[cfg(feature = "idempotency")]
    Record(&'a str),
    #[cfg(feature = "queue")]
    Queue(&'a str),
}
