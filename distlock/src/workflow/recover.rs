//! Finishing the workflows that have failed or were abandoned.

use std::fmt::Display;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::handle::Workflow;
use super::head::{Head, read_input};
use super::ticket::Ticket;
use crate::error::{Error, ErrorKind, Result};
use crate::idempotency::{Begun, Claimed};
use crate::queue::{Handled, Received};
use crate::telemetry;

/// Between two looks at an attempt that is running, however short the backoff.
const MIN_PUT_OFF: Duration = Duration::from_millis(50);

impl<I, T, E> Workflow<I, T, E>
where
    I: Serialize + DeserializeOwned + 'static,
    T: Serialize + DeserializeOwned + 'static,
    E: From<Error> + 'static,
{
    /// Finishes the runs that have failed or whose process has died, at most `concurrency` (1 to
    /// 10,000) at a time, until `stop` resolves or the client is shut down. It then takes no more, and
    /// returns when its attempts have ended. Any number of processes may run it.
    ///
    /// A stored input that cannot be read as `I` is logged and left, at no cost in attempts, for a
    /// process that can read it.
    ///
    /// # Errors
    ///
    /// `Invalid` or `Config` for a bad name or option, or if the store refuses the credentials. An outage
    /// of the store is waited out.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, it takes no more, and the running attempts finish by themselves.
    pub async fn recover(&self, concurrency: usize, stop: impl Future) -> Result<()> {
        self.check()?;
        let workflow = self.clone();
        self.tickets
            .serve(concurrency, stop, move |ticket| workflow.clone().look_after(ticket))
            .await
    }

    async fn look_after(self, ticket: Received<Ticket>) -> Handled {
        let pause = self.tickets.backoff_after(ticket.attempt());
        let Ticket { record_id, fingerprint, cut_short } = ticket.message();
        let once = self.template.for_record(record_id, fingerprint);
        let seen = match once.inspect().await {
            Ok(Some(seen)) => seen,
            Ok(None) => return Handled::Done,
            Err(error) => return self.put_off(record_id, &error, pause),
        };
        let is_allowed = seen.is_retry_allowed || *cut_short >= Some(seen.attempts);
        if seen.has_had_last_attempt && !is_allowed {
            telemetry::workflows::workflow_failed(&self.name, &seen.id, seen.attempts);
            return Handled::Done;
        }
        let next_attempt = seen.attempts.saturating_add(1);
        // A result is looked up too, because only that waits until a replica has it.
        let resumed = match once.__begin().await {
            Ok(Begun::Claimed(claimed)) => {
                let is_next = claimed.attempt().number() == next_attempt;
                self.clone().resume(claimed, ticket.message().clone(), is_allowed && is_next).await
            }
            Ok(Begun::Done(_)) => Ok(Handled::Done),
            // There is no such record, or it has a result that was too large.
            Err(error)
                if matches!(error.kind(), ErrorKind::Mismatch | ErrorKind::Indeterminate) =>
            {
                Ok(Handled::Done)
            }
            Err(error) => {
                // The key may have been claimed all the same. Another process would take that for a last
                // attempt whose process has died, and be done with a ticket that does not name it.
                if is_allowed && error.is_unanswered() && *cut_short < Some(next_attempt) {
                    self.repeat_of(next_attempt, ticket.message().clone()).await;
                }
                Err(error)
            }
        };
        resumed.unwrap_or_else(|error| self.put_off(&seen.id, &error, pause))
    }

    fn put_off(&self, record: &impl Display, error: &Error, pause: Duration) -> Handled {
        if error.kind() == ErrorKind::Config {
            telemetry::workflows::workflow_not_resumed(&self.name, record, error);
        }
        Handled::Later(error.retry_after().unwrap_or(pause).min(pause).max(MIN_PUT_OFF))
    }

    async fn resume(
        self,
        claimed: Claimed,
        ticket: Ticket,
        may_follow_last: bool,
    ) -> Result<Handled> {
        let mut head = match Self::head_to_resume(&claimed, may_follow_last) {
            Ok(Some(head)) => head,
            not_resumed => {
                claimed.give_back().await;
                return not_resumed.map(|_| Handled::Done);
            }
        };
        if let Err(error) = head.count_run(&claimed, self.max_attempts).await {
            // The record may now say that the last attempt was made.
            if head.is_last {
                self.repeat_of(claimed.attempt().number(), ticket).await;
            }
            claimed.give_back().await;
            return Err(error);
        }
        if let Some(id) = claimed.id() {
            telemetry::workflows::workflow_resumed(&self.name, &id, head.runs);
        }
        // The last attempt's failure is reported by the next look, as its process's death would be.
        let pause =
            if head.is_last { Duration::ZERO } else { self.tickets.backoff_after(head.runs) };
        let recording = self.attempt(claimed, head, ticket, None).await?.recording;
        Ok(if recording.await { Handled::Done } else { Handled::Later(pause) })
    }

    /// `None` if no work has begun.
    fn head_to_resume(claimed: &Claimed, may_follow_last: bool) -> Result<Option<Head>> {
        let Some(head) = Head::of(claimed)? else { return Ok(None) };
        if head.is_last && !may_follow_last {
            return Err(Error::unavailable("its last attempt has ended meanwhile"));
        }
        read_input::<I>(&head.input).map_err(Error::config)?;
        Ok(Some(head))
    }
}
