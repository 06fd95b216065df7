//! What `distlock-macros` and `distlock-tower` need. They are pinned to this exact version, and
//! nothing here is promised to anyone else.

#[cfg(feature = "axum")]
pub use axum_core::response::IntoResponse;

pub use crate::attribute::*;
pub use crate::client::default_client;
pub use crate::detach::detach;
pub use crate::evidence::note_outermost;
#[cfg(feature = "idempotency")]
pub use crate::idempotency::{Begun, Claimed, Encoded, Fingerprint, Function, Outcome, check_key};
pub use crate::key::render;
pub use crate::lock::Section;
#[cfg(feature = "__http")]
pub use crate::problem::{detail, log, response, status};
pub use crate::unused::{Stays, Unused};
use crate::{Error, ErrorKind, Lock};

pub fn error(kind: ErrorKind, message: impl Into<String>) -> Error {
    Error::new(kind, message.into())
}

/// The HTTP record of a scope and a key, with the options of `options`.
#[cfg(feature = "idempotency")]
pub fn for_request(
    options: &crate::Idempotent,
    scope: &[u8],
    key: &str,
    request: Fingerprint,
) -> crate::Idempotent {
    options.clone().for_request(scope, key, request)
}

/// Finds the key's result, or claims its record.
#[cfg(feature = "idempotency")]
pub async fn begin(once: crate::Idempotent) -> Result<Begun, Error> {
    once.begin().await
}

/// Takes the lock of these names, with the options of `options`.
pub async fn enter(options: Lock, names: Result<Vec<String>, Error>) -> Result<Section, Error> {
    let frees_key = options.frees_key;
    crate::attribute::enter(names.map(|names| options.with_names(names)), frees_key).await
}
