//! What `distlock-macros` and `distlock-tower` need. They are pinned to this exact version, and
//! nothing here is promised to anyone else.

#[cfg(feature = "axum")]
pub use axum_core::response::IntoResponse;

pub use crate::attribute::returned::*;
pub use crate::attribute::*;
#[cfg(feature = "cli")]
pub use crate::cli::main as command;
pub use crate::client::default_client;
pub use crate::evidence::Role;
#[cfg(feature = "idempotency")]
pub use crate::idempotency::{Begun, Claimed, Fingerprint, Outcome, check_key};
pub use crate::key::{name, placeholder, render};
pub use crate::lock::Section;
#[cfg(feature = "__http")]
pub use crate::problem::{correct_retry_after, log, response, status};
#[cfg(feature = "__simulation")]
pub use crate::runtime::Simulation;
#[cfg(feature = "__simulation")]
pub use crate::store::redis::{Transport, Wire};
use crate::{Client, Error, ErrorKind};

pub fn error(kind: ErrorKind, message: impl Into<String>) -> Error {
    Error::new(kind, message.into())
}

/// The value of a `client` option, in the form that `default_client` has.
pub fn given_client(client: &Client) -> Result<Client, Error> {
    Ok(client.clone())
}
