//! Orders that start with `crowd`: tasks that take a lock again and again.
//!
//! | order | answer |
//! |---|---|
//! | `run NAMES journal=URL task=ID [rest=] [a lock's options]` | `ok`, after `stop` |
//! | `stop` | `ok` |
//!
//! In each section a task appends `enter PROCESS ID MODE NAME=TOKEN..` and then `leave PROCESS ID` to
//! the list `journal`. `MODE` is `write`, `read` or the number of permits. A writer also adds one to
//! the key `count:NAME`, by a read and then a write. Between sections it rests for up to `rest`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use distlock::ErrorKind::{Busy, Unavailable};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, RedisResult};

use crate::order::Order;
use crate::{Answer, Process, locks, ok};

pub async fn obey(process: Arc<Process>, order: Order) -> Answer {
    match order.word(0) {
        "run" => run(&process, &order).await,
        "stop" => {
            process.is_stopping.store(true, Relaxed);
            ok()
        }
        _ => order.unknown(),
    }
}

async fn run(process: &Process, order: &Order) -> Answer {
    let journal = connect(order.text("journal").expect("a URL")).await.expect("a connection");
    let task = format!("{} {}", process.label, order.text("task").expect("an id"));
    let lock = locks::describe(&process.client, order);
    let is_impatient = order.time("wait").is_some();
    while !process.is_stopping.load(Relaxed) {
        match lock.run(section(journal.clone(), &task, order)).await {
            Ok(written) => written.expect("the journal is written"),
            // A wait that ends while Redis is slow to answer is `Unavailable`.
            Err(error) if matches!(error.kind(), Busy | Unavailable) && is_impatient => {}
            Err(error) => {
                // The test notices only that this task gets no more turns.
                eprintln!("{task} failed: {error}");
                return Err(error);
            }
        }
        if let Some(rest) = order.time("rest") {
            tokio::time::sleep(rest.mul_f64(fastrand::f64())).await;
        }
    }
    ok()
}

async fn connect(url: &str) -> RedisResult<MultiplexedConnection> {
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    redis::Client::open(url)?.get_multiplexed_async_connection_with_config(&config).await
}

async fn section(mut journal: MultiplexedConnection, task: &str, order: &Order) -> RedisResult<()> {
    let lease = distlock::current().expect("a lease");
    let mode = order.text("permits").unwrap_or(if order.has("read") { "read" } else { "write" });
    let names = || order.word(1).split(',');
    let tokens: String =
        names().map(|name| format!(" {name}={}", lease.token_of(name).expect("a token"))).collect();

    let mut enter = redis::pipe();
    enter.rpush("journal", format!("enter {task} {mode}{tokens}")).ignore();
    for name in names() {
        enter.get(format!("count:{name}"));
    }
    let counts: Vec<Option<u64>> = enter.query_async(&mut journal).await?;

    // The time in which a second holder would show.
    tokio::time::sleep(std::time::Duration::from_millis(1)).await;

    // Atomic, so that a kill cannot part a count from its entry in the journal.
    let mut leave = redis::pipe();
    leave.atomic().rpush("journal", format!("leave {task}"));
    for (name, count) in names().zip(counts).filter(|_| mode == "write") {
        leave.set(format!("count:{name}"), count.unwrap_or(0) + 1);
    }
    leave.exec_async(&mut journal).await
}
