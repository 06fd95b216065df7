//! The layer that runs a request once for its `Idempotency-Key`.
//!
//! `service` has the flow. It reads the `key`, buffers the body (`buffer`), takes the request's
//! `fingerprint`, and stores or replays the response (`record`) as the `policy` says.

mod buffer;
mod fingerprint;
mod grpc;
mod key;
mod label;
mod layer;
mod policy;
mod record;
mod scope;
mod service;

pub use self::key::IdempotencyKey;
pub use self::layer::IdempotencyLayer;
pub use self::scope::Scope;
pub use self::service::IdempotencyService;
