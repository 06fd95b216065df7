//! A flag that is raised once and can be waited for.

use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Latch {
    raised: AtomicBool,
    waiters: Notify,
}

impl Latch {
    /// Returns whether this call was the one that raised it.
    pub(crate) fn raise(&self) -> bool {
        let first = !self.raised.swap(true, Ordering::SeqCst);
        self.waiters.notify_waiters();
        first
    }

    pub(crate) fn is_raised(&self) -> bool {
        self.raised.load(Ordering::SeqCst)
    }

    pub(crate) async fn raised(&self) {
        // Made before the check, so that it sees a `raise` between the two.
        let notified = self.waiters.notified();
        if !self.is_raised() {
            notified.await;
        }
    }
}
