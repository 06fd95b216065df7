//! An operator's command line: see who holds a lock and free it, and look at an idempotency key.
//!
//! ```text
//! cargo run --example admin -- --redis redis://127.0.0.1:6379 ping
//! cargo run --example admin -- --redis redis://127.0.0.1:6379 held
//! cargo run --example admin -- --redis redis://127.0.0.1:6379 inspect coupon_100
//! cargo run --example admin -- --redis redis://127.0.0.1:6379 force-release coupon_100
//! cargo run --example admin -- --redis redis://127.0.0.1:6379 inspect-key charges charge_7
//! ```

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use distlock::{Client, Holder, LockInfo, RecordInfo};
use distlock_examples::{Outcome, finish};
use distlock_tower::{IdempotencyLayer, Scope};

/// See who holds a lock and free it, and look at an idempotency key
#[derive(Parser)]
struct Arguments {
    /// The service's Redis, in any URL form that the client takes
    #[arg(long, value_name = "URL")]
    redis: String,

    /// The service's key prefix
    #[arg(long, default_value = "distlock")]
    prefix: String,

    /// The service keeps its locks as Redisson does
    #[arg(long)]
    redisson: bool,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Check that Redis answers
    Ping,
    /// List every held lock
    Held,
    /// Show who holds one lock
    Inspect { name: String },
    /// Free a lock, whoever holds it
    ForceRelease { name: String },
    /// Show an idempotency key's record
    InspectKey {
        /// A function's scope, or with --http the caller's, which is "" for the global one
        scope: String,
        key: String,
        /// The key is one of the idempotency layer's
        #[arg(long)]
        http: bool,
    },
}

#[tokio::main]
async fn main() -> ExitCode {
    finish(run(Arguments::parse()).await)
}

async fn run(arguments: Arguments) -> Outcome {
    let builder = Client::builder(arguments.redis).prefix(arguments.prefix);
    let builder = if arguments.redisson { builder.redisson_compatible() } else { builder };
    let client = builder.connect().await?;
    match arguments.command {
        Command::Ping => {
            client.ping().await?;
            println!("Redis answers");
        }
        Command::Held => {
            let locks = client.held().await?;
            locks.iter().for_each(describe);
            println!("{} held", locks.len());
        }
        Command::Inspect { name } => match client.inspect(&name).await? {
            Some(lock) => describe(&lock),
            None => println!("{name:?} is free"),
        },
        Command::ForceRelease { name } => match client.force_release(&name).await? {
            true => println!("{name:?} is released"),
            false => println!("{name:?} was not held"),
        },
        Command::InspectKey { scope, key, http } => {
            let record = match http {
                true => IdempotencyLayer::new(client, Scope::global()).inspect(scope, &key).await?,
                false => client.idempotent(scope, &key).inspect().await?,
            };
            match record {
                Some(RecordInfo { state, attempts, time_left, .. }) => {
                    println!("{key:?}: {state:?}, attempts: {attempts}, {time_left:.1?} left");
                }
                None => println!("{key:?} has no record"),
            }
        }
    }
    Ok(())
}

/// Names are quoted, because they are often made from what a service's users send.
fn describe(LockInfo { name, holders, waiting, .. }: &LockInfo) {
    println!("{name:?}, clients waiting: {waiting}");
    for Holder { label, time_left, token, .. } in holders {
        println!("  held by {label:?} with token {token}, {time_left:.1?} left");
    }
}
