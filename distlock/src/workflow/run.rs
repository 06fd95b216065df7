//! A caller's run of a workflow, and the attempt that it shares with `recover`.

use std::time::Duration;

use futures_util::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::handle::Workflow;
use super::head::{Head, read_input};
use super::ticket::Ticket;
use crate::error::{Error, ErrorKind, Result};
use crate::idempotency::{Begun, Claimed, Idempotent, Storable};
use crate::queue::MessageId;
use crate::runtime::MustFinish;
use crate::store::{Reply, Store};
use crate::{context, json};

const MAX_INPUT_BYTES: usize = 1024 * 1024;
/// How often a last attempt that was cut short is made again. The work itself may be the cause.
const MAX_REPEATS: u32 = 10;
const REPEAT_PATIENCE: Duration = Duration::from_secs(300);

/// An attempt whose work has ended.
pub(super) struct Ran<T, E> {
    pub(super) output: Result<T, E>,
    /// Answers whether the store has a result.
    pub(super) recording: MustFinish<bool>,
}

impl<I, T, E> Workflow<I, T, E>
where
    I: Serialize + DeserializeOwned + 'static,
    T: Serialize + DeserializeOwned + 'static,
    E: From<Error> + 'static,
{
    /// Stores `input`, runs the work here, and gives its result, or the one that `key` has already. A
    /// key is 1 to 255 bytes long, and an input at most 1 MiB of JSON.
    ///
    /// # Errors
    ///
    /// The work's own `Err`, and `Lost`, mean that it is not finished yet: [`recover`](Self::recover)
    /// will go on until its last attempt, and a retry at any time. `InProgress` while another attempt runs. After `Unavailable`, call again.
    /// `Mismatch` for another input, `Invalid` and `Config` are final, as is `Indeterminate` for a
    /// result that was too large to store.
    ///
    /// # Cancel safety
    ///
    /// Once it has claimed the key, the attempt runs to its end even if this is dropped.
    pub fn run(&self, key: impl AsRef<str>, input: &I) -> impl Future<Output = Result<T, E>> {
        let prepared = self.prepare(key.as_ref(), input);
        async move { self.try_run(prepared).await.map_err(context::noted)? }
    }

    fn prepare(&self, key: &str, input: &I) -> Result<(Idempotent, Vec<u8>)> {
        self.check()?;
        let json = json::to_vec(input).map_err(|error| {
            Error::invalid("the workflow's input cannot be written as JSON").caused_by(error)
        })?;
        if json.len() > MAX_INPUT_BYTES {
            let size = json.len();
            return Err(Error::invalid(format!(
                "the workflow's input is {size} bytes long; the limit is {MAX_INPUT_BYTES}"
            )));
        }
        // Otherwise only `recover` would find this out.
        read_input::<I>(&json).map_err(Error::invalid)?;
        Ok((self.template.for_workflow(&self.name, key, &json), json))
    }

    async fn try_run(&self, prepared: Result<(Idempotent, Vec<u8>)>) -> Result<Result<T, E>> {
        let (once, input) = prepared?;
        let claimed = match once.__begin().await? {
            Begun::Done(stored) => return Storable::replay(&stored),
            Begun::Claimed(claimed) => claimed,
        };
        let (id, fingerprint) = once.id_and_fingerprint()?;
        let (workflow, ticket) = (self.clone(), Ticket::new(id, fingerprint));
        let outliving = claimed.outliving();
        let attempt = async move {
            match workflow.head_or_new(&claimed, &ticket, input).await {
                Ok((head, sent)) => workflow.attempt(claimed, head, ticket, sent).await,
                Err(error) => {
                    claimed.give_back().await;
                    Err(unstarted(error))
                }
            }
        };
        let Ran { output, recording } = outliving.finish(attempt).await?;
        recording.await;
        Ok(output)
    }

    /// The ticket comes first: a record that never expires must not be without one.
    async fn head_or_new(
        &self,
        claimed: &Claimed,
        ticket: &Ticket,
        input: Vec<u8>,
    ) -> Result<(Head, Option<MessageId>)> {
        if let Some(head) = Head::of(claimed)? {
            return Ok((Head { input, ..head }, None));
        }
        let sent = self.tickets.send_after(ticket, self.tickets.backoff_after(1)).await?;
        let mut head = Head { runs: 0, is_last: false, input };
        head.count_run(claimed, self.max_attempts).await?;
        Ok((head, Some(sent)))
    }

    /// A result takes back the ticket that this attempt has `sent`. It keeps the work's output across
    /// no `.await`, so that need not be `Send`.
    pub(super) async fn attempt(
        self,
        claimed: Claimed,
        head: Head,
        ticket: Ticket,
        sent: Option<MessageId>,
    ) -> Result<Ran<T, E>> {
        let evidence = claimed.start_workflow(head.is_last);
        let work = Box::pin(async {
            let work = (self.work)(read_input(&head.input).map_err(Error::config)?);
            Ok(work.await)
        });
        let output = claimed.protect(work).await.and_then(|output| output);
        let may_repeat = head.is_last && head.runs < self.max_attempts.saturating_add(MAX_REPEATS);
        let repeat = may_repeat.then(|| self.repeat_of(claimed.attempt().number(), ticket));
        let was_cut_short = claimed.was_cut_short();
        let has_succeeded = matches!(output, Ok(Ok(_)));
        let output = match output {
            Ok(output) => output,
            Err(error) => {
                if let Some(repeat) = repeat.filter(|_| was_cut_short) {
                    drop(self.tickets.options.core.background.must_finish(repeat));
                }
                return Err(error);
            }
        };
        let (recording, tickets) = (claimed.finish(output.outcome()), self.tickets.clone());
        let recording = async move {
            let is_stored = recording.await.is_ok() && evidence.seen.lock().has_stored_result;
            if let Some(sent) = sent.filter(|_| is_stored) {
                // If this fails, `recover` finds the result.
                _ = tickets.cancel(&sent).await;
            }
            if let Some(repeat) = repeat.filter(|_| !is_stored && (was_cut_short || has_succeeded))
            {
                repeat.await;
            }
            is_stored
        };
        Ok(Ran { output, recording: self.tickets.options.core.background.must_finish(recording) })
    }

    /// Sends the ticket that allows one more attempt after `attempt`. If the store stays out of reach for
    /// [`REPEAT_PATIENCE`], the workflow is a failed key, as after a kill.
    pub(super) fn repeat_of(
        &self,
        attempt: u32,
        ticket: Ticket,
    ) -> impl Future<Output = ()> + use<I, T, E> {
        let tickets = self.tickets.clone();
        let ticket = Ticket { cut_short: Some(attempt), ..ticket };
        let send = move |_: &Store| -> Reply<bool> {
            let (tickets, ticket) = (tickets.clone(), ticket.clone());
            // A second copy does no harm, so a send that may have failed is made again.
            Box::pin(async move { tickets.send(&ticket).await.map(|_| true).map_err(unstarted) })
        };
        self.tickets.options.core.clone().report_end(REPEAT_PATIENCE, 1, send).map(drop)
    }
}

/// Whatever became of the ticket and the head, no work has started.
fn unstarted(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Indeterminate | ErrorKind::Lost => {
            Error::unavailable("the workflow could not be stored").caused_by(error)
        }
        _ => error,
    }
}
