//! Every event and metric, in one folder so that `docs/operations.md` can be checked against it.
//!
//! A metric's labels come from a bounded set: a key's template, never the name made from it.

use std::time::Duration;

use crate::error::Error;

/// The label of a lock in metrics.
pub(crate) type Label = std::borrow::Cow<'static, str>;

macro_rules! count {
    ($name:literal $(, $label:literal => $value:expr)*) => {
        #[cfg(feature = "metrics")]
        metrics::counter!($name $(, $label => $value)*).increment(1);
    };
}

macro_rules! time {
    ($name:literal, $duration:expr $(, $label:literal => $value:expr)*) => {
        #[cfg(feature = "metrics")]
        metrics::histogram!($name $(, $label => $value)*).record($duration);
    };
}

// After the macros, which they use.
#[cfg(feature = "idempotency")]
pub(crate) mod keys;
#[cfg(feature = "queue")]
pub(crate) mod queues;
#[cfg(all(feature = "idempotency", feature = "queue"))]
pub(crate) mod workflows;

pub(crate) fn lock_waited(label: &Label, waited: Duration, refusal: Option<&Error>) {
    let outcome = refusal.map_or("acquired", |error| error.kind().code());
    tracing::debug!(lock = %label, ?waited, outcome, "the wait for a lock ended");
    time!("distlock_lock_wait_seconds", waited, "lock" => label.clone());
    count!("distlock_lock_acquires_total", "lock" => label.clone(), "outcome" => outcome);
}

pub(crate) fn lock_held(label: &Label, held: Duration) {
    tracing::debug!(lock = %label, ?held, "a hold on a lock ended");
    time!("distlock_lock_hold_seconds", held, "lock" => label.clone());
}

pub(crate) fn release_failed(name: &str, error: &Error) {
    tracing::warn!(?name, %error, "a lock could not be released; it is free within one TTL");
    count!("distlock_release_failures_total");
}

pub(crate) fn renewal_failed(subject: &'static str, name: &str, error: &Error) {
    tracing::warn!(subject, ?name, %error, "a lease could not be renewed; trying again");
    count!("distlock_renewal_failures_total", "subject" => subject);
}

pub(crate) fn lease_lost(subject: &'static str, name: &str, cause: &'static str) {
    tracing::warn!(subject, ?name, cause, "a lease was lost");
    count!("distlock_leases_lost_total", "subject" => subject);
}

pub(crate) fn info_is_hidden() {
    tracing::info!("Redis does not answer INFO, so eviction, replicas and restarts go unnoticed");
}

pub(crate) fn server_replaced(run_id: &str) {
    tracing::warn!(?run_id, "Redis has restarted or failed over; no lock is taken there for 4 s");
}

pub(crate) fn restarted_without_log(run_id: &str) {
    tracing::error!(
        ?run_id,
        "Redis has restarted with no append-only file, so it may have lost results and messages; \
         no lock is taken there for 4 s"
    );
}

pub(crate) fn server_evicts(run_id: &str, error: &Error) {
    tracing::error!(?run_id, %error, "the new primary is not safe");
}

pub(crate) fn caller_outlived(ttl: Duration) {
    tracing::warn!(
        ?ttl,
        "work is still running a TTL after its caller was dropped; if it should stop with its \
         caller, give its attribute `cancellable`"
    );
}

#[cfg(feature = "postgres")]
pub(crate) fn may_not_end_transaction() {
    tracing::warn!("an overdue transaction cannot be ended; grant pg_signal_backend to this role");
}
