//! A flash sale on two servers, run four times to show which protection stops overselling.
//!
//! ```text
//! cargo run --example flash_sale
//! cargo run --example flash_sale -- --redis redis://127.0.0.1:6379
//! cargo run --example flash_sale --features postgres -- --postgres postgres://user@127.0.0.1/db
//! cargo run --example flash_sale -- --hang-ups
//! cargo run --example flash_sale -- --serve 127.0.0.1:3000
//! ```
//!
//! The code to copy is in `shop.rs`.

mod crowd;
mod shop;
mod stock;
#[cfg(feature = "postgres")]
mod table;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use distlock::Client;
use distlock_examples::{Arguments, Outcome, Server, finish};
use uuid::Uuid;

use crate::crowd::{CLAIMS, CONNECTIONS, Crowd, SHORT_LINE, SHORT_LINE_CLAIMS, STALL, Tally};
use crate::stock::{INITIAL_STOCK, Stock};

/// The last of the crowd waits for all the others, which takes a debug build a while.
const LONGEST_WAIT: Duration = Duration::from_secs(3 * 60);
/// With `--hang-ups`, a write takes this long to arrive, so that many callers leave during one.
const SLOW_WRITE: Duration = Duration::from_millis(5);

/// A flash sale on two servers, with and without distlock
#[derive(Parser)]
struct Options {
    #[command(flatten)]
    arguments: Arguments,

    /// One caller in five hangs up at a random moment, which is drawn from the seed
    #[arg(long, value_name = "SEED", num_args = 0..=1, default_missing_value = "1")]
    hang_ups: Option<u64>,
}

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

struct Sale {
    protection: Protection,
    /// By the shop's own records: a caller that has hung up is never told of its coupon.
    sold: usize,
    tally: Tally,
}

#[tokio::main]
async fn main() -> ExitCode {
    finish(run(Options::parse()).await)
}

async fn run(options: Options) -> Outcome {
    let Options { arguments, hang_ups } = &options;
    let client = arguments.install_client_with(|client| client.default_wait(LONGEST_WAIT)).await?;
    let stock = Stock::open(arguments, hang_ups.map(|_| SLOW_WRITE)).await?;
    if arguments.serve.is_some() {
        return Server::run(arguments, shop::routes(client, stock)?, usage).await;
    }
    introduce(&options);
    let sales = hold_sales(&options, client, stock).await?;
    if hang_ups.is_some() {
        print_hang_ups(&sales);
    } else {
        print_speeds(&sales);
    }
    judge(&sales)
}

fn usage(address: SocketAddr) -> String {
    let commands = PROTECTIONS.map(|Protection { label, route, .. }| {
        format!("  curl -i -X POST http://{address}/{route}/coupons/100  # {label}")
    });
    format!("There are {INITIAL_STOCK} of each coupon. Claim one:\n{}", commands.join("\n"))
}

fn introduce(Options { arguments, hang_ups }: &Options) {
    if let Some(seed) = hang_ups {
        println!("Selling {INITIAL_STOCK} coupons to {SHORT_LINE_CLAIMS} claims, four times.");
        println!("Callers come {SHORT_LINE} at a time, and one in five hangs up (seed {seed}).");
        println!("A write takes {SLOW_WRITE:?} to reach the stock.");
    } else {
        println!("Selling {INITIAL_STOCK} coupons to {CLAIMS} concurrent claims, four times.");
    }
    println!(
        "The claims share {CONNECTIONS} HTTP/2 connections. Each reads the stock, then writes it."
    );
    if arguments.store().is_some() {
        let store = if arguments.redis.is_some() { "Redis" } else { "PostgreSQL" };
        println!("Two servers in separate processes, with the locks and the stock in {store}.\n");
    } else {
        println!("Two servers in this process, on memory://. For two processes: --redis URL\n");
    }
}

async fn hold_sales(options: &Options, client: Client, stock: Stock) -> Outcome<Vec<Sale>> {
    let Options { arguments, hang_ups } = options;
    let servers = [
        Server::start(arguments, shop::routes(client.clone(), stock.clone())?).await?,
        Server::start(arguments, shop::routes(client, stock.clone())?).await?,
    ];
    let crowd = Crowd::gather(&servers, *hang_ups).await?;
    let mut rushes = Vec::new();
    for protection in PROTECTIONS {
        // A coupon of its own keeps this sale apart from any other in the same store.
        let (coupon, _) = Uuid::new_v4().as_u64_pair();
        let path = format!("/{}/coupons/{coupon}", protection.route);
        let tally = crowd.rush(protection.label, &path).await?;
        eprintln!("{}: done in {:.1?}", protection.label, tally.elapsed);
        if let [first, ..] = &*tally.failures {
            eprintln!("  {} claims failed, the first with: {first}", tally.failures.len());
        }
        rushes.push((protection, coupon, tally));
    }
    // Only now, because a sale with no lock can end while a write is still on its way.
    let mut sales = Vec::new();
    for (protection, coupon, tally) in rushes {
        let sold = stock.close(coupon).await;
        let sold = sold.map_err(|error| format!("the store stopped answering: {error}"))?;
        sales.push(Sale { protection, sold, tally });
    }
    Ok(sales)
}

fn print_hang_ups(sales: &[Sale]) {
    println!("\nprotection             sold  oversold  hung up  mid-sale  stalls  longest pause");
    for Sale { protection: Protection { label, .. }, sold, tally } in sales {
        let Tally { won, hung_up, stalls, longest_pause, .. } = tally;
        let (oversold, mid_sale) = (sold.saturating_sub(INITIAL_STOCK), sold.saturating_sub(*won));
        let pause = longest_pause.as_millis();
        println!(
            "{label:20} {sold:6} {oversold:9} {hung_up:8} {mid_sale:9} {stalls:7} {pause:11} ms"
        );
    }
    println!("\nmid-sale: coupons that were sold to a caller who hung up before the answer.");
    println!("stalls: pauses of {STALL:?} or more in which nobody got an answer.");
}

fn print_speeds(sales: &[Sale]) {
    println!("\nprotection             sold  oversold  claims/s       p99");
    for Sale { protection: Protection { label, .. }, sold, tally } in sales {
        let oversold = sold.saturating_sub(INITIAL_STOCK);
        let rate = CLAIMS as f64 / tally.elapsed.as_secs_f64();
        println!("{label:20} {sold:6} {oversold:9} {rate:9.0} {:6} ms", tally.p99.as_millis());
    }
    if cfg!(debug_assertions) {
        println!("\nThis is a debug build: add --release for speeds that mean something.");
    }
}

fn judge(sales: &[Sale]) -> Outcome {
    for Sale { protection: Protection { label, is_distlock, .. }, sold, .. } in sales {
        if *is_distlock && *sold != INITIAL_STOCK {
            return Err(format!("{label} sold {sold} coupons of a stock of {INITIAL_STOCK}").into());
        }
    }
    println!("Both distlock runs sold exactly the stock.");
    Ok(())
}
