//! The stock as a table in PostgreSQL.

use std::time::Duration;

use distlock_examples::Outcome;
use sqlx::postgres::{PgPool, PgPoolOptions};

const CREATE: &str = "
    create schema if not exists distlock_example;
    create unlogged table if not exists distlock_example.coupons
        (coupon text primary key, remaining bigint, sold bigint)";
const GET: &str = "select remaining from distlock_example.coupons where coupon = $1";
const SELL: &str = "
    insert into distlock_example.coupons values ($1, $2, 1)
    on conflict (coupon) do update set remaining = $2, sold = coupons.sold + 1";
const CLOSE: &str = "delete from distlock_example.coupons where coupon = $1 returning sold";

#[derive(Clone)]
pub struct Table(PgPool);

impl Table {
    pub async fn open(url: &str) -> Outcome<Self> {
        // With no lock, the whole crowd waits for a connection.
        let options = PgPoolOptions::new().acquire_timeout(Duration::from_secs(180));
        let pool = options.test_before_acquire(false).connect(url).await?;
        sqlx::raw_sql(CREATE).execute(&pool).await?;
        Ok(Self(pool))
    }

    pub async fn left(&self, key: String) -> Outcome<Option<usize>> {
        let left = sqlx::query_scalar(GET).bind(key).fetch_optional(&self.0).await?;
        Ok(left.map(|left: i64| left as usize))
    }

    pub async fn sell(&self, key: String, left: usize) -> Outcome {
        sqlx::query(SELL).bind(key).bind(left as i64).execute(&self.0).await?;
        Ok(())
    }

    /// Gives the number of its sales.
    pub async fn close(&self, key: String) -> Outcome<usize> {
        let sold = sqlx::query_scalar(CLOSE).bind(key).fetch_optional(&self.0).await?;
        Ok(sold.map_or(0, |sold: i64| sold as usize))
    }
}
