//! A wall clock that follows Tokio's, which a test can pause and advance.
#![expect(clippy::disallowed_methods, reason = "this is a clock")]

use std::sync::OnceLock;
#[cfg(feature = "queue")]
use std::time::Duration;
use std::time::{Instant, SystemTime};

#[derive(Default)]
pub(crate) struct TestClock {
    origin: OnceLock<(Instant, SystemTime)>,
    /// How far it has run ahead of the system's.
    #[cfg(feature = "queue")]
    lead: parking_lot::Mutex<Duration>,
}

impl TestClock {
    pub(super) fn wall_time(&self, now: Instant) -> SystemTime {
        let (instant, wall_time) = *self.origin.get_or_init(|| (now, SystemTime::now()));
        wall_time + now.saturating_duration_since(instant)
    }

    /// The code under test reckons from `SystemTime::now`, which no pause moves.
    #[cfg(feature = "queue")]
    pub(super) fn translate(&self, time: SystemTime, now: Instant) -> SystemTime {
        let ahead = self.wall_time(now).duration_since(SystemTime::now()).unwrap_or_default();
        let mut lead = self.lead.lock();
        // Less is the jitter of reading two clocks, which must not reorder equal times.
        if ahead > *lead + Duration::from_millis(1) {
            *lead = ahead;
        }
        time.checked_add(*lead).unwrap_or(time)
    }
}
