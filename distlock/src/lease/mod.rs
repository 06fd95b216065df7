//! Leases: ownership with a deadline and a watchdog. A held lock, an idempotency claim and a queue
//! delivery each rest on one, so renewal, loss and giving up are written here once.

mod core;
mod on_lost;
mod state;
mod watchdog;

pub(crate) use self::core::Core;
pub use self::on_lost::OnLost;
pub(crate) use self::state::{GONE, LeaseState, Validity};
