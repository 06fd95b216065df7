//! Work that runs once for a key.
//!
//! An [`Idempotent`] has a key, whose record `look_up` finds or claims. The `claim` is a lease, under
//! which a [`Claimed`] attempt runs the work. `ending` decides what then becomes of the key, and
//! `conclusion` carries that out. A `step` applies the same rule to a part of the work. `info` and `repair`
//! are for the person who looks after a key that has failed.

mod about;
mod claim;
mod claimed;
mod conclusion;
mod ending;
mod fingerprint;
mod id;
mod idempotent;
mod info;
mod inside;
mod json;
mod look_up;
mod options;
mod repair;
mod step;
mod stored;

#[cfg(feature = "cli")]
pub(crate) use self::about::Kind;
pub(crate) use self::claim::Claim;
pub use self::claimed::{Attempt, Begun, Claimed, Recording};
pub use self::ending::Outcome;
pub use self::fingerprint::Fingerprint;
pub use self::id::RecordId;
pub use self::idempotent::{Idempotent, check_key};
pub use self::info::{RecordInfo, StepInfo, StepState};
#[cfg(feature = "postgres")]
pub use self::inside::transaction;
pub use self::inside::{attempt, nothing_done};
pub(crate) use self::repair::Subject;
pub(crate) use self::step::Journal;
pub use self::step::{Step, step};
pub(crate) use self::stored::Storable;
