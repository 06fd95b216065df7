//! Locks, idempotency keys and a delayed queue on Redis or PostgreSQL, for services that run several
//! copies.
//!
//! ```
//! use distlock::{Client, Error, distributed_lock};
//!
//! #[distributed_lock(key = "coupon_<id>", ttl = "10s")]
//! async fn claim(id: u64) -> Result<String, Error> {
//!     // Only one copy of the service is here for this coupon at a time.
//!     Ok(format!("coupon {id} is yours"))
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), Error> {
//! Client::connect("memory://").await?.install()?; // or "redis://127.0.0.1:6379"
//! assert_eq!(claim(100).await?, "coupon 100 is yours");
//! # Ok(()) }
//! ```
//!
//! Start at [`Client`]. The `distlock-tower` crate has the layers for axum, hyper and tonic.
//! Everything async needs a Tokio runtime with I/O and time enabled.
//!
//! | feature | default | gives |
//! |---|---|---|
//! | `macros` | yes | the attributes |
//! | `idempotency` | yes | `Client::idempotent`, `#[idempotent]` and `step` |
//! | `axum` | | [`Error`] as a response, and axum's return types in the attributes |
//! | `queue` | | `Client::queue`, and with `idempotency` `Client::workflow` |
//! | `tls`, `sentinel`, `cluster` | | those [URL forms](ClientBuilder) |
//! | `postgres` | | PostgreSQL as the store, `transactional` work and `Lease::fence` |
//! | `testing` | | `TestStore`, for tests on a paused clock, with outages and crashes |
//! | `cli` | | the `distlock` command, for `cargo install` |
//! | `metrics` | | counters and histograms, through the `metrics` crate |

#![warn(missing_docs, missing_debug_implementations)]

mod attribute;
#[cfg(feature = "cli")]
mod cli;
mod client;
mod context;
mod error;
mod evidence;
#[cfg(feature = "idempotency")]
mod idempotency;
#[cfg(any(feature = "idempotency", feature = "queue"))]
mod json;
mod key;
mod lease;
mod limits;
mod lock;
mod outlive;
#[cfg(feature = "__http")]
mod problem;
#[cfg(feature = "queue")]
mod queue;
mod runtime;
mod store;
mod telemetry;
#[cfg(feature = "postgres")]
mod transaction;
#[cfg(all(feature = "idempotency", feature = "queue"))]
mod workflow;

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;

#[cfg(feature = "macros")]
pub use distlock_macros::distributed_lock;
#[cfg(all(feature = "macros", feature = "idempotency"))]
pub use distlock_macros::idempotent;
pub use redis;
#[cfg(feature = "postgres")]
pub use sqlx;

/// What concerns PostgreSQL alone.
#[cfg(feature = "postgres")]
pub mod postgres {
    pub use crate::store::postgres::migrate;
}

#[cfg(feature = "idempotency")]
pub use crate::client::Record;
#[cfg(feature = "testing")]
pub use crate::client::TestStore;
pub use crate::client::{Client, ClientBuilder, Target};
pub use crate::error::{Error, ErrorKind};
#[cfg(feature = "postgres")]
pub use crate::idempotency::transaction;
#[cfg(feature = "idempotency")]
pub use crate::idempotency::{
    Attempt, Idempotent, RecordId, RecordInfo, Step, StepInfo, StepState, attempt, nothing_done,
    step,
};
pub use crate::key::KeyTemplate;
pub use crate::lease::OnLost;
pub use crate::lock::{Guard, Lease, Lock, current};
#[cfg(feature = "queue")]
pub use crate::queue::{DeadLetter, Delivery, MessageId, Queue, Received};
#[cfg(feature = "queue")]
pub use crate::store::queue::QueueCounts;
#[cfg(feature = "idempotency")]
pub use crate::store::record::RecordState;
pub use crate::store::{Holder, LockInfo};
#[cfg(all(feature = "postgres", feature = "queue"))]
pub use crate::transaction::Within;
#[cfg(feature = "postgres")]
pub use crate::transaction::{Isolation, Transaction};
#[cfg(all(feature = "idempotency", feature = "queue"))]
pub use crate::workflow::Workflow;
