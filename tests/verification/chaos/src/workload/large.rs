//! A flood of large results, through the client that the other jobs use.

use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use distlock::{Error, ErrorKind};
use distlock_history::{Event, Incident, nanos};
use distlock_tests::{millis, secs};
use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::sleep;

use super::{KEPT_TTL, Workload};
use crate::busy::LASTING;
use crate::recorder::now;

const CALLERS: usize = 8;
/// Keys follow the clock, so that one caller stores a result and the others replay it.
const NEW_KEY_EVERY: Duration = millis(200);

/// The same in every worker, and random so that the server cannot compress it.
static TEXT: LazyLock<String> = LazyLock::new(|| {
    let mut rng = Rng::with_seed(0);
    std::iter::repeat_with(|| rng.alphanumeric()).take(800_000).collect()
});

/// From 300 to 800 KB.
fn result_of(key: u64) -> &'static str {
    &TEXT[Rng::with_seed(key).usize(..500_000)..]
}

impl Workload {
    /// Lasts as long as any fault, and until each caller has had a replay.
    pub(super) async fn flood(&self) {
        let end = now() + nanos(LASTING);
        let caller = async |_| {
            let mut has_replayed = false;
            while now() < end || !has_replayed {
                let key = now() / nanos(NEW_KEY_EVERY);
                // A lone caller on a slow machine would never meet a key twice.
                for _ in 0..2 {
                    has_replayed |= self.call_for_large_result(key).await;
                }
            }
        };
        join_all((0..CALLERS).map(caller)).await;
    }

    /// Answers whether it got a replay.
    async fn call_for_large_result(&self, key: u64) -> bool {
        let has_run = AtomicBool::new(false);
        let once = self.client.idempotent("large", key.to_string()).repeatable();
        let work = async {
            has_run.store(true, Relaxed);
            Ok::<_, Error>(result_of(key).to_owned())
        };
        let wrong = match once.ttl(KEPT_TTL).wait(secs(1)).run(work).await {
            Ok(result) if result == result_of(key) => {
                let is_replay = !has_run.load(Relaxed);
                self.recorder.note(match is_replay {
                    true => Incident::LargeResultReplayed,
                    false => Incident::LargeResultMade,
                });
                return is_replay;
            }
            Ok(result) => Some(format!("{} other bytes", result.len())),
            Err(error) => match error.kind() {
                ErrorKind::Unavailable | ErrorKind::InProgress => None,
                _ => Some(error.to_string()),
            },
        };
        if let Some(wrong) = wrong {
            self.recorder.record(Event::Unexpected(format!("large result {key}: {wrong}")));
        }
        sleep(millis(20)).await;
        false
    }
}
