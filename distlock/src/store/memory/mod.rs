//! The back end of `memory://` and `TestStore`: the same operations on maps in this process.

mod client;
mod expiring;
mod lock;
#[cfg(feature = "queue")]
mod queue;
#[cfg(feature = "idempotency")]
mod record;
mod store;
#[cfg(all(test, feature = "idempotency", feature = "queue"))]
mod tests;

pub(crate) use self::store::Memory;
