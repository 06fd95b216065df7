//! `drain VARIANT PORT MESSAGES`: 64 tasks send that many, one at a time, and then 64 handlers drain
//! them. The clock runs through both, until the last handler has run.

use std::future::ready;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail};
use apalis::prelude::{BoxDynError, TaskSink, WorkerBuilder, WorkerBuilderExt};
use bullmq::options::RedisConnectionOptions;
use bullmq::types::RemoveOnFinish;
use bullmq::{QueueOptions, WorkerOptions};
use futures_util::FutureExt;
use redis::AsyncCommands;
use redis::streams::{StreamReadOptions, StreamReadReply};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::shared::{MESSAGE, Order, Stores, in_tasks, plain_client, url};

const TASKS: usize = 64;

struct Run {
    port: u16,
    /// For each task to send.
    each: usize,
    handled: Arc<Semaphore>,
}

pub async fn send_then_drain(mut order: Order, stores: &mut Stores) -> Result<Value> {
    let (variant, port, count): (String, u16, usize) =
        (order.next()?, order.next()?, order.next()?);
    let run = Run { port, each: count / TASKS, handled: Arc::new(Semaphore::new(0)) };
    let seconds = match variant.as_str() {
        "distlock" => run.distlock(stores).await?,
        "stream" => run.stream(stores).await?,
        "bullmq" => run.bullmq().await?,
        "apalis" => run.apalis().await?,
        other => bail!("unknown variant {other}"),
    };
    Ok(json!({ "rate": (run.each * TASKS) as f64 / seconds }))
}

impl Run {
    /// Gives the time at which it began.
    async fn send_all<F>(&self, send: impl Fn() -> F + Clone + Send + 'static) -> Result<Instant>
    where
        F: Future<Output = Result<()>> + Send,
    {
        let (started, each) = (Instant::now(), self.each);
        let task = |_| {
            let send = send.clone();
            async move {
                for _ in 0..each {
                    send().await?;
                }
                Ok(())
            }
        };
        in_tasks((0..TASKS).map(task)).await?;
        Ok(started)
    }

    fn handler(&self) -> impl Fn() + Clone + Send + Sync + use<> {
        let handled = self.handled.clone();
        move || handled.add_permits(1)
    }

    /// Gives the seconds since `started`.
    async fn all_handled(&self, started: Instant) -> Result<f64> {
        drop(self.handled.acquire_many((self.each * TASKS) as u32).await?);
        Ok(started.elapsed().as_secs_f64())
    }

    async fn distlock(&self, stores: &mut Stores) -> Result<f64> {
        let queue = stores.distlock(self.port).await?.queue::<String>("jobs");
        let sender = queue.clone();
        let send = move || {
            let queue = sender.clone();
            async move { Ok(queue.send(&MESSAGE.to_owned()).await.map(drop)?) }
        };
        let (started, handle) = (self.send_all(send).await?, self.handler());
        let handler = move |_| {
            handle();
            ready(Ok::<(), BoxDynError>(()))
        };
        queue.consume(TASKS, self.all_handled(started), handler).await?;
        Ok(started.elapsed().as_secs_f64())
    }

    /// With no leases, retries or delays.
    async fn stream(&self, stores: &mut Stores) -> Result<f64> {
        let mut redis = stores.plain(self.port).await?;
        redis.xgroup_create_mkstream::<_, _, _, ()>("jobs", "workers", 0).await?;
        let sender = redis.clone();
        let send = move || {
            let mut redis = sender.clone();
            async move { Ok(redis.xadd("jobs", "*", &[("message", MESSAGE)]).await?) }
        };
        let started = self.send_all(send).await?;
        let consume = |index: usize| {
            let (mut redis, handle) = (redis.clone(), self.handler());
            async move {
                let one = StreamReadOptions::default().group("workers", index).count(1);
                loop {
                    let read: StreamReadReply =
                        redis.xread_options(&["jobs"], &[">"], &one).await?;
                    let Some(entry) = read.keys.first().and_then(|key| key.ids.first()) else {
                        return Ok(());
                    };
                    handle();
                    let (id, mut acknowledge) = ([&entry.id], redis::pipe());
                    acknowledge.xack("jobs", "workers", &id).xdel("jobs", &id);
                    acknowledge.exec_async(&mut redis).await?;
                }
            }
        };
        in_tasks((0..TASKS).map(consume)).await?;
        self.all_handled(started).await
    }

    async fn bullmq(&self) -> Result<f64> {
        let connection = RedisConnectionOptions::new().url(url(self.port));
        let options = QueueOptions::new().connection(connection.clone());
        let queue = Arc::new(bullmq::Queue::with_options("jobs", options).await?);
        let send = move || {
            let queue = queue.clone();
            async move { Ok(queue.add("job", MESSAGE).await.map(drop)?) }
        };
        let (started, handle) = (self.send_all(send).await?, self.handler());
        let options = WorkerOptions::new().connection(connection).concurrency(TASKS);
        let options = options.remove_on_complete(RemoveOnFinish::Bool(true));
        let handler = move |_: bullmq::Job, _: bullmq::worker::CancellationToken| {
            handle();
            ready(Ok::<_, bullmq::Error>(Value::Null))
        };
        let worker = bullmq::Worker::with_options("jobs", handler, options).await?;
        let seconds = self.all_handled(started).await;
        worker.close(5000).await?;
        seconds
    }

    async fn apalis(&self) -> Result<f64> {
        let connection = plain_client(self.port)?.get_connection_manager().await?;
        let config = apalis_redis::Config::default().queue("jobs").batch_size(TASKS);
        let storage = apalis_redis::RedisStorage::new(connection).with_config(config);
        let sender = storage.clone();
        let send = move || {
            let mut storage = sender.clone();
            async move { Ok(storage.push(MESSAGE.to_owned()).await?) }
        };
        let (started, handle) = (self.send_all(send).await?, self.handler());
        let worker = WorkerBuilder::new("worker").backend(storage).concurrency(TASKS);
        let worker = worker.build(move |_: String| {
            handle();
            ready(Ok::<(), BoxDynError>(()))
        });
        // Unboxed, the compiler cannot show that it is `Send`.
        tokio::select! {
            ended = worker.run().boxed() => bail!("the worker ended: {ended:?}"),
            seconds = self.all_handled(started) => seconds,
        }
    }
}
