//! One waiter's share of a grant.

use std::sync::Arc;

use parking_lot::Mutex;

use super::batch::BatchId;
use crate::lease::LeaseState;
use crate::runtime::Latch;

/// The store cannot tell the members of a batch apart, so a hold that was left refuses to write.
pub(crate) struct Hold {
    pub(crate) lease: Arc<LeaseState>,
    pub(super) batch: BatchId,
    pub(crate) token: u64,
    left: Latch,
    /// How many `if_held` calls were sent and not answered. Held while leaving, so that a write
    /// is either refused or counted.
    unanswered: Mutex<u32>,
}

impl Hold {
    pub(super) fn new(lease: Arc<LeaseState>, batch: BatchId, token: u64) -> Arc<Self> {
        Arc::new(Self { lease, batch, token, left: Latch::default(), unanswered: Mutex::new(0) })
    }

    pub(crate) fn name(&self) -> &Arc<str> {
        &self.lease.id.name
    }

    pub(super) fn is_held(&self) -> bool {
        !self.left.is_raised() && self.lease.is_held()
    }

    pub(super) async fn over(&self) {
        tokio::select! {
            biased;
            () = self.left.raised() => {}
            () = self.lease.over() => {}
        }
    }

    /// Counts a write as sent. Answers whether it may be.
    pub(super) fn begin_write(&self) -> bool {
        let mut unanswered = self.unanswered.lock();
        *unanswered = unanswered.saturating_add(1);
        self.is_held()
    }

    pub(super) fn write_answered(&self) {
        *self.unanswered.lock() -= 1;
    }

    /// `None` if it was left before. Else whether no write of its own can still arrive.
    pub(super) fn leave(&self) -> Option<bool> {
        let unanswered = self.unanswered.lock();
        self.left.raise().then_some(*unanswered == 0)
    }
}
