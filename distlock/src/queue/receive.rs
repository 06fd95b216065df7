//! Waiting for a message.

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::delivery::{self, Delivery, MessageLease, Received};
use super::id::MessageId;
use super::options::{Options, Queue};
use crate::error::{Error, ErrorKind, Result};
use crate::lease::Validity;
use crate::limits::FOREVER;
use crate::runtime::backoff;
use crate::store::queue::{Take, Taken, Verdict};
use crate::store::{LeaseId, Subject};

/// How often an idle consumer looks for a message whose announcement it may have missed.
const FALLBACK: Duration = Duration::from_secs(1);

enum Look {
    Found(MessageLease, Vec<u8>),
    /// Look again after this long, or on a hint.
    Empty(Duration),
    Unavailable,
}

impl<T: DeserializeOwned> Queue<T> {
    /// Waits for the next message that is due, also through an outage of the store. A message that
    /// cannot be read as `T` becomes a dead letter, and the wait goes on.
    ///
    /// Idle receivers on clones of one `Queue` share one watch on the store.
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
        loop {
            let (mut lease, payload) = next(&self.options).await?;
            let verdict = match decode(&payload) {
                // It was lost before this task ran; dropping it gives it back.
                Ok(_) if !lease.state.is_held() => continue,
                Ok(message) => {
                    lease.deliver();
                    let (id, attempt) = (MessageId(lease.state.id.token), lease.attempt);
                    return Ok(Delivery { received: Received { message, id, attempt }, lease });
                }
                Err(error) => {
                    delivery::bury(&format_args!("the payload cannot be decoded: {error}"))
                }
            };
            // If this fails, the lease ends and the message comes by again.
            _ = lease.conclude(verdict).await;
        }
    }
}

/// A panic must not escape: it would give the message its place back with no attempt counted, to
/// stop every consumer in turn.
fn decode<T: DeserializeOwned>(payload: &[u8]) -> Result<T, String> {
    match std::panic::catch_unwind(|| serde_json::from_slice(payload)) {
        Ok(decoded) => decoded.map_err(|error| error.to_string()),
        Err(panic) => Err(delivery::describe_panic("its decoder", &*panic)),
    }
}

async fn next(options: &Arc<Options>) -> Result<(MessageLease, Vec<u8>)> {
    options.checked_name()?;
    if let Look::Found(lease, payload) = look(options).await? {
        return Ok((lease, payload));
    }
    tokio::select! {
        biased;
        found = Box::pin(watch(options)) => found,
        error = options.core.background.ends_waiting(None) => Err(error),
    }
}

/// One idle receiver watches, and the others wait for their turn to. Whoever takes over looks at
/// once, so a burst of messages wakes them all.
async fn watch(options: &Arc<Options>) -> Result<(MessageLease, Vec<u8>)> {
    let mut hints = options.watch.lock().await;
    let hints = hints.get_or_insert_with(|| options.core.store.queues.watch(&options.name));
    let mut pauses = backoff(options.core.runtime.random());
    loop {
        hints.clear();
        let pause = match look(options).await? {
            Look::Found(lease, payload) => return Ok((lease, payload)),
            Look::Empty(pause) => pause,
            Look::Unavailable => pauses.next().unwrap_or(FALLBACK),
        };
        options.core.runtime.timeout(pause, hints.hint()).await;
    }
}

async fn look(options: &Arc<Options>) -> Result<Look> {
    let background = &options.core.background;
    let _running = background.admit(None)?;
    match background.must_finish(take(options.clone())).await {
        Err(error) if error.kind() == ErrorKind::Unavailable => {
            tracing::debug!(queue = ?options.name, %error, "cannot receive; trying again");
            Ok(Look::Unavailable)
        }
        look => look,
    }
}

async fn take(options: Arc<Options>) -> Result<Look> {
    let Options { core, name, ttl, max_attempts, .. } = &*options;
    let (owner, validity) = (core.new_owner(), Validity { sent: core.runtime.now(), lasts: *ttl });
    let taken = core.store.queues.take(Take {
        queue: name.clone(),
        owner,
        ttl: *ttl,
        max_attempts: *max_attempts,
    });
    let give_back = |error: &Error| {
        if error.is_unanswered() {
            drop(delivery::conclude(&options, owner, 0, Verdict::Unseen));
        }
    };
    match taken.await.inspect_err(give_back)? {
        Taken::Nothing(next) => Ok(Look::Empty(next.unwrap_or(FALLBACK).min(FALLBACK))),
        Taken::Message { id, attempt, payload } => {
            let lease = LeaseId { subject: Subject::Message, name: name.clone(), owner, token: id };
            let state = core.keep(lease, validity, *ttl, FOREVER);
            Ok(Look::Found(MessageLease::new(options.clone(), state, attempt), payload))
        }
    }
}
