//! Very many locks or waiters. Memory is the growth of the resident set, so give each order to a
//! fresh worker.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use distlock::redis;
use futures_util::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::shared::{Order, SCRIPTS, Stores, TTL, calls};

fn resident_bytes() -> Result<f64> {
    Ok(memory_stats::memory_stats().context("cannot read the memory in use")?.physical_mem as f64)
}

/// `hold PORT LOCKS` holds that many locks for three TTLs.
pub async fn hold(mut order: Order, stores: &mut Stores) -> Result<Value> {
    let (port, count): (u16, usize) = (order.next()?, order.next()?);
    let (client, mut redis) = (stores.distlock(port).await?, stores.plain(port).await?);
    let before = resident_bytes()?;
    let take = |index| {
        let lock = client.lock(format!("held-{index}")).ttl(TTL);
        async move { lock.acquire().await }
    };
    let guards: Vec<_> =
        futures_util::stream::iter(0..count).map(take).buffer_unordered(512).try_collect().await?;

    redis::cmd("CONFIG").arg("RESETSTAT").exec_async(&mut redis).await?;
    tokio::time::sleep(3 * TTL).await;
    let bytes_each = (resident_bytes()? - before) / count as f64;
    // Each renewal writes its lock once.
    let rounds = calls(&mut redis, &["set"]).await? / count as f64;
    ensure!(rounds > 0.0, "nothing was renewed");
    let calls_per_round = calls(&mut redis, SCRIPTS).await? / rounds;

    let releases =
        futures_util::stream::iter(guards).map(distlock::Guard::release).buffer_unordered(512);
    let lost = releases.filter(|released| std::future::ready(released.is_err())).count().await;
    Ok(json!({ "lost": lost, "bytes_each": bytes_each, "calls_per_round": calls_per_round }))
}

/// `wait PORT WAITERS` lines that many tasks up on one name, and then lets them through. A waiter's
/// memory includes its Tokio task.
pub async fn wait(mut order: Order, stores: &mut Stores) -> Result<Value> {
    let (client, count): (_, u32) = (stores.distlock(order.next()?).await?, order.next()?);
    let lock = Arc::new(client.lock("crowded").ttl(TTL).wait_forever());
    let holder = lock.acquire().await?;
    let (started, passed) = (Arc::new(Semaphore::new(0)), Arc::new(Semaphore::new(0)));
    let before = resident_bytes()?;
    for _ in 0..count {
        let (lock, started, passed) = (lock.clone(), started.clone(), passed.clone());
        tokio::spawn(async move {
            started.add_permits(1);
            match lock.run(async {}).await {
                Ok(()) => passed.add_permits(1),
                Err(_) => passed.close(),
            }
        });
    }
    started.acquire_many(count).await?.forget();
    tokio::time::sleep(Duration::from_millis(100)).await;
    let bytes_each = (resident_bytes()? - before) / f64::from(count);

    let opened = Instant::now();
    holder.release().await?;
    passed.acquire_many(count).await.context("a waiter failed")?.forget();
    let micros_each = opened.elapsed().as_secs_f64() * 1e6 / f64::from(count);
    Ok(json!({ "bytes_each": bytes_each, "us_each": micros_each }))
}
