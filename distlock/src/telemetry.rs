//! Every event and metric, in one place so that `docs/operations.md` can be checked against it.
//!
//! A metric's labels come from a bounded set: a key's template, never the name made from it.

#[cfg(feature = "idempotency")]
use std::fmt::Display;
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

/// `outcome` is `claimed`, `replayed` or an error's kind.
#[cfg(feature = "idempotency")]
pub(crate) fn idempotent_call(outcome: &'static str) {
    tracing::debug!(outcome, "an idempotency key was looked up");
    count!("distlock_idempotent_calls_total", "outcome" => outcome);
}

#[cfg(feature = "idempotency")]
pub(crate) fn result_not_stored(record: &impl Display, cause: &dyn Display) {
    tracing::warn!(%record, %cause, "the result of an idempotent call is not stored");
    count!("distlock_results_not_stored_total");
}

#[cfg(feature = "idempotency")]
pub(crate) fn result_not_readable(error: &Error) {
    tracing::warn!(%error, "a result does not survive JSON, so a retry of its call will fail");
}

/// Work may well ignore a step's error, and `recover` has no caller to give one to.
#[cfg(feature = "idempotency")]
pub(crate) fn step_refused(step: &str, error: &Error) {
    tracing::warn!(?step, %error, "a step has no result");
}

#[cfg(feature = "idempotency")]
pub(crate) fn step_has_no_key(step: &str) {
    tracing::error!(?step, "a step's key was asked for outside idempotent work");
}

#[cfg(feature = "idempotency")]
pub(crate) fn key_failed(record: &impl Display, attempt: u32, cause: &str) {
    tracing::warn!(%record, attempt, %cause, "an idempotency key has failed");
    count!("distlock_keys_failed_total");
}

#[cfg(feature = "idempotency")]
pub(crate) fn retry_refused(record: &impl Display) {
    tracing::warn!(
        %record,
        "a retry was refused, because its key has failed or its process has died"
    );
}

#[cfg(feature = "idempotency")]
pub(crate) fn key_taken_over(record: &impl Display, attempt: u32) {
    tracing::warn!(%record, attempt, "a new attempt takes over a failed key");
    count!("distlock_keys_taken_over_total");
}

#[cfg(all(feature = "idempotency", feature = "queue"))]
pub(crate) fn workflow_resumed(workflow: &str, record: &impl Display, attempts: u32) {
    tracing::info!(?workflow, %record, attempts, "a workflow is resumed");
    count!("distlock_workflows_resumed_total", "workflow" => workflow.to_owned());
}

#[cfg(all(feature = "idempotency", feature = "queue"))]
pub(crate) fn workflow_failed(workflow: &str, record: &impl Display, attempts: u32) {
    tracing::error!(?workflow, %record, attempts, "a workflow has failed its last attempt");
    count!("distlock_workflows_failed_total", "workflow" => workflow.to_owned());
}

#[cfg(all(feature = "idempotency", feature = "queue"))]
pub(crate) fn workflow_not_resumed(workflow: &str, record: &impl Display, error: &Error) {
    tracing::error!(?workflow, %record, %error, "a workflow cannot be resumed here; it is kept");
}

#[cfg(feature = "postgres")]
pub(crate) fn may_not_end_transaction() {
    tracing::warn!("an overdue transaction cannot be ended; grant pg_signal_backend to this role");
}

/// `outcome` is `delivered`, `acknowledged`, `retried` or `dead`.
#[cfg(feature = "queue")]
pub(crate) fn queue_delivery(label: &Label, outcome: &'static str) {
    tracing::debug!(queue = %label, outcome, "a delivery began or ended");
    count!("distlock_queue_deliveries_total", "queue" => label.clone(), "outcome" => outcome);
}

#[cfg(feature = "queue")]
pub(crate) fn dead_letter(label: &Label, name: &str, id: u64) {
    tracing::warn!(queue = ?name, id, "a message became a dead letter");
    queue_delivery(label, "dead");
}
