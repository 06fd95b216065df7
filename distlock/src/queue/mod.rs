//! A work queue with delayed delivery. A delivery is a lease on one message.
//!
//! `options` has the [`Queue`] itself; `send`, `receive`, `consume` and `dead` each add one job.

mod consume;
mod dead;
mod delivery;
mod id;
mod idle;
mod options;
mod receive;
mod seats;
mod send;

#[cfg(feature = "idempotency")]
pub(crate) use self::consume::Handled;
pub use self::dead::DeadLetter;
pub use self::delivery::{Delivery, Received};
pub use self::id::MessageId;
pub use self::options::Queue;
#[cfg(feature = "cli")]
pub(crate) use self::receive::UNDECODABLE;
#[cfg(feature = "postgres")]
pub(crate) use self::{idle::FALLBACK, send::checked_key};
