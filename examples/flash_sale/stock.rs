//! The shop's database: how many are left of each coupon.

use std::collections::HashMap;
use std::sync::Arc;

use distlock::redis::aio::MultiplexedConnection;
use distlock::redis::{AsyncCommands, RedisResult};
use distlock_examples::{Outcome, connect_to_redis};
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
}

impl Stock {
    pub async fn open(redis: Option<&str>) -> Outcome<Self> {
        Ok(match redis {
            Some(url) => Self::Redis(connect_to_redis(url).await?),
            None => Self::Memory(Arc::default()),
        })
    }

    pub async fn get(&self, coupon: u64) -> RedisResult<usize> {
        let left = match self {
            Self::Redis(redis) => redis.clone().get(key(coupon)).await?,
            Self::Memory(table) => {
                let left = table.lock().await.get(&coupon).copied();
                // Other claims run while a real database's reply is on its way.
                yield_now().await;
                left
            }
        };
        Ok(left.unwrap_or(INITIAL_STOCK))
    }

    pub async fn set(&self, coupon: u64, left: usize) -> RedisResult<()> {
        match self {
            Self::Redis(redis) => {
                redis.clone().set_ex(key(coupon), left, KEY_LIFETIME_SECS).await?
            }
            Self::Memory(table) => _ = table.lock().await.insert(coupon, left),
        }
        Ok(())
    }

    pub async fn remove(&self, coupon: u64) -> RedisResult<()> {
        match self {
            Self::Redis(redis) => redis.clone().del(key(coupon)).await?,
            Self::Memory(table) => _ = table.lock().await.remove(&coupon),
        }
        Ok(())
    }
}

fn key(coupon: u64) -> String {
    format!("distlock-example:flash_sale:stock:{coupon}")
}
