//! Time, tasks and randomness, and where work runs when its caller cannot be relied on: it may be
//! cancelled, block its thread, or belong to a runtime that ends.

mod alarm;
mod background;
mod handle;
mod latch;
#[cfg(feature = "__simulation")]
mod simulation;
mod source;
#[cfg(feature = "testing")]
mod test_clock;

pub(crate) use self::alarm::Alarm;
pub(crate) use self::background::{Background, MustFinish, ShutdownBlocker, Standing};
pub(crate) use self::handle::{Runtime, backoff};
pub(crate) use self::latch::Latch;
#[cfg(feature = "__simulation")]
pub use self::simulation::Simulation;
pub(crate) use self::source::{Executor, Spawner};
#[cfg(feature = "testing")]
pub(crate) use self::test_clock::TestClock;
