//! Time that follows Tokio's clock, which a test can pause and advance.
#![expect(clippy::disallowed_methods, reason = "this is a clock")]

use std::sync::{Arc, OnceLock};
use std::time::{Instant, SystemTime};

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;

use super::handle::Runtime;
use super::source::Source;

/// The wall clock that the clients of one `TestStore` share.
#[derive(Default)]
pub(crate) struct TestClock {
    origin: OnceLock<(Instant, SystemTime)>,
    /// How far it has run ahead of the system's.
    #[cfg(feature = "queue")]
    lead: parking_lot::Mutex<std::time::Duration>,
}

struct Test {
    runtime: Handle,
    clock: Arc<TestClock>,
}

impl Runtime {
    pub(crate) fn of_this_test(clock: Arc<TestClock>) -> Self {
        let test = Test { runtime: Handle::current(), clock };
        // Sets the clock's origin before the test can advance it.
        test.wall_time();
        Self::new(test)
    }
}

impl Source for Test {
    fn now(&self) -> Instant {
        let _also_from_other_threads = self.runtime.enter();
        tokio::time::Instant::now().into_std()
    }

    fn spawn_in_background(&self, task: BoxFuture<'static, ()>) {
        self.runtime.spawn(task);
    }

    fn wall_time(&self) -> SystemTime {
        let now = self.now();
        let (instant, wall_time) = *self.clock.origin.get_or_init(|| (now, SystemTime::now()));
        wall_time + now.saturating_duration_since(instant)
    }

    /// The code under test reckons from `SystemTime::now`, which no pause moves.
    #[cfg(feature = "queue")]
    fn translate(&self, time: SystemTime) -> SystemTime {
        let ahead = self.wall_time().duration_since(SystemTime::now()).unwrap_or_default();
        let mut lead = self.clock.lead.lock();
        // Less is the jitter of reading two clocks, which must not reorder equal times.
        if ahead > *lead + std::time::Duration::from_millis(1) {
            *lead = ahead;
        }
        time.checked_add(*lead).unwrap_or(time)
    }
}
