//! Ordinary queries, on the pool that transactional work uses.

use distlock_history::{Event, Incident};
use distlock_tests::millis;
use fastrand::Rng;
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;
use tokio::time::sleep;

use super::Workload;

/// Small, so that a connection which a transaction gives back soon serves a bystander.
const POOL_SIZE: u32 = 4;

pub fn shared_pool(url: &str) -> PgPool {
    // The test would quietly replace a connection whose backend was ended while it lay idle.
    let options = PgPoolOptions::new().max_connections(POOL_SIZE).test_before_acquire(false);
    options.connect_lazy(url).expect("a good URL")
}

impl Workload {
    /// It may wait for a connection, as long as `sqlx` does by default.
    pub(super) async fn stand_by(&self, rng: &mut Rng) -> bool {
        let pool = self.pool.as_ref().expect("a pool that the client shares");
        match sqlx::query("select pg_sleep($1)").bind(rng.f64() / 20.0).execute(pool).await {
            Ok(_) => {
                self.recorder.note(Incident::BystanderServed);
                true
            }
            Err(error) => {
                self.recorder.record(Event::BystanderFailed(error.to_string()));
                sleep(millis(20)).await;
                false
            }
        }
    }
}
