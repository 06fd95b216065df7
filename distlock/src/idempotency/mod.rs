//! Work that runs once for a key.
//!
//! An [`Idempotent`] finds the key's record or claims it. A [`Claimed`] record is a lease, which
//! ends with a result, as freed, or as a crash.

mod claimed;
mod fingerprint;
mod idempotent;
mod json;
mod scope;
mod stored;

pub use self::claimed::{Attempt, Claimed, Outcome, attempt};
pub use self::fingerprint::Fingerprint;
pub use self::idempotent::{Begun, Idempotent, check_key};
pub use self::scope::{method_scope, scope_around};
pub(crate) use self::stored::Storable;
