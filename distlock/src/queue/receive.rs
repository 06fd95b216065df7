//! Waiting for a message.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use super::delivery::{self, Delivery, Hold, Received};
use super::id::MessageId;
use super::options::{Options, Queue};
use crate::error::{Error, ErrorKind, Result};
use crate::lease::Span;
use crate::limits::FOREVER;
use crate::runtime::backoff;
use crate::store::ops::queue::{Take, Taken, Verdict};
use crate::store::ops::{Claim, Subject, Topic};

/// How often an idle consumer looks for a message whose announcement it may have missed.
const FALLBACK: Duration = Duration::from_secs(1);

enum Look {
    Found(Hold, Vec<u8>),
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
            let (mut hold, payload) = next(&self.options).await?;
            let verdict = match decode(&payload) {
                // It was lost before this task ran; dropping it gives it back.
                Ok(_) if !hold.tenure.is_held() => continue,
                Ok(message) => {
                    hold.deliver();
                    let (id, attempt) = (MessageId(hold.tenure.claim.token), hold.attempt);
                    return Ok(Delivery { received: Received { message, id, attempt }, hold });
                }
                Err(error) => {
                    delivery::bury(&format_args!("the payload cannot be decoded: {error}"))
                }
            };
            // If this fails, the lease ends and the message comes by again.
            _ = hold.conclude(verdict).await;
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

async fn next(options: &Arc<Options>) -> Result<(Hold, Vec<u8>)> {
    options.checked_name()?;
    if let Look::Found(hold, payload) = look(options).await? {
        return Ok((hold, payload));
    }
    tokio::select! {
        found = Box::pin(watch(options)) => found,
        error = options.leases.background.ends_waiting(None) => Err(error),
    }
}

/// One idle receiver watches, and the others wait for their turn to. Whoever takes over looks at
/// once, so a burst of messages wakes them all.
async fn watch(options: &Arc<Options>) -> Result<(Hold, Vec<u8>)> {
    let mut hints = options.watch.lock().await;
    let hints =
        hints.get_or_insert_with(|| options.leases.store.subscribe(Topic::Queue(&options.name)));
    let mut pauses = backoff();
    loop {
        hints.clear();
        let pause = match look(options).await? {
            Look::Found(hold, payload) => return Ok((hold, payload)),
            Look::Empty(pause) => pause,
            Look::Unavailable => pauses.next().unwrap_or(FALLBACK),
        };
        hints.hint_within(pause).await;
    }
}

async fn look(options: &Arc<Options>) -> Result<Look> {
    let background = &options.leases.background;
    let _running = background.admit(None)?;
    match background.errand(take(options.clone())).await {
        Err(error) if error.kind() == ErrorKind::Unavailable => {
            tracing::debug!(queue = ?options.name, %error, "cannot receive; trying again");
            Ok(Look::Unavailable)
        }
        look => look,
    }
}

async fn take(options: Arc<Options>) -> Result<Look> {
    let Options { leases, name, ttl, max_attempts, .. } = &*options;
    let (owner, span) = (leases.new_owner(), Span { sent: Instant::now(), lasts: *ttl });
    let taken = leases.store.run(Take {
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
            let claim = Claim { subject: Subject::Message, name: name.clone(), owner, token: id };
            let tenure = leases.begin(claim, span, *ttl, FOREVER);
            Ok(Look::Found(Hold::new(options.clone(), tenure, attempt), payload))
        }
    }
}
