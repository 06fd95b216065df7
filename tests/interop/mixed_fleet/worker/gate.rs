//! Keeps a piece of work in progress for as long as a test needs.

use tokio::sync::Notify;

use crate::order::Order;

pub struct Gate {
    reached: Notify,
    opened: Notify,
}

impl Gate {
    pub fn new() -> Self {
        Self { reached: Notify::new(), opened: Notify::new() }
    }

    /// Stops here until the gate is opened, if the order says `gated`.
    pub async fn pass(&self, order: &Order) {
        if order.has("gated") {
            self.reached.notify_one();
            self.opened.notified().await;
            // A process that was stopped between the two lines above finds the gate open, and would
            // finish with no `.await` at which work that has lost its lease can be dropped.
            tokio::task::yield_now().await;
        }
    }

    pub async fn reached(&self) {
        self.reached.notified().await;
    }

    pub fn open(&self) {
        self.opened.notify_one();
    }
}
