//! Steps: named parts of a key's work, each under the key's own rule.
//!
//! An attempt has a [`Journal`], which it gets with its claim and which has what earlier attempts
//! recorded. A [`Step`] looks there for its result. If there is none it runs as a `Part`, which
//! `ending` judges as it does a whole attempt, and which records the outcome before it returns.
//!
//! | the step is | written before its work | written after |
//! |---|---|---|
//! | plain | that it has begun | its result, or that nothing was done |
//! | repeatable | nothing | its result |
//! | transactional | that it has begun | its result, in the work's transaction and in place of that very mark |

mod handle;
mod journal;
mod part;

pub use self::handle::{Step, step};
pub(super) use self::journal::HEAD;
pub(crate) use self::journal::Journal;
