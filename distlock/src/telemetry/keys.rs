//! The events and metrics of idempotency keys and their steps.

use std::fmt::Display;

use crate::error::Error;

/// `outcome` is `claimed`, `replayed` or an error's kind.
pub(crate) fn idempotent_call(outcome: &'static str) {
    tracing::debug!(outcome, "an idempotency key was looked up");
    count!("distlock_idempotent_calls_total", "outcome" => outcome);
}

pub(crate) fn result_not_stored(record: &impl Display, cause: &dyn Display) {
    tracing::warn!(%record, %cause, "the result of an idempotent call is not stored");
    count!("distlock_results_not_stored_total");
}

pub(crate) fn result_not_readable(error: &Error) {
    tracing::warn!(%error, "a result does not survive JSON, so a retry of its call will fail");
}

/// Work may well ignore a step's error, and `recover` has no caller to give one to.
pub(crate) fn step_refused(step: &str, error: &Error) {
    tracing::warn!(?step, %error, "a step has no result");
}

pub(crate) fn step_has_no_key(step: &str) {
    tracing::error!(?step, "a step's key was asked for outside idempotent work");
}

pub(crate) fn key_failed(record: &impl Display, attempt: u32, cause: &str) {
    tracing::warn!(%record, attempt, %cause, "an idempotency key has failed");
    count!("distlock_keys_failed_total");
}

pub(crate) fn retry_refused(record: &impl Display) {
    tracing::warn!(
        %record,
        "a retry was refused, because its key has failed or its process has died"
    );
}

pub(crate) fn key_taken_over(record: &impl Display, attempt: u32) {
    tracing::warn!(%record, attempt, "a new attempt takes over a failed key");
    count!("distlock_keys_taken_over_total");
}
