//! What the three store traits share: a lease's identity, its renewal, and the form of an answer.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use crate::error::Result;

/// The answer to an operation that is already on its way. It comes within the call timeout of
/// the store's last answer, on whichever runtime polls it. Dropping it does not recall the operation.
pub(crate) type Reply<T> = BoxFuture<'static, Result<T>>;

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
pub(crate) struct LeaseId {
    pub(crate) subject: Subject,
    pub(crate) name: Arc<str>,
    /// Never used twice by a client. The store pairs it with the client's random id.
    pub(crate) owner: u64,
    /// A lock lease's first token. It tells the lease from the owner's others, and from one that a
    /// late copy of the request wins after the release. For a delivery, the message's id.
    pub(crate) token: u64,
}

/// Makes a live lease last at least `ttl` from now. Answers whether it was live.
#[derive(Clone)]
pub(crate) struct Renew {
    pub(crate) lease: LeaseId,
    pub(crate) ttl: Duration,
    /// How long to wait for an answer, if that is less than the call timeout.
    pub(crate) patience: Duration,
}
