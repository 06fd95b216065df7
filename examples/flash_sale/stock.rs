//! The shop's database: how many are left of each coupon.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use distlock::redis::AsyncCommands;
use distlock::redis::aio::MultiplexedConnection;
use distlock_examples::{Arguments, Outcome, connect_to_redis};
use sqlx::postgres::{PgPool, PgPoolOptions};
use tokio::sync::Mutex;
use tokio::task::yield_now;

/// How many there are of a coupon that nobody has claimed yet.
pub const INITIAL_STOCK: usize = 1_000;
/// Even a sale that is interrupted leaves nothing in your Redis for longer than this.
const KEY_LIFETIME_SECS: u64 = 60 * 60;

#[derive(Clone)]
pub enum Stock {
    Memory(Arc<Mutex<HashMap<u64, usize>>>),
    Redis(MultiplexedConnection),
    Postgres(PgPool),
}

const CREATE: &str = "
    create schema if not exists distlock_example;
    create unlogged table if not exists distlock_example.stock (coupon text primary key, remaining bigint)";
const GET: &str = "select remaining from distlock_example.stock where coupon = $1";
const SET: &str = "
    insert into distlock_example.stock values ($1, $2) on conflict (coupon) do update set remaining = $2";
const REMOVE: &str = "delete from distlock_example.stock where coupon = $1";

impl Stock {
    pub async fn open(arguments: &Arguments) -> Outcome<Self> {
        Ok(match (&arguments.redis, &arguments.postgres) {
            (Some(url), _) => Self::Redis(connect_to_redis(url).await?),
            (_, Some(url)) => {
                // With no lock, the whole crowd waits for a connection.
                let options = PgPoolOptions::new().acquire_timeout(Duration::from_secs(180));
                let pool = options.test_before_acquire(false).connect(url).await?;
                sqlx::raw_sql(CREATE).execute(&pool).await?;
                Self::Postgres(pool)
            }
            _ => Self::Memory(Arc::default()),
        })
    }

    pub async fn get(&self, coupon: u64) -> Outcome<usize> {
        let left = match self {
            Self::Redis(redis) => redis.clone().get(key(coupon)).await?,
            Self::Postgres(pool) => {
                let left = sqlx::query_scalar(GET).bind(key(coupon)).fetch_optional(pool).await?;
                left.map(|left: i64| left as usize)
            }
            Self::Memory(table) => {
                let left = table.lock().await.get(&coupon).copied();
                // Other claims run while a real database's reply is on its way.
                yield_now().await;
                left
            }
        };
        Ok(left.unwrap_or(INITIAL_STOCK))
    }

    pub async fn set(&self, coupon: u64, left: usize) -> Outcome<()> {
        match self {
            Self::Redis(redis) => {
                redis.clone().set_ex(key(coupon), left, KEY_LIFETIME_SECS).await?
            }
            Self::Postgres(pool) => {
                sqlx::query(SET).bind(key(coupon)).bind(left as i64).execute(pool).await?;
            }
            Self::Memory(table) => _ = table.lock().await.insert(coupon, left),
        }
        Ok(())
    }

    pub async fn remove(&self, coupon: u64) -> Outcome<()> {
        match self {
            Self::Redis(redis) => redis.clone().del(key(coupon)).await?,
            Self::Postgres(pool) => _ = sqlx::query(REMOVE).bind(key(coupon)).execute(pool).await?,
            Self::Memory(table) => _ = table.lock().await.remove(&coupon),
        }
        Ok(())
    }
}

fn key(coupon: u64) -> String {
    format!("distlock-example:flash_sale:stock:{coupon}")
}
