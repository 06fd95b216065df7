//! A checkout that crashes at each of its steps in turn, and is finished with no caller.
//!
//! ```text
//! cargo run --example checkout
//! cargo run --example checkout -- --redis redis://127.0.0.1:6379
//! cargo run --example checkout --features postgres -- --postgres postgres://user@127.0.0.1/db
//! ```
//!
//! `checkout.rs` has the business logic. A crash is a panic here. A dead process is the same to a
//! workflow, except that recovery first waits a TTL for its claim to end.

mod checkout;
mod providers;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use distlock::Client;
use distlock_examples::{Outcome, finish};
use tokio::sync::mpsc;
use uuid::Uuid;

use crate::checkout::{Ending, Order, checkout};
use crate::providers::{NOWHERE, Providers};

/// A checkout that crashes at each of its steps in turn, and is finished with no caller
#[derive(Parser)]
struct Arguments {
    /// Use this Redis, such as redis://127.0.0.1:6379, instead of the embedded memory:// store
    #[arg(long, value_name = "URL")]
    redis: Option<String>,

    /// Use this PostgreSQL, such as postgres://user@127.0.0.1/db; the schema distlock is made in it
    #[arg(long, value_name = "URL", conflicts_with = "redis")]
    postgres: Option<String>,
}

#[tokio::main]
async fn main() -> ExitCode {
    finish(run(Arguments::parse()).await)
}

async fn run(arguments: Arguments) -> Outcome {
    let url = arguments.redis.or(arguments.postgres).unwrap_or("memory://".to_owned());
    // A prefix of its own keeps this run's orders apart from those of any other.
    let client = Client::builder(url)
        .prefix(format!("distlock-example:{}", Uuid::new_v4()))
        .connect()
        .await
        .map_err(|error| format!("cannot use the store: {error}"))?;

    let sale = ["reserve", "charge", "ship", "mail"];
    for step in sale {
        println!("A crash in the step {step}:");
        show(&client, step, Providers::crashing_after(Some(step)), "Oslo", &sale).await?;
    }
    println!("Shipping never succeeds:");
    let refund = ["reserve", "charge", "refund", "restock"];
    show(&client, "refund", Providers::crashing_after(None), NOWHERE, &refund).await?;
    client.shutdown().await;
    println!("Each order was charged once, and shipped or refunded. No caller retried.");
    Ok(())
}

/// Places one order, lets `recover` finish it, and checks its effects.
async fn show(client: &Client, key: &str, shop: Providers, to: &str, expected: &[&str]) -> Outcome {
    let (report, mut endings) = mpsc::channel::<String>(1);
    let of_work = shop.clone();
    let work = move |order| {
        let (shop, report) = (of_work.clone(), report.clone());
        async move {
            let ending: Ending = checkout(shop, order).await?;
            report.send(format!("{ending:?}")).await?;
            Outcome::Ok(ending)
        }
    };
    // By default it would go on for a day.
    let pause = Duration::from_millis(50);
    let checkouts = client.workflow("checkout", work).max_attempts(3).backoff(pause, pause);

    let (request, key) = (checkouts.clone(), key.to_owned());
    let order = Order { cents: 4200, address: to.to_owned() };
    _ = tokio::spawn(async move { request.run(key, &order).await }).await;
    println!("  the caller gets an error and goes away, and recovery takes over");

    // A service would stop on `tokio::signal::ctrl_c()` instead.
    let mut ending = None;
    checkouts.recover(8, async { ending = endings.recv().await }).await?;
    let effects = shop.effects();
    let charges = effects.iter().filter(|effect| **effect == "charge").count();
    println!("  {}, with {charges} charge\n", ending.ok_or("the checkout did not end")?);
    if effects == expected { Ok(()) } else { Err(format!("the effects were {effects:?}").into()) }
}
