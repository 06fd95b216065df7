//! Locks.
//!
//! A [`Lock`] joins its name's `line`, whose `request` asks the store through the `driver`. A grant
//! gives each waiter of a batch a `hold`. A [`Guard`] owns holds, and a [`Lease`] looks at them. A
//! [`Section`] runs work under a guard, and `reentry` lets nested calls into it.

mod acquire;
mod driver;
#[cfg(feature = "postgres")]
mod fence;
mod guard;
mod handle;
mod hold;
#[cfg(feature = "postgres")]
mod kept;
mod lease;
mod line;
mod lines;
mod options;
mod reentry;
mod replies;
mod request;
mod section;
mod waiters;

pub use self::guard::Guard;
pub use self::handle::Lock;
#[cfg(feature = "postgres")]
pub(crate) use self::kept::{KeptLocks, Lent};
pub use self::lease::Lease;
pub(crate) use self::lines::Lines;
pub use self::options::LockOptions;
pub use self::reentry::current;
pub use self::section::Section;
