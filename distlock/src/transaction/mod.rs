//! Everything that shares a transaction with the user's code.
//!
//! Transactional `work` has an `open` transaction from the user's pool, and the locks that are `kept`
//! until that ends. Its `result` is written last. A `fence`, and a queue's sends `within` a transaction,
//! also serve one of the user's own. Those two reach the server by a `call`.

mod call;
mod fence;
mod kept;
mod open;
mod result;
#[cfg(feature = "queue")]
mod within;
mod work;

pub(crate) use self::kept::KeptLocks;
pub use self::open::Isolation;
pub(crate) use self::result::Stores;
#[cfg(feature = "queue")]
pub use self::within::Within;
pub use self::work::Transaction;
pub(crate) use self::work::{Terms, Work};
