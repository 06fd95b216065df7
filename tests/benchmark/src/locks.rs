//! `lock VARIANT LOCK_PORT DATA_PORT TASKS MILLIS`, which the Java and Go workers also obey.
//!
//! With a data port, every task runs the critical section under one name. With 0, each takes and
//! releases a name of its own.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use distlock::redis::aio::MultiplexedConnection;
use serde_json::{Value, json};

use crate::shared::{Order, Stores, TTL, Turns, in_tasks, section};

#[derive(Clone)]
pub enum Locker {
    None,
    Distlock(distlock::Client),
    Rslock(rslock::LockManager),
}

impl Locker {
    pub async fn of(variant: &str, port: u16, stores: &mut Stores) -> Result<Self> {
        Ok(match variant {
            "none" => Self::None,
            "distlock" => Self::Distlock(stores.distlock(port).await?),
            "rslock" => Self::Rslock(stores.rslock(port)?),
            "rslock-short" => {
                let mut manager = stores.rslock(port)?;
                manager.set_retry(3, Duration::from_millis(10));
                Self::Rslock(manager)
            }
            other => bail!("unknown variant {other}"),
        })
    }

    pub async fn run(&self, name: &str, work: impl Future<Output = Result<()>>) -> Result<()> {
        match self {
            Self::None => work.await,
            Self::Distlock(client) => client.lock(name).ttl(TTL).wait_forever().run(work).await?,
            Self::Rslock(manager) => {
                let lock = manager.acquire_no_guard(name, TTL).await?;
                work.await?;
                manager.unlock(&lock).await;
                Ok(())
            }
        }
    }
}

pub async fn contend(mut order: Order, stores: &mut Stores) -> Result<Value> {
    let (variant, lock_port, data_port): (String, u16, u16) =
        (order.next()?, order.next()?, order.next()?);
    let (tasks, duration): (usize, _) = (order.next()?, order.millis()?);
    let locker = Locker::of(&variant, lock_port, stores).await?;
    let data = if data_port == 0 { None } else { Some(stores.plain(data_port).await?) };
    let end = Instant::now() + duration;
    let task = |index| {
        let name = if data.is_some() { "hot".to_owned() } else { format!("own-{index}") };
        take_turns(locker.clone(), format!("{variant}-{name}"), data.clone(), end)
    };
    let (turns, waits): (Vec<Turns>, Vec<Vec<u64>>) =
        in_tasks((0..tasks).map(task)).await?.into_iter().unzip();
    Ok(json!({
        "turns": turns.iter().map(Turns::in_time).collect::<Vec<_>>(),
        "all": turns.iter().map(|turns| turns.all).sum::<u64>(),
        "waits_us": waits.concat(),
    }))
}

async fn take_turns(
    locker: Locker,
    name: String,
    mut data: Option<MultiplexedConnection>,
    end: Instant,
) -> Result<(Turns, Vec<u64>)> {
    let (mut turns, mut waits) = (Turns::until(end), Vec::new());
    while turns.another() {
        let asked = Instant::now();
        let work = async {
            let Some(data) = &mut data else { return Ok(()) };
            waits.push(asked.elapsed().as_micros() as u64);
            section(data, "count").await
        };
        locker.run(&name, work).await?;
    }
    Ok((turns, waits))
}
