//! The shop's database: how many are left of each coupon, and how many were sold.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use distlock::redis::aio::MultiplexedConnection;
use distlock::redis::{self, AsyncCommands};
use distlock_examples::{Arguments, Outcome, connect_to_redis};
use tokio::sync::Mutex;
use tokio::task::yield_now;
use tokio::time::sleep;

/// How many there are of a coupon that nobody has claimed yet.
pub const INITIAL_STOCK: usize = 1_000;
/// Even a sale that is interrupted leaves nothing in your Redis for longer than this.
const KEY_LIFETIME_SECS: i64 = 60 * 60;

#[derive(Clone)]
pub struct Stock {
    database: Database,
    write_delay: Option<Duration>,
}

/// In memory and in Redis, a coupon has a list with an entry for each sale: how many it left.
#[derive(Clone)]
enum Database {
    Memory(Arc<Mutex<HashMap<u64, Vec<usize>>>>),
    Redis(MultiplexedConnection),
    #[cfg(feature = "postgres")]
    Postgres(crate::table::Table),
}

impl Stock {
    pub async fn open(arguments: &Arguments, write_delay: Option<Duration>) -> Outcome<Self> {
        let database = match (&arguments.redis, &arguments.postgres) {
            (Some(url), _) => Database::Redis(connect_to_redis(url).await?),
            #[cfg(feature = "postgres")]
            (_, Some(url)) => Database::Postgres(crate::table::Table::open(url).await?),
            _ => Database::Memory(Arc::default()),
        };
        Ok(Self { database, write_delay })
    }

    pub async fn get(&self, coupon: u64) -> Outcome<usize> {
        let left = match &self.database {
            Database::Redis(redis) => redis.clone().lindex(key(coupon), -1).await?,
            #[cfg(feature = "postgres")]
            Database::Postgres(table) => table.left(key(coupon)).await?,
            Database::Memory(table) => {
                let left = table.lock().await.get(&coupon).and_then(|sales| sales.last().copied());
                // Other claims run while a real database's reply is on its way.
                yield_now().await;
                left
            }
        };
        Ok(left.unwrap_or(INITIAL_STOCK))
    }

    /// Records one sale, and how many it leaves.
    pub async fn sell(&self, coupon: u64, left: usize) -> Outcome {
        let Some(delay) = self.write_delay else { return self.write(coupon, left).await };
        // A task stands for the network: what was sent arrives, even if its sender has gone.
        let stock = self.clone();
        let on_its_way = tokio::spawn(async move {
            sleep(delay).await;
            stock.write(coupon, left).await
        });
        on_its_way.await?
    }

    async fn write(&self, coupon: u64, left: usize) -> Outcome {
        match &self.database {
            Database::Redis(redis) => {
                let mut commands = redis::pipe();
                commands.rpush(key(coupon), left).expire(key(coupon), KEY_LIFETIME_SECS);
                commands.exec_async(&mut redis.clone()).await?;
            }
            #[cfg(feature = "postgres")]
            Database::Postgres(table) => table.sell(key(coupon), left).await?,
            Database::Memory(table) => table.lock().await.entry(coupon).or_default().push(left),
        }
        Ok(())
    }

    /// Removes the coupon, and gives the number of its sales.
    pub async fn close(&self, coupon: u64) -> Outcome<usize> {
        Ok(match &self.database {
            Database::Redis(redis) => {
                let sold = redis.clone().llen(key(coupon)).await?;
                let () = redis.clone().del(key(coupon)).await?;
                sold
            }
            #[cfg(feature = "postgres")]
            Database::Postgres(table) => table.close(key(coupon)).await?,
            Database::Memory(table) => table.lock().await.remove(&coupon).unwrap_or_default().len(),
        })
    }
}

fn key(coupon: u64) -> String {
    format!("distlock-example:flash_sale:sales:{coupon}")
}
