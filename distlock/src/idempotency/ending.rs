//! What becomes of a key when its work ends: promise I9, with no I/O.

use crate::evidence::{Asked, Facts, Trouble};

/// A result's bytes, or in a few words why it cannot be stored.
pub type Encoded = Result<Vec<u8>, String>;

/// What the work's own result says.
#[derive(Debug)]
pub enum Outcome {
    /// A function's `Ok`.
    Value(Encoded),
    /// A response that the layer's policy stores.
    Response {
        /// What a retry gets.
        result: Encoded,
        /// It reports a failure, which may be a rendering of a lost lease inside.
        failed: bool,
    },
    /// A function's `Err`, or a response that the policy does not store.
    Unstored,
    /// A transactional response that has not yet said whether it is a success.
    Unknown,
}

#[derive(Debug, PartialEq)]
pub(super) enum Decision {
    Store(Encoded),
    Free,
    /// Only `strict` keeps the key, as a crash of which an enclosing attempt need not know.
    Keep,
    Crash,
}

/// A hint for the programmer, where a lock's refusal ended the work and nobody said what it means.
#[derive(Debug, PartialEq)]
pub(super) enum Hint {
    UseStrict,
    UseFreesKey,
}

pub(super) fn decide(facts: Facts, outcome: Outcome, strict: bool) -> Decision {
    use Trouble::{Doubt, Interruption, Rejection, RejectionAsErr};
    let unstored = match (facts.said_nothing_done, strict) {
        (false, true) => Decision::Keep,
        _ => Decision::Free,
    };
    match (facts.trouble, outcome) {
        (Some(Interruption), _) | (_, Outcome::Unknown) => Decision::Crash,
        (Some(Doubt), Outcome::Unstored | Outcome::Response { failed: true, .. }) => {
            Decision::Crash
        }
        (_, Outcome::Unstored) | (Some(Rejection), _) => unstored,
        // It may be that `Err`, rendered as a redirect.
        (Some(RejectionAsErr), Outcome::Response { .. }) => unstored,
        (_, Outcome::Response { failed: true, .. }) if facts.said_nothing_done => Decision::Free,
        (_, Outcome::Value(result) | Outcome::Response { result, .. }) => Decision::Store(result),
    }
}

pub(super) fn hint(facts: Facts, decision: &Decision) -> Option<Hint> {
    match (decision, facts.refused?) {
        (Decision::Free, Asked::AfterWaiting) if !facts.said_nothing_done => Some(Hint::UseStrict),
        (Decision::Keep, _) => Some(Hint::UseFreesKey),
        _ => None,
    }
}
