//! The queue with a backlog, and how punctual it is.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use crate::shared::{MESSAGE, Order, Stores, Turns, in_tasks, rate};

const TASKS: usize = 64;

/// `queue NAME PORT MILLIS`: 64 tasks that each send a message, receive one and acknowledge it.
pub async fn cycle(mut order: Order, stores: &mut Stores) -> Result<Value> {
    let (name, port, duration): (String, u16, _) = (order.next()?, order.next()?, order.millis()?);
    let queue = stores.distlock(port).await?.queue::<String>(&name);
    let end = Instant::now() + duration;
    let task = |_| {
        let (queue, message) = (queue.clone(), MESSAGE.to_owned());
        async move {
            let mut turns = Turns::until(end);
            while turns.another() {
                queue.send(&message).await?;
                queue.recv().await?.ack().await?;
            }
            Ok(turns)
        }
    };
    let turns = in_tasks((0..TASKS).map(task)).await?;
    let counts = queue.counts().await?;
    ensure!(counts.ready + counts.in_flight + counts.dead == 0, "messages were left: {counts:?}");
    Ok(json!({ "rate": rate(&turns, duration) }))
}

/// `fill NAME PORT MESSAGES` adds that many that are due in a day.
pub async fn fill(mut order: Order, stores: &mut Stores) -> Result<Value> {
    let (name, port, count): (String, u16, u64) = (order.next()?, order.next()?, order.next()?);
    let (queue, message) = (stores.distlock(port).await?.queue::<String>(name), MESSAGE.to_owned());
    let send = |_| queue.send_after(&message, Duration::from_secs(24 * 60 * 60));
    futures_util::stream::iter(0..count)
        .map(send)
        .buffer_unordered(512)
        .map_ok(drop)
        .try_collect::<()>()
        .await?;
    Ok(json!({ "delayed": queue.counts().await?.delayed }))
}

/// `lateness PORT MESSAGES`: how long after their due times, 7 ms apart, an idle consumer gets them.
pub async fn lateness(mut order: Order, stores: &mut Stores) -> Result<Value> {
    let (client, count): (_, u32) = (stores.distlock(order.next()?).await?, order.next()?);
    let queue = client.queue::<SystemTime>("timed");
    let first = SystemTime::now() + Duration::from_millis(300);
    for due in (0..count).map(|index| first + index * Duration::from_millis(7)) {
        queue.send_at(&due, due).await?;
    }
    let mut late = Vec::new();
    for _ in 0..count {
        let delivery = queue.recv().await?;
        late.push(delivery.message().elapsed().context("a message came early")?.as_micros() as u64);
        delivery.ack().await?;
    }
    Ok(json!({ "late_us": late }))
}
