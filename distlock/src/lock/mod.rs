//! Locks.
//!
//! A [`Lock`] is taken name by name (`acquire`, `taking`). It joins each one's `line`, whose `request` asks the store through the `driver`. A grant
//! gives each waiter of a `batch` a `hold`. A [`Guard`] owns holds (`owned`), and a [`Lease`] looks at
//! them. A [`Section`] runs work under them, and `reentry` lets nested calls into it.

mod acquire;
mod batch;
mod directory;
mod driver;
#[cfg(feature = "postgres")]
mod for_transaction;
mod guard;
mod handle;
mod hold;
mod if_held;
mod lease;
mod line;
mod lines;
mod options;
mod owned;
mod reentry;
mod request;
mod section;
mod taking;
mod waiters;

pub(crate) use self::acquire::Asking;
pub use self::guard::Guard;
pub use self::handle::Lock;
#[cfg(feature = "postgres")]
pub(crate) use self::hold::Hold;
pub use self::lease::Lease;
pub(crate) use self::lines::Lines;
#[cfg(feature = "idempotency")]
pub(crate) use self::owned::Releases;
pub(crate) use self::reentry::Frame;
pub use self::section::{Section, current};
