//! A flash sale on two servers, run four times to show which protection stops overselling.
//!
//! ```text
//! cargo run --example flash_sale
//! cargo run --example flash_sale -- --redis redis://127.0.0.1:6379
//! cargo run --example flash_sale -- --postgres postgres://user@127.0.0.1/db
//! cargo run --example flash_sale -- --serve 127.0.0.1:3000
//! ```
//!
//! The code to copy is in `shop.rs`.

mod crowd;
mod shop;
mod stock;

use std::net::SocketAddr;
use std::process::ExitCode;

use distlock::Client;
use distlock_examples::{Arguments, Outcome, Server, finish};
use uuid::Uuid;

use crate::crowd::{CLAIMS, CONNECTIONS, Crowd, Tally};
use crate::stock::{INITIAL_STOCK, Stock};

struct Protection {
    label: &'static str,
    route: &'static str,
    is_distlock: bool,
}

const PROTECTIONS: [Protection; 4] = [
    Protection { label: "no lock", route: "unlocked", is_distlock: false },
    Protection { label: "mutex per server", route: "mutex", is_distlock: false },
    Protection { label: "#[distributed_lock]", route: "attribute", is_distlock: true },
    Protection { label: "LockLayer", route: "layer", is_distlock: true },
];

#[tokio::main]
async fn main() -> ExitCode {
    finish(run(Arguments::read("A flash sale on two servers, with and without distlock")).await)
}

async fn run(arguments: Arguments) -> Outcome {
    let client = arguments.install_client().await?;
    let stock = Stock::open(&arguments).await?;
    if arguments.serve.is_some() {
        return Server::run(&arguments, shop::routes(client, stock)?, usage).await;
    }
    introduce(&arguments);
    let results = hold_sales(&arguments, client, stock).await?;
    print_table(&results);
    judge(&results)
}

fn usage(address: SocketAddr) -> String {
    let commands = PROTECTIONS.map(|Protection { label, route, .. }| {
        format!("  curl -i -X POST http://{address}/{route}/coupons/100  # {label}")
    });
    format!("There are {INITIAL_STOCK} of each coupon. Claim one:\n{}", commands.join("\n"))
}

fn introduce(arguments: &Arguments) {
    println!("Selling {INITIAL_STOCK} coupons to {CLAIMS} concurrent claims, four times.");
    println!("The claims share {CONNECTIONS} HTTP/2 connections. Each does a GET, then a SET.");
    if arguments.store().is_some() {
        let store = if arguments.redis.is_some() { "Redis" } else { "PostgreSQL" };
        println!("Two servers in separate processes, with the locks and the stock in {store}.\n");
    } else {
        println!("Two servers in this process, on memory://. For two processes: --redis URL\n");
    }
}

async fn hold_sales(
    arguments: &Arguments,
    client: Client,
    stock: Stock,
) -> Outcome<Vec<(Protection, Tally)>> {
    let servers = [
        Server::start(arguments, shop::routes(client.clone(), stock.clone())?).await?,
        Server::start(arguments, shop::routes(client, stock.clone())?).await?,
    ];
    let crowd = Crowd::gather(&servers).await?;
    let mut results = Vec::new();
    for protection in PROTECTIONS {
        // A coupon of its own keeps this sale apart from any other in the same store.
        let (coupon, _) = Uuid::new_v4().as_u64_pair();
        let path = format!("/{}/coupons/{coupon}", protection.route);
        let tally = crowd.rush(protection.label, &path).await?;
        eprintln!("{}: done in {:.1?}", protection.label, tally.elapsed);
        if let [first, ..] = &*tally.failures {
            eprintln!("  {} claims failed, the first with: {first}", tally.failures.len());
        }
        stock
            .remove(coupon)
            .await
            .map_err(|error| format!("the store stopped answering: {error}"))?;
        results.push((protection, tally));
    }
    Ok(results)
}

fn print_table(results: &[(Protection, Tally)]) {
    println!("\nprotection             sold  oversold  claims/s       p99");
    for (Protection { label, .. }, Tally { sold, elapsed, p99, .. }) in results {
        let oversold = sold.saturating_sub(INITIAL_STOCK);
        let rate = CLAIMS as f64 / elapsed.as_secs_f64();
        println!("{label:20} {sold:6} {oversold:9} {rate:9.0} {:6} ms", p99.as_millis());
    }
    if cfg!(debug_assertions) {
        println!("\nThis is a debug build: add --release for speeds that mean something.");
    }
}

fn judge(results: &[(Protection, Tally)]) -> Outcome {
    for (Protection { label, is_distlock, .. }, Tally { sold, .. }) in results {
        if *is_distlock && *sold != INITIAL_STOCK {
            return Err(format!("{label} sold {sold} coupons of a stock of {INITIAL_STOCK}").into());
        }
    }
    println!("Both distlock runs sold exactly the stock.");
    Ok(())
}
