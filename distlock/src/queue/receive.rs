//! Waiting for a message.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use serde::de::DeserializeOwned;

use super::delivery::{self, Delivery, MessageLease, Received};
use super::id::MessageId;
use super::idle::{FALLBACK, Role};
use super::options::{Options, Queue};
use super::seats::Seats;
use crate::error::{Error, ErrorKind, Result};
use crate::lease::Validity;
use crate::limits::FOREVER;
use crate::runtime::Standing;
use crate::runtime::backoff;
use crate::store::queue::{Take, Taken, Verdict};
use crate::store::{LeaseId, Subject};

type Found = (MessageLease, Vec<u8>);

enum Look {
    Found(Found),
    Nothing,
    Suspect,
}

impl<T: DeserializeOwned> Queue<T> {
    /// Waits for the next message that is due, also through an outage of the store. A message that
    /// cannot be read as `T` becomes a dead letter, or [backs off](Self::retry_undecodable), and the
    /// wait goes on.
    ///
    /// Idle receivers on clones of one `Queue` share one watch on the store, and of all the processes
    /// that are idle, a message wakes only a few.
    ///
    /// # Errors
    ///
    /// `Unavailable` once the client is shut down. `Invalid` or `Config` for a bad name or option,
    /// and `Config` if the store refuses the credentials or has foreign values at the queue's keys.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, no message is lost or delayed: one that is on its way gets its place
    /// back, and the attempt does not count.
    pub async fn recv(&self) -> Result<Delivery<T>> {
        self.receive(None).await
    }

    pub(super) async fn receive(&self, seats: Option<&Seats>) -> Result<Delivery<T>> {
        loop {
            let (mut lease, payload) = next(&self.options, seats).await?;
            let verdict = match decode(&payload) {
                // It was lost before this task ran; dropping it gives it back.
                Ok(_) if !lease.state.is_held() => continue,
                Ok(message) => {
                    lease.deliver();
                    let (id, attempt) = (MessageId(lease.state.id.token), lease.attempt);
                    return Ok(Delivery { received: Received { message, id, attempt }, lease });
                }
                Err(error) => {
                    let error = format!("{UNDECODABLE}: {error}");
                    match self.options.retries_undecodable {
                        true => lease.failure(&error),
                        false => delivery::bury(&error),
                    }
                }
            };
            // If this fails, the lease ends and the message comes by again.
            _ = lease.conclude(verdict).await;
        }
    }
}

/// How such a dead letter's error starts. The rest is the parser's, and may quote the payload.
pub(crate) const UNDECODABLE: &str = "the payload cannot be decoded";

/// A panic must not escape: it would give the message its place back with no attempt counted, to
/// stop every consumer in turn.
fn decode<T: DeserializeOwned>(payload: &[u8]) -> Result<T, String> {
    match std::panic::catch_unwind(|| serde_json::from_slice(payload)) {
        Ok(decoded) => decoded.map_err(|error| error.to_string()),
        Err(panic) => Err(delivery::describe_panic("its decoder", &*panic)),
    }
}

async fn next(options: &Arc<Options>, seats: Option<&Seats>) -> Result<Found> {
    options.checked_name()?;
    if let Some(found) = look(options, seats, Duration::ZERO).await? {
        return Ok(found);
    }
    tokio::select! {
        biased;
        found = Box::pin(wait(options, seats)) => found,
        error = options.core.background.ends_waiting(Standing::Ordinary) => Err(error),
    }
}

async fn wait(options: &Arc<Options>, seats: Option<&Seats>) -> Result<Found> {
    let mut member = options.idle.join();
    let mut pauses = backoff(options.core.runtime.random());
    loop {
        member.called().await;
        if let Some(found) = look(options, seats, pauses.next().unwrap_or(FALLBACK)).await? {
            return Ok(found);
        }
    }
}

/// If the store is unavailable, the idle receivers try again after `pause`.
async fn look(
    options: &Arc<Options>,
    seats: Option<&Seats>,
    pause: Duration,
) -> Result<Option<Found>> {
    let mut seat = OptionFuture::from(seats.map(Seats::one)).await.flatten();
    let mut looked = look_once(options, seats.is_some(), pause).await?;
    if let (Look::Suspect, Some(seats)) = (&looked, seats) {
        drop(seat);
        // A handler may run for hours, or wait for a later message, so the queue must not wait for it.
        seat = match options.core.runtime.timeout(options.ttl, seats.all()).await {
            Some(all) => all,
            None => seats.one().await,
        };
        looked = look_once(options, false, pause).await?;
    }
    let Look::Found((mut lease, payload)) = looked else { return Ok(None) };
    // Another consumer may have taken the suspect meanwhile.
    let is_ordinary = lease.attempt < options.max_attempts;
    lease.seat = if is_ordinary { seat.and_then(|mut all| all.split(1)) } else { seat };
    Ok(Some((lease, payload)))
}

async fn look_once(options: &Arc<Options>, has_company: bool, pause: Duration) -> Result<Look> {
    let background = &options.core.background;
    let _running = background.admit(Standing::Ordinary)?;
    match background.must_finish(take(options.clone(), has_company, pause)).await {
        Err(error) if error.kind() == ErrorKind::Unavailable => {
            tracing::debug!(queue = ?options.name, %error, "cannot receive; trying again");
            Ok(Look::Nothing)
        }
        looked => looked,
    }
}

async fn take(options: Arc<Options>, has_company: bool, pause: Duration) -> Result<Look> {
    let Options { ref core, ref name, ref idle, ttl, max_attempts, .. } = *options;
    let (owner, asked_at) = (core.new_owner(), core.runtime.now());
    let (queue, watcher) = (name.clone(), idle.begin_look());
    let taken = core
        .store
        .queues
        .take(Take { queue, owner, ttl, max_attempts, has_company, watcher })
        .await;
    match &taken {
        _ if watcher.is_none() => {}
        // Another looks at once, so a burst of messages wakes them all.
        Ok(Taken::Message { .. } | Taken::Suspect) => {
            idle.end_look(Some(Role::Nothing), Duration::ZERO)
        }
        Ok(Taken::Nothing(next)) => {
            idle.end_look(Some(Role::Watcher), next.unwrap_or(FALLBACK).min(FALLBACK))
        }
        Ok(Taken::StandBy(pause)) => idle.end_look(Some(Role::Standby), *pause),
        Err(_) => idle.end_look(None, pause),
    }
    let give_back = |error: &Error| {
        if error.is_unanswered() {
            drop(delivery::conclude(&options, owner, 0, Verdict::Unseen));
        }
    };
    let (id, attempt, payload, queued) = match taken.inspect_err(give_back)? {
        Taken::Message { id, attempt, payload, queued } => (id, attempt, payload, queued),
        Taken::Suspect => return Ok(Look::Suspect),
        Taken::Nothing(_) | Taken::StandBy(_) => return Ok(Look::Nothing),
    };
    let lease = LeaseId { subject: Subject::Message, name: name.clone(), owner, token: id };
    let state = core.keep(lease, Validity { sent: asked_at + queued, lasts: ttl }, FOREVER);
    Ok(Look::Found((MessageLease::new(options.clone(), state, attempt), payload)))
}
