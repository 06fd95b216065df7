//! Tower layers for [`distlock`], on axum, hyper and tonic.
//!
//! - [`LockLayer`] runs each request under a lock, and [`ServiceLockLayer`] does so for a service
//!   that is not HTTP.
//! - `IdempotencyLayer` runs a request once for its `Idempotency-Key`, and replays the response.
//!
//! Stack them in this order, outermost first: authentication, idempotency, lock.
//!
//! | feature | default | gives |
//! |---|---|---|
//! | `axum` | yes | `LockLayer::path`, and the whole path under a nested router |
//! | `idempotency` | yes | `IdempotencyLayer` |

#![warn(missing_docs, missing_debug_implementations)]

mod body;
#[cfg(feature = "idempotency")]
mod idempotency;
mod lock;
mod options;
mod rejection;
mod service;

pub use crate::body::Body;
#[cfg(feature = "idempotency")]
pub use crate::idempotency::{IdempotencyKey, IdempotencyLayer, IdempotencyService, Scope};
#[cfg(feature = "axum")]
pub use crate::lock::PathValues;
pub use crate::lock::{LockLayer, LockService, Names, ServiceLock, ServiceLockLayer};
pub use crate::rejection::Rejection;
pub use crate::service::ResponseFuture;
