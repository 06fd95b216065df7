//! Locks.
//!
//! A [`Lock`] joins its name's `line`. The line's `ticket` asks the store, and a grant gives each
//! waiter of a batch a `seat`. A [`Guard`] owns seats, and a [`Lease`] looks at them. A [`Section`]
//! runs work under a guard, and `reentry` lets nested calls into it.

mod acquire;
mod guard;
mod lease;
mod line;
mod lines;
mod options;
mod reentry;
mod seat;
mod section;
mod ticket;
mod waiters;

pub use self::guard::Guard;
pub use self::lease::Lease;
pub(crate) use self::lines::Lines;
pub use self::options::Lock;
pub use self::reentry::current;
pub use self::section::Section;
