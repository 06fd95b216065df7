//! Finishing the workflows that have failed or were abandoned.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::handle::{Ticket, Workflow};
use super::head::{Head, read_input};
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
        let (id, fingerprint) = ticket.message();
        let resumed = match self.template.for_record(id, fingerprint).__begin().await {
            Ok(Begun::Claimed(claimed)) => self.clone().resume(id, claimed).await,
            Ok(Begun::Done(_)) => Ok(Handled::Done),
            // There is no such record, or it has a result that was too large.
            Err(error)
                if matches!(error.kind(), ErrorKind::Mismatch | ErrorKind::Indeterminate) =>
            {
                Ok(Handled::Done)
            }
            Err(error) => Err(error),
        };
        resumed.unwrap_or_else(|error| {
            if error.kind() == ErrorKind::Config {
                telemetry::workflow_not_resumed(&self.name, id, &error);
            }
            Handled::Later(error.retry_after().unwrap_or(pause).min(pause).max(MIN_PUT_OFF))
        })
    }

    async fn resume(self, id: &str, claimed: Claimed) -> Result<Handled> {
        let head = match self.head_to_resume(id, &claimed).await {
            Ok(Some(head)) => head,
            not_resumed => {
                claimed.give_back().await;
                return not_resumed.map(|_| Handled::Done);
            }
        };
        telemetry::workflow_resumed(&self.name, id, head.runs);
        // The last attempt's failure is reported by the next look, as its process's death would be.
        let pause =
            if head.is_last { Duration::ZERO } else { self.tickets.backoff_after(head.runs) };
        let recording = self.attempt(claimed, head, None).await?.recording;
        Ok(if recording.await { Handled::Done } else { Handled::Later(pause) })
    }

    /// `None` if no work has begun, or none is to follow.
    async fn head_to_resume(&self, id: &str, claimed: &Claimed) -> Result<Option<Head>> {
        let Some(mut head) = Head::of(claimed)? else { return Ok(None) };
        if head.is_last {
            telemetry::workflow_failed(&self.name, id, head.runs);
            return Ok(None);
        }
        read_input::<I>(&head.input).map_err(Error::config)?;
        head.count_run(claimed, self.max_attempts).await?;
        Ok(Some(head))
    }
}
