//! Steps and workflows, beside checkpoints by hand and beside DBOS. No step does any work.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use distlock::redis::AsyncCommands;
use distlock::redis::aio::MultiplexedConnection;
use distlock::{Client, step};
use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use sqlx::PgPool;
use uuid::Uuid;

use crate::postgres::pool;
use crate::shared::{Order, Turns, in_tasks, plain_client, rate};

const TASKS: usize = 64;
const STEPS: [&str; 3] = ["reserve", "charge", "ship"];
const CHECKPOINTS: &str = "create table if not exists checkpoints (key text, name text, value text, primary key (key, name))";

/// Calls `run` with a new key each time, from 64 tasks.
async fn measure(
    duration: Duration,
    run: impl Fn(String) -> BoxFuture<'static, Result<u32>> + Send + Sync + 'static,
) -> Result<Value> {
    let (run, end) = (Arc::new(run), Instant::now() + duration);
    let task = |_| {
        let run = run.clone();
        async move {
            let mut turns = Turns::until(end);
            while turns.another() {
                ensure!(run(Uuid::new_v4().to_string()).await? == 3, "a step was left out");
            }
            Ok(turns)
        }
    };
    Ok(json!({ "rate": rate(&in_tasks((0..TASKS).map(task)).await?, duration) }))
}

async fn three_steps(mut count: u32) -> Result<u32> {
    for name in STEPS {
        count = step(name).repeatable().run(async { anyhow::Ok(count + 1) }).await?;
    }
    Ok(count)
}

#[derive(Clone)]
enum Checkpoints {
    Redis(MultiplexedConnection),
    Postgres(PgPool),
}

impl Checkpoints {
    async fn open(url: &str) -> Result<Self> {
        if let Some(port) = url.strip_prefix("redis://127.0.0.1:") {
            let redis = plain_client(port.parse()?)?;
            return Ok(Self::Redis(redis.get_multiplexed_async_connection().await?));
        }
        let pool = pool(url, 16).await?;
        sqlx::raw_sql(CHECKPOINTS).execute(&pool).await?;
        Ok(Self::Postgres(pool))
    }

    async fn write_three(mut self, key: &str) -> Result<u32> {
        for name in STEPS {
            match &mut self {
                Self::Redis(redis) => redis.hset::<_, _, _, ()>(key, name, "1").await?,
                Self::Postgres(pool) => {
                    let insert = sqlx::query("insert into checkpoints values ($1, $2, '1')");
                    insert.bind(key).bind(name).execute(&*pool).await?;
                }
            }
        }
        Ok(3)
    }
}

/// `steps distlock|hand-written URL MILLIS`: a repeatable key with three steps, or with three checkpoints.
pub async fn steps(mut order: Order) -> Result<Value> {
    let (variant, url): (String, String) = (order.next()?, order.next()?);
    let (client, checkpoints) = (Client::connect(&url).await?, Checkpoints::open(&url).await?);
    let (is_ours, of_run) = (variant == "distlock", client.clone());
    let run = move |key: String| -> BoxFuture<'static, _> {
        let (once, checkpoints) =
            (of_run.idempotent("checkouts", &key).repeatable(), checkpoints.clone());
        if is_ours {
            Box::pin(async move { once.run(three_steps(0)).await })
        } else {
            Box::pin(async move { once.run(checkpoints.write_three(&key)).await })
        }
    };
    let figures = measure(order.millis()?, run).await;
    client.shutdown().await;
    figures
}

/// `workflow distlock|dbos-rust URL MILLIS`: a workflow of three steps, with its recovery running.
pub async fn workflow(mut order: Order) -> Result<Value> {
    let (variant, url, duration): (String, String, _) =
        (order.next()?, order.next()?, order.millis()?);
    if variant != "distlock" {
        return on_dbos(url, duration).await;
    }
    let client = Client::connect(&url).await?;
    let checkouts = client.workflow("checkout", three_steps);
    let recovering = checkouts.clone();
    let run = move |key: String| -> BoxFuture<'static, _> {
        let checkouts = checkouts.clone();
        Box::pin(async move { checkouts.run(key, &0).await })
    };
    let figures = tokio::select! {
        figures = measure(duration, run) => figures,
        ended = recovering.recover(8, std::future::pending::<()>()) => bail!("recovery ended: {ended:?}"),
    };
    client.shutdown().await;
    figures
}

async fn on_dbos(url: String, duration: Duration) -> Result<Value> {
    async fn checkout(mut count: u32) -> dbos::Result<u32> {
        for name in STEPS {
            count = dbos::step(name, move || async move { dbos::Result::Ok(count + 1) }).await?;
        }
        Ok(count)
    }

    let config = dbos::Config::new("benchmark", url);
    let app_version = Some("1".to_owned());
    let dbos = dbos::DBOS::new(dbos::Config { app_version, max_connections: 16, ..config });
    let checkouts = dbos.register_workflow("checkout", checkout)?;
    dbos.launch().await?;
    let run = move |_| -> BoxFuture<'static, _> {
        let checkouts = checkouts.clone();
        Box::pin(async move { Ok(checkouts.run(0).await?) })
    };
    let figures = measure(duration, run).await;
    dbos.shutdown().await;
    figures
}

/// `unfinished URL COUNT` leaves that many workflows that have failed after their steps, and are due in a day.
pub async fn leave_unfinished(mut order: Order) -> Result<Value> {
    let (url, count): (String, usize) = (order.next()?, order.next()?);
    let (client, day) = (Client::connect(&url).await?, Duration::from_secs(24 * 3600));
    let fail = async |count| -> Result<u32> {
        three_steps(count).await?;
        bail!("declined")
    };
    let checkouts = client.workflow("checkout", fail).backoff(day, day);
    let task = |first| {
        let checkouts = checkouts.clone();
        async move {
            for key in (first..count).step_by(TASKS) {
                _ = checkouts.run(key.to_string(), &0).await;
            }
            Ok(())
        }
    };
    in_tasks((0..TASKS).map(task)).await?;
    let tickets = client.queue::<()>("distlock.workflow.checkout").counts().await?;
    ensure!(tickets.delayed == count as u64, "not all are stored: {tickets:?}");
    client.shutdown().await;
    Ok(json!({}))
}
