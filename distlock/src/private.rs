//! What `distlock-macros` and `distlock-tower` need. They are pinned to this exact version, and
//! nothing here is promised to anyone else.

#[cfg(feature = "axum")]
pub use axum_core::response::IntoResponse;

pub use crate::attribute::*;
pub use crate::client::default_client;
pub use crate::detach::detach;
#[cfg(feature = "idempotency")]
pub use crate::idempotency::{
    Begun, Claimed, Fingerprint, Outcome, check_key, method_scope, scope_around,
};
pub use crate::key::render;
pub use crate::lock::Section;
#[cfg(feature = "__http")]
pub use crate::problem::{detail, log, response, status};
pub use crate::witness::note_outermost;
use crate::{Error, ErrorKind, Lock};

pub fn error(kind: ErrorKind, message: impl Into<String>) -> Error {
    Error::new(kind, message.into())
}

/// The HTTP record of a scope and a key, with the options of `options`.
#[cfg(feature = "idempotency")]
pub async fn begin(
    options: crate::Idempotent,
    scope: Vec<u8>,
    key: String,
    request: Fingerprint,
) -> Result<Begun, Error> {
    options.for_request(&scope, &key, request).begin().await
}

/// Forgets what [`begin`] would find.
#[cfg(feature = "idempotency")]
pub async fn forget(options: crate::Idempotent, scope: &[u8], key: &str) -> Result<bool, Error> {
    options.for_request(scope, key, Fingerprint::default()).forget().await
}

/// Takes the lock of these names, with the options of `options`.
pub async fn enter(options: Lock, names: Vec<String>) -> Result<Section, Error> {
    options.with_names(names).enter().await
}
