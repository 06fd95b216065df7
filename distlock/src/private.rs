//! What `distlock-macros` and `distlock-tower` need. They are pinned to this exact version, and
//! nothing here is promised to anyone else.

#[cfg(feature = "axum")]
pub use axum_core::response::IntoResponse;

pub use crate::attribute::*;
pub use crate::client::default_client;
pub use crate::evidence::note_outermost;
#[cfg(feature = "idempotency")]
pub use crate::idempotency::{
    Begun, Claimed, Encoded, Fingerprint, Function, IdempotentOptions, Outcome, check_key,
};
pub use crate::key::{name, placeholder, render};
pub use crate::lock::{LockOptions, Section};
#[cfg(feature = "__http")]
pub use crate::problem::{log, response, status};
#[cfg(feature = "__simulation")]
pub use crate::runtime::Simulation;
#[cfg(feature = "__simulation")]
pub use crate::store::redis::{Transport, Wire};
pub use crate::unused::{Stays, Unused};
use crate::{Client, Error, ErrorKind};

pub fn error(kind: ErrorKind, message: impl Into<String>) -> Error {
    Error::new(kind, message.into())
}

/// Runs `work` in a task of its own, with the caller's context.
pub fn detach<T, F>(
    client: &Client,
    work: F,
) -> impl Future<Output = Result<T, Error>> + Send + use<T, F>
where
    T: Send + 'static,
    F: Future<Output = Result<T, Error>> + Send + 'static,
{
    crate::detach::detach(&client.core().runtime, work)
}

/// The HTTP record of a scope and a key.
#[cfg(feature = "idempotency")]
pub fn for_request(
    client: &Client,
    options: IdempotentOptions,
    scope: &[u8],
    key: &str,
    request: Fingerprint,
) -> crate::Idempotent {
    crate::Idempotent::for_request(client.core().clone(), options, scope, key, request)
}

/// Finds the key's result, or claims its record.
#[cfg(feature = "idempotency")]
pub async fn begin(once: crate::Idempotent) -> Result<Begun, Error> {
    once.begin().await
}

/// Takes the lock of these names.
pub async fn enter(
    client: &Client,
    options: &LockOptions,
    names: Result<Vec<String>, Error>,
) -> Result<Section, Error> {
    let lock = names.map(|names| {
        let mut lock = client.lock_all(names);
        lock.options = options.clone();
        lock
    });
    crate::attribute::enter(lock, options.frees_key).await
}

/// Gives a request with no key a transaction, if the options ask for one.
#[cfg(feature = "idempotency")]
#[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
pub fn without_key(client: &Client, options: IdempotentOptions) -> Result<Option<Claimed>, Error> {
    #[cfg(feature = "postgres")]
    if options.is_transactional() {
        return Claimed::without_key(client.core().clone(), options).map(Some);
    }
    Ok(None)
}
