//! The benchmark's Rust worker. It reads one order a line, and answers each with a line of JSON.
//! `bench.py` gives the orders; each module documents its own.

mod arrivals;
mod cluster;
mod delay;
mod drain;
mod fleet;
mod http;
mod idempotency;
mod locks;
mod postgres;
mod queue;
mod scale;
mod shared;
mod steps;

use anyhow::{Result, bail};
use serde_json::Value;

use crate::shared::{Order, Stores};

fn main() -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let mut stores = Stores::default();
    for line in std::io::stdin().lines() {
        let order = Order::new(&line?);
        // Spawned, so that the load runs on the workers as a server's handlers do.
        let task = runtime.spawn(async move { (obey(order, &mut stores).await, stores) });
        let answer;
        (answer, stores) = runtime.block_on(task)?;
        println!("{}", answer?);
    }
    Ok(())
}

async fn obey(mut order: Order, stores: &mut Stores) -> Result<Value> {
    match order.next::<String>()?.as_str() {
        "lock" => locks::contend(order, stores).await,
        "arrive" => arrivals::arrive(order, stores).await,
        "http" => http::claims(order, stores).await,
        "idempotency" => idempotency::payments(order, stores).await,
        "hold" => scale::hold(order, stores).await,
        "wait" => scale::wait(order, stores).await,
        "waiting" => fleet::waiting(order, stores).await,
        "idle" => fleet::idle(order, stores).await,
        "permits" => fleet::permits(order, stores).await,
        "throttle" => fleet::throttle(order, stores).await,
        "queue" => queue::cycle(order, stores).await,
        "fill" => queue::fill(order, stores).await,
        "lateness" => queue::lateness(order, stores).await,
        "drain" => drain::send_then_drain(order, stores).await,
        "cluster" => cluster::uncontended(order).await,
        "burst" => cluster::burst(order).await,
        "postgres-payments" => postgres::payments(order).await,
        "postgres-hot" => postgres::hot(order, stores).await,
        "postgres-queue" => postgres::queue(order).await,
        "postgres-fill" => postgres::fill(order).await,
        "steps" => steps::steps(order).await,
        "workflow" => steps::workflow(order).await,
        "unfinished" => steps::leave_unfinished(order).await,
        "postgres-create" => postgres::create(order).await,
        "delay" => delay::start(order),
        other => bail!("unknown order {other}"),
    }
}
