//! Work that runs once for a key.
//!
//! An [`Idempotent`] finds the key's record or claims it. A [`Claimed`] record is a lease, which
//! ends with a result, as freed, or as a crash.

mod claimed;
mod ending;
mod fingerprint;
mod idempotent;
mod json;
mod namesakes;
mod options;
mod scope;
mod stored;
#[cfg(feature = "postgres")]
mod transaction;

pub use self::claimed::{Attempt, Claimed, attempt};
pub use self::ending::{Encoded, Outcome};
pub use self::fingerprint::Fingerprint;
pub use self::idempotent::{Begun, Idempotent, check_key};
pub use self::namesakes::Function;
pub(crate) use self::namesakes::Namesakes;
pub use self::options::IdempotentOptions;
pub(crate) use self::scope::default_scope;
pub(crate) use self::stored::Storable;
#[cfg(feature = "postgres")]
pub use self::transaction::{Transaction, transaction};
