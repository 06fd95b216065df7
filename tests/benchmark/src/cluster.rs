//! The loads on a Cluster.

use std::time::Instant;

use anyhow::{Result, ensure};
use distlock::Client;
use distlock::redis::cluster::ClusterClient;
use distlock::redis::io::tcp::TcpSettings;
use distlock::redis::{self, Script};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::shared::{Order, TTL, Turns, in_tasks, rate};

const TASKS: usize = 512;
const RELEASE: &str =
    "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0";

/// `cluster distlock|bare URL MILLIS`: 512 tasks that each take and release a name of their own.
pub async fn uncontended(mut order: Order) -> Result<Value> {
    let (variant, url, duration): (String, String, _) =
        (order.next()?, order.next()?, order.millis()?);
    let turns = if variant == "distlock" {
        let client = Client::connect(url).await?;
        client.lock("first").run(async {}).await?;
        let end = Instant::now() + duration;
        let task = |index| {
            let lock = client.lock(format!("own-{index}")).ttl(TTL);
            async move {
                let mut turns = Turns::until(end);
                while turns.another() {
                    lock.run(async {}).await?;
                }
                Ok(turns)
            }
        };
        in_tasks((0..TASKS).map(task)).await?
    } else {
        let client = ClusterClient::builder([url.replace("+cluster", "")]);
        let client = client.tcp_settings(TcpSettings::default().set_nodelay(true)).build()?;
        let (mut cluster, release) = (client.get_async_connection().await?, Script::new(RELEASE));
        release.load_async(&mut cluster).await?;
        let end = Instant::now() + duration;
        let task = |index| {
            let (mut cluster, release) = (cluster.clone(), release.clone());
            async move {
                let (name, mut turns) = (format!("bare-{index}"), Turns::until(end));
                while turns.another() {
                    let (owner, mut set) = (Uuid::new_v4().to_string(), redis::cmd("SET"));
                    set.arg(&name).arg(&owner).arg("NX").arg("PX").arg(TTL.as_millis() as u64);
                    ensure!(set.query_async::<bool>(&mut cluster).await?, "{name} was not free");
                    release.key(&name).arg(&owner).invoke_async::<()>(&mut cluster).await?;
                }
                Ok(turns)
            }
        };
        in_tasks((0..TASKS).map(task)).await?
    };
    Ok(json!({ "rate": rate(&turns, duration) }))
}

/// `burst URL LOCKS` takes that many free locks at once, with the defaults.
pub async fn burst(mut order: Order) -> Result<Value> {
    let (client, count): (_, usize) =
        (Client::connect(order.next::<String>()?).await?, order.next()?);
    let started = Instant::now();
    let take = |name| {
        let lock = client.lock(format!("burst-{name}"));
        async move { Ok(lock.acquire().await.ok()) }
    };
    let guards = in_tasks((0..count).map(take)).await?;
    let (seconds, refused) =
        (started.elapsed().as_secs_f64(), guards.iter().filter(|it| it.is_none()).count());
    drop(guards);
    client.shutdown().await;
    Ok(json!({ "refused": refused, "seconds": seconds }))
}
