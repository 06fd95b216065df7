//! The events and metrics of queues.

use super::Label;

/// `outcome` is `delivered`, `acknowledged`, `retried` or `dead`.
pub(crate) fn queue_delivery(label: &Label, outcome: &'static str) {
    tracing::debug!(queue = %label, outcome, "a delivery began or ended");
    count!("distlock_queue_deliveries_total", "queue" => label.clone(), "outcome" => outcome);
}

pub(crate) fn dead_letter(label: &Label, name: &str, id: u64) {
    tracing::warn!(queue = ?name, id, "a message became a dead letter");
    queue_delivery(label, "dead");
}
