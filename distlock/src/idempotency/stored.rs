//! A function's result in a record.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::claimed::Outcome;
use crate::error::{Error, Result};

/// What an idempotent function returns.
#[diagnostic::on_unimplemented(
    message = "an idempotent function cannot return `{Self}`",
    label = "return `Result<T, E>` with `T: serde::Serialize + serde::de::DeserializeOwned`"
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
        let Ok(value) = self else { return Outcome::NothingDone };
        Outcome::Done { result: serde_json::to_vec(value).ok(), failed: false }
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
