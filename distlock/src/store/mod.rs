//! The store seam: three traits, for [locks](LockStore), records and queues, and their back ends.
//!
//! Every operation is atomic and safe to run twice. A method starts its operation before it returns.

#[cfg(feature = "cli")]
mod finding;
mod lease;
mod lock;
pub(crate) mod memory;
mod pace;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
#[cfg(feature = "queue")]
pub(crate) mod queue;
#[cfg(feature = "idempotency")]
mod reads;
#[cfg(feature = "idempotency")]
pub(crate) mod record;
pub(crate) mod redis;
mod seam;
mod topics;
mod url;

#[cfg(feature = "cli")]
pub(crate) use self::finding::{Finding, Grade};
pub(crate) use self::lease::{LeaseId, Renew, Reply, Subject};
#[cfg(feature = "postgres")]
pub(crate) use self::lock::TokenSource;
pub(crate) use self::lock::{
    Acquire, Acquired, Contention, Grant, LockStore, Mode, Notice, REFRESH, Release, Released, Ttls,
};
pub use self::lock::{Holder, LockInfo};
pub(crate) use self::seam::Store;
pub(crate) use self::topics::Subscription;
pub(crate) use self::url::is_postgres_url;

/// A call with more bytes than this, in either direction, travels apart from the small ones.
const LARGE: usize = 64 * 1024;
