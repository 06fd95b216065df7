//! One client of a store in memory.

use std::sync::Arc;

use tokio::sync::mpsc;

use crate::store::lock::Notice;
use crate::store::topics::Topics;

pub(super) struct Caller {
    pub(super) number: u64,
    pub(super) label: String,
    pub(super) notices: mpsc::UnboundedSender<Notice>,
    /// Hints go straight to the waiter. By way of the client's thread they would come too late for
    /// a paused clock, which jumps ahead as soon as its runtime is idle.
    pub(super) turns: Arc<Topics>,
}

/// A client's number, and one of its owners.
#[cfg(any(feature = "idempotency", feature = "queue"))]
pub(super) type Owner = (u64, u64);

#[cfg(any(feature = "idempotency", feature = "queue"))]
impl Caller {
    pub(super) fn owner(self: &Arc<Self>, owner: u64) -> Owner {
        (self.number, owner)
    }
}
