//! What a fleet of waiting processes costs Redis. Each process is a client of its own.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use distlock::redis::aio::MultiplexedConnection;
use distlock::redis::{self, InfoDict};
use distlock::{Client, ErrorKind};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::shared::{Order, SCRIPTS, Stores, calls, url};

/// Long enough for each process to have found its place, and for several rounds of refreshes.
const SETTLE: Duration = Duration::from_secs(3);
const WATCH: Duration = Duration::from_millis(7200);

async fn clients(port: u16, count: usize) -> Result<Vec<Client>> {
    let connecting = stream::iter(0..count).map(|_| Client::connect(url(port)));
    Ok(connecting.buffer_unordered(16).try_collect().await?)
}

async fn cpu_seconds(redis: &mut MultiplexedConnection) -> Result<f64> {
    let info: InfoDict = redis::cmd("INFO").arg("cpu").query_async(redis).await?;
    let seconds = ["used_cpu_sys", "used_cpu_user"].map(|field| info.get::<f64>(field));
    seconds.into_iter().sum::<Option<f64>>().context("INFO has no CPU times")
}

/// `waiting PORT PROCESSES`: that many wait for a lock that is simply held.
pub async fn waiting(mut order: Order, stores: &mut Stores) -> Result<Value> {
    let (port, count): (u16, usize) = (order.next()?, order.next()?);
    let (holder, mut redis) = (stores.distlock(port).await?, stores.plain(port).await?);
    let guard = holder.lock("awaited").acquire().await?;
    let mut waiters = JoinSet::new();
    for client in clients(port, count).await? {
        waiters.spawn(async move { client.lock("awaited").wait_forever().run(async {}).await });
    }
    sleep(SETTLE).await;
    let before = cpu_seconds(&mut redis).await?;
    sleep(WATCH).await;
    let cores = (cpu_seconds(&mut redis).await? - before) / WATCH.as_secs_f64();
    let waiting = holder.inspect("awaited").await?.context("the lock was lost")?.waiting;
    ensure!(waiting == count, "{waiting} of {count} processes have a place");
    guard.release().await?;
    waiters.join_all().await.into_iter().collect::<Result<(), _>>()?;
    Ok(json!({ "cores": cores }))
}

/// `idle PORT PROCESSES`: that many consumers share 200 messages, which come 20 ms apart.
pub async fn idle(mut order: Order, stores: &mut Stores) -> Result<Value> {
    const MESSAGES: u32 = 200;
    let (port, count): (u16, usize) = (order.next()?, order.next()?);
    let (queue, mut redis) =
        (stores.distlock(port).await?.queue::<u32>("idle"), stores.plain(port).await?);
    let mut consumers = JoinSet::<Result<()>>::new();
    for client in clients(port, count).await? {
        let queue = client.queue::<u32>("idle");
        consumers.spawn(async move {
            loop {
                queue.recv().await?.ack().await?;
            }
        });
    }
    sleep(SETTLE).await;
    let before = calls(&mut redis, SCRIPTS).await?;
    for number in 0..MESSAGES {
        queue.send(&number).await?;
        sleep(Duration::from_millis(20)).await;
    }
    let scripts = calls(&mut redis, SCRIPTS).await? - before;
    let counts = queue.counts().await?;
    ensure!(counts.ready + counts.in_flight == 0, "messages were left: {counts:?}");
    Ok(json!({ "scripts_each": scripts / f64::from(MESSAGES) }))
}

/// `permits PORT PERMITS`: as many callers as permits ask at once. A name has one request on its way,
/// so each script is a round trip.
pub async fn permits(mut order: Order, stores: &mut Stores) -> Result<Value> {
    let (port, count): (u16, u32) = (order.next()?, order.next()?);
    let (client, mut redis) = (stores.distlock(port).await?, stores.plain(port).await?);
    let (semaphore, before) = (client.semaphore("free", count), calls(&mut redis, SCRIPTS).await?);
    let permits = try_join_all((0..count).map(|_| semaphore.acquire())).await?;
    let round_trips = calls(&mut redis, SCRIPTS).await? - before;
    try_join_all(permits.into_iter().map(distlock::Guard::release)).await?;
    Ok(json!({ "round_trips": round_trips }))
}

/// `throttle PORT MILLIS`: 1,000 calls a second each want one of 100 permits for 10 ms, and wait
/// 100 ms for it.
pub async fn throttle(mut order: Order, stores: &mut Stores) -> Result<Value> {
    let (client, duration) = (stores.distlock(order.next()?).await?, order.millis()?);
    let semaphore = client.semaphore("throttle", 100).wait(Duration::from_millis(100));
    let (mut callers, mut ticks) =
        (JoinSet::new(), tokio::time::interval(Duration::from_millis(1)));
    let end = Instant::now() + duration;
    while ticks.tick().await.into_std() < end {
        let semaphore = semaphore.clone();
        callers.spawn(async move {
            semaphore.run(async { sleep(Duration::from_millis(10)).await }).await
        });
    }
    let mut busy = 0;
    for outcome in callers.join_all().await {
        match outcome {
            Err(error) if error.kind() == ErrorKind::Busy => busy += 1,
            outcome => outcome?,
        }
    }
    Ok(json!({ "busy": busy }))
}
