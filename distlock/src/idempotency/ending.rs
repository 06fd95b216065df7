//! What becomes of a key when its work ends: promise I9, with no I/O.

use std::borrow::Cow;

use super::options::IdempotentOptions;
use crate::evidence::Seen;

/// A result's bytes, or in a few words why it cannot be stored.
pub type Encoded = Result<Vec<u8>, String>;

/// What the work's own result says.
#[derive(Debug)]
pub enum Outcome {
    /// A function's `Ok`.
    Value(Encoded),
    /// A function's `Err`, or a service's.
    Error,
    /// A layer's.
    Response {
        /// For gRPC, the HTTP equivalent.
        status: u16,
        /// What a retry would get, or `None` if `store_if` has turned it down.
        result: Option<Encoded>,
    },
    /// A response that may yet turn out a success, so that its caller must be told of a rollback.
    Undecided,
    /// It was cut short.
    Interrupted,
}

impl Outcome {
    pub(super) fn is_success(&self) -> bool {
        matches!(self, Self::Value(_) | Self::Undecided | Self::Response { status: ..400, .. })
    }
}

pub(super) enum Decision {
    Store(Encoded),
    /// The key has failed, and a retry gets this.
    StoreFailure(Encoded, Cause),
    /// The key has failed, and has no result.
    Fail(Cause),
    /// Nothing was done.
    Free,
    /// The work never started.
    GiveBack,
}

/// Why a key has failed. It never has the text of an error, which may be a user's.
pub(super) type Cause = Cow<'static, str>;

pub(super) const INTERRUPTED: Cause = Cow::Borrowed("the work was interrupted");
pub(super) const PART_RUNNING: Cause = Cow::Borrowed("the work left a part of it running");

pub(super) fn decide(seen: Seen, outcome: Outcome, options: &IdempotentOptions) -> Decision {
    if seen.was_interrupted {
        return Decision::Fail(INTERRUPTED);
    }
    if was_nothing_done(seen, &outcome, options.strict) && !seen.is_in_doubt && !seen.has_step {
        return Decision::Free;
    }
    let answered = |status| format!("the work answered {status}").into();
    match outcome {
        Outcome::Interrupted | Outcome::Undecided => Decision::Fail(INTERRUPTED),
        // Whatever it looks like, this is no result of the work.
        _ if ends_with_refusal(seen, &outcome) => {
            Decision::Fail("the handler's lock was refused".into())
        }
        Outcome::Value(result) => Decision::Store(result),
        Outcome::Error => Decision::Fail("the work returned an error".into()),
        Outcome::Response { status, result } => match (status, result) {
            (408 | 429 | 503, _) | (_, None) => Decision::Fail(answered(status)),
            // It may be distlock's error, in the user's own rendering.
            (400..500, _) if seen.met_error => Decision::Fail(answered(status)),
            (..500, Some(result)) => Decision::Store(result),
            (500.., _) if options.is_repeatable() => Decision::Fail(answered(status)),
            (500.., Some(result)) => Decision::StoreFailure(result, answered(status)),
        },
    }
}

/// A function that has got the refusal as an `Err`, and returns `Ok`, has gone on without the lock.
fn ends_with_refusal(seen: Seen, outcome: &Outcome) -> bool {
    seen.refusal.is_some_and(|refusal| refusal.is_rendered || !matches!(outcome, Outcome::Value(_)))
}

fn was_nothing_done(seen: Seen, outcome: &Outcome, strict: bool) -> bool {
    if ends_with_refusal(seen, outcome) {
        let frees_key = seen.refusal.is_some_and(|refusal| refusal.frees_key);
        return frees_key || seen.said_nothing_done || !strict;
    }
    let says_it_was_not_applied = match *outcome {
        Outcome::Interrupted => return false,
        Outcome::Response { status: 408 | 429 | 500.., .. } => false,
        Outcome::Response { status: 400.., .. } if seen.met_error => false,
        Outcome::Response { status: 401 | 425, .. } | Outcome::Response { result: None, .. } => {
            true
        }
        _ => false,
    };
    (seen.said_nothing_done && !outcome.is_success())
        || (says_it_was_not_applied && !seen.has_nested_call && !strict)
}
