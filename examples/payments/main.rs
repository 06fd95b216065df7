//! Three payments that are retried, duplicated, altered and cut off, and are charged once each.
//!
//! ```text
//! cargo run --example payments
//! cargo run --example payments -- --redis redis://127.0.0.1:6379
//! cargo run --example payments --features postgres -- --postgres postgres://user@127.0.0.1/db
//! cargo run --example payments -- --serve 127.0.0.1:3000
//! ```
//!
//! The code to copy is in `api.rs`. With `--postgres` a server also dies just after a commit, which
//! `ledger.rs` survives.

mod api;
#[cfg(feature = "postgres")]
mod crash;
#[cfg(feature = "postgres")]
mod ledger;
mod show;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::{Request, Response, StatusCode};
use distlock_examples::{Arguments, Connection, Outcome, Server, finish};
use tokio::task::JoinHandle;
use tokio::time::sleep;
use uuid::Uuid;

use crate::show::show;

#[tokio::main]
async fn main() -> ExitCode {
    finish(run(Arguments::read("Payments that are retried, and charged once")).await)
}

async fn run(arguments: Arguments) -> Outcome {
    let client = arguments.install_client().await?;
    let routes = api::routes(client.clone());
    #[cfg(feature = "postgres")]
    let routes = match &arguments.postgres {
        Some(url) => routes.merge(ledger::routes(client, url).await?),
        None => routes,
    };
    if arguments.serve.is_some() {
        return Server::run(&arguments, routes, usage).await;
    }
    let server = Server::start(&arguments, routes.clone()).await?;
    let customer = Customer(Connection::open(server.address).await?);

    let key = Uuid::new_v4();
    show("first call", &customer.pay(key, 100).await?);
    show("retry", &customer.pay(key, 100).await?);
    show("another amount", &customer.pay(key, 999).await?);

    let key = Uuid::new_v4();
    let original = customer.start_paying(key, 200).await?;
    show("concurrent duplicate", &customer.pay(key, 200).await?);
    show("its original", &original.await??);

    let key = Uuid::new_v4();
    customer.start_paying(key, 300).await?.abort();
    println!("\ndisconnect: the customer hangs up after the card is charged");
    show("retry after disconnect", &customer.insist(key, 300).await?);

    match customer.charges().await? {
        3 => println!("\nThree payments, three charges."),
        charges => return Err(format!("three payments made {charges} charges").into()),
    }
    #[cfg(feature = "postgres")]
    if let Some(url) = &arguments.postgres {
        crash::pay_through_a_crash(url, [server, Server::start(&arguments, routes).await?]).await?;
    }
    Ok(())
}

fn usage(address: SocketAddr) -> String {
    let curl = "curl -i -H 'X-Account: 1' -H 'X-Request-Id: req-4711' -H 'Idempotency-Key";
    format!(
        "Send one of these twice, and then with another amount:\n  \
         {curl}: a' --json '{{\"amount\":100,\"currency\":\"EUR\"}}' http://{address}/payments\n  \
         {curl}: b' -d 'amount=100&currency=EUR' http://{address}/payments/form"
    )
}

#[derive(Clone)]
struct Customer(Connection);

impl Customer {
    async fn pay(&self, key: Uuid, amount: u64) -> Outcome<Response<Bytes>> {
        let request = Request::post("/payments")
            .header("x-account", "1")
            .header("idempotency-key", key.to_string())
            .header("content-type", "application/json")
            .body(format!(r#"{{"amount":{amount},"currency":"EUR"}}"#).into())?;
        self.0.clone().send(request).await
    }

    /// Returns when the card has been charged, which is before the answer comes.
    async fn start_paying(
        &self,
        key: Uuid,
        amount: u64,
    ) -> Outcome<JoinHandle<Outcome<Response<Bytes>>>> {
        let (customer, before) = (self.clone(), self.charges().await?);
        let payment = tokio::spawn(async move { customer.pay(key, amount).await });
        while self.charges().await? == before && !payment.is_finished() {
            sleep(Duration::from_millis(5)).await;
        }
        Ok(payment)
    }

    /// Retries for as long as the first request is still running.
    async fn insist(&self, key: Uuid, amount: u64) -> Outcome<Response<Bytes>> {
        loop {
            let response = self.pay(key, amount).await?;
            if response.status() != StatusCode::CONFLICT {
                return Ok(response);
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn charges(&self) -> Outcome<u64> {
        let response = self.0.clone().send(Request::get("/charges").body(Body::empty())?).await?;
        Ok(str::from_utf8(response.body())?.parse()?)
    }
}
