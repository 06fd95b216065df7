//! One process of a fleet. `tests/upgrade` builds it against the release and against today's crates,
//! so it may use only the release's dependencies. Where the two APIs differ, the feature `released`
//! says which one it has.
//!
//! Its arguments are `URL LABEL [redisson] [replicas=N] [watcher=USER:PASSWORD]`. It answers each
//! order with one line, and a call that fails with its `ErrorKind`. Times are in milliseconds. Each
//! module lists its own orders.
//!
//! | order | answer |
//! |---|---|
//! | `start JOB ORDER..` | `ok`; the order runs in a task |
//! | `await JOB` | that order's answer |
//! | `abort JOB` | `ok`, once the task is dropped |
//! | `gate` | `ok`, once work with the option `gated` has begun |
//! | `open` | `ok`; that work goes on |

#![allow(unexpected_cfgs, reason = "only the release's build has the feature `released`")]

mod calls;
mod crowd;
mod gate;
mod http;
mod locks;
mod order;
mod queue;
#[cfg(feature = "released")]
mod released;
mod shelf;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use distlock::{Client, Delivery, Error, ErrorKind, Guard};
use sqlx::PgPool;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};
use tokio::task::JoinHandle;

use crate::gate::Gate;
use crate::order::Order;
use crate::shelf::Shelf;

type Answer = Result<String, Error>;

/// What lasts from one order to the next.
struct Process {
    client: Client,
    /// For the process's own transactions, if the store is PostgreSQL.
    pool: Option<PgPool>,
    label: String,
    gate: Gate,
    guards: Shelf<Guard>,
    deliveries: Shelf<Delivery<String>>,
    jobs: Shelf<JoinHandle<Answer>>,
    is_stopping: AtomicBool,
}

impl Process {
    fn pool(&self) -> &PgPool {
        self.pool.as_ref().expect("the store is PostgreSQL")
    }
}

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments = Order::new(std::env::args().skip(1));
    let url = arguments.word(0);
    let process = Arc::new(Process {
        client: connect(&arguments).await?,
        pool: url.starts_with("postgres:").then(|| PgPool::connect_lazy(url)).transpose()?,
        label: arguments.word(1).to_owned(),
        gate: Gate::new(),
        guards: Shelf::new(),
        deliveries: Shelf::new(),
        jobs: Shelf::new(),
        is_stopping: AtomicBool::new(false),
    });
    process.client.install()?;
    println!("ready");
    let mut lines = BufReader::new(stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        match manage(&process, Order::new(line.split_whitespace())).await {
            Ok(answer) => println!("{answer}"),
            Err(error) => {
                // These kinds have many causes, such as a denied command.
                if matches!(error.kind(), ErrorKind::Config | ErrorKind::Unavailable) {
                    eprintln!("{}: {line}: {error}", process.label);
                }
                println!("{:?}", error.kind());
            }
        }
    }
    Ok(())
}

async fn connect(arguments: &Order) -> Result<Client, Error> {
    // The default timeout is too short for a busy machine.
    let mut builder = Client::builder(arguments.word(0))
        .label(arguments.word(1))
        .timeout(Duration::from_secs(15));
    if arguments.has("redisson") {
        builder = builder.redisson_compatible();
    }
    if let Some(replicas) = arguments.number("replicas") {
        builder = builder.min_replicas(replicas);
    }
    if let Some((user, password)) = arguments.text("watcher").and_then(|it| it.split_once(':')) {
        builder = builder.sentinel_username(user).sentinel_password(password);
    }
    builder.connect().await
}

async fn manage(process: &Arc<Process>, order: Order) -> Answer {
    match order.word(0) {
        "start" => {
            let job = tokio::spawn(obey(process.clone(), order.after(2)));
            process.jobs.put(order.word(1), job);
        }
        "await" => return process.jobs.take(order.word(1)).await.expect("the job does not panic"),
        "abort" => {
            let job = process.jobs.take(order.word(1));
            job.abort();
            job.await.expect_err("the job was still running");
        }
        "gate" => process.gate.reached().await,
        "open" => process.gate.open(),
        _ => return obey(process.clone(), order).await,
    }
    ok()
}

async fn obey(process: Arc<Process>, order: Order) -> Answer {
    match order.word(0) {
        "lock" => locks::obey(&process, order.after(1)).await,
        "crowd" => crowd::obey(process, order.after(1)).await,
        "once" => calls::obey(&process, order.after(1)).await,
        "post" => Ok(http::post(process, order.after(1)).await),
        "queue" => queue::obey(&process, order.after(1)).await,
        _ => order.unknown(),
    }
}

fn ok() -> Answer {
    Ok("ok".to_owned())
}
