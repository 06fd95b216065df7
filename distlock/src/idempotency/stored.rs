//! A result in a record.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::ending::{Encoded, Outcome};
use crate::error::{Error, ErrorKind, Result};
use crate::telemetry;

/// The first byte of a record's result.
pub(super) const WHOLE: u8 = b'=';
const NOT_STORED: u8 = b'!';
const MAX_CAUSE_BYTES: usize = 255;

pub(super) fn wrap(result: Encoded) -> Arc<[u8]> {
    let (mark, rest) = match &result {
        Ok(bytes) => (WHOLE, &bytes[..]),
        Err(cause) => (NOT_STORED, &cause.as_bytes()[..cause.len().min(MAX_CAUSE_BYTES)]),
    };
    [&[mark], rest].concat().into()
}

/// `whose` names the call or the step.
pub(super) fn unwrap(stored: &[u8], whose: &str) -> Result<Vec<u8>> {
    let cause = match stored.split_first() {
        Some((&WHOLE, result)) => return Ok(result.to_vec()),
        Some((&NOT_STORED, [])) => "it was too large, too slow or not serialisable".into(),
        Some((&NOT_STORED, cause)) => String::from_utf8_lossy(cause),
        _ => return Err(Error::config("the idempotency record's result cannot be read")),
    };
    let message = format!("{whose} has run, but its result is not stored: {cause}");
    Err(Error::new(ErrorKind::Indeterminate, message))
}

/// What an idempotent function returns.
#[diagnostic::on_unimplemented(
    message = "an idempotent function cannot return `{Self}`",
    label = "return `Result<T, E>` with `T: serde::Serialize + serde::de::DeserializeOwned`; a handler takes an `IdempotencyLayer` instead"
)]
pub trait Storable: Sized {
    /// What becomes of the record.
    fn outcome(&self) -> Outcome;

    /// The value that [`Self::outcome`] stored.
    fn replay(stored: &[u8]) -> Result<Self>;
}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned, E> Storable for Result<T, E> {
    fn outcome(&self) -> Outcome {
        let Ok(value) = self else { return Outcome::Error };
        let json = crate::json::to_vec(value);
        // Otherwise only a retry would find this out, and so hardly any test.
        if cfg!(debug_assertions)
            && let Ok(json) = &json
            && let Err(error) = Self::replay(json)
        {
            telemetry::keys::result_not_readable(&error);
        }
        Outcome::Value(json.map_err(|error| format!("it cannot be serialised as JSON ({error})")))
    }

    fn replay(stored: &[u8]) -> Result<Self> {
        // The parser's own message is left out, because it quotes the stored value.
        serde_json::from_slice(stored).map(Ok).map_err(|error| {
            Error::config(format!(
                "the stored result cannot be read as `{}` (at byte {})",
                std::any::type_name::<T>(),
                error.column(),
            ))
        })
    }
}
