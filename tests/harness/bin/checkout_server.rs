//! A server whose checkouts are workflows. Arguments: the store's URL, that of the shop's database, and
//! an address to listen on. It ends with its input.
//!
//! The providers are rows in that database's table `effects`, written outside any transaction.

use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use axum::{BoxError, Router};
use distlock::{Client, Error, ErrorKind, Workflow, step};
use sqlx::PgPool;

type Outcome<T = ()> = Result<T, BoxError>;

const TAKE: &str = "update stock set remaining = remaining - 1 where remaining > 0";
const PUT_BACK: &str = "update stock set remaining = remaining + 1";

#[derive(Clone)]
struct Shop {
    pool: PgPool,
    /// The store is this database, so the stock and the orders are in transactional steps.
    is_transactional: bool,
}

async fn check_out(shop: &Shop, order: i64) -> Outcome<&'static str> {
    if !shop.change_stock("reserve", TAKE).await? {
        return Ok("sold out");
    }
    let is_paid = order % 17 != 0;
    shop.call(if is_paid { "charge" } else { "decline" }, order).await?;
    let ship = step("ship").repeatable();
    if !is_paid || !finishing(|| ship.run(shop.ship(order, ship.key()))).await? {
        if is_paid {
            shop.call("refund", order).await?;
        }
        shop.change_stock("put back", PUT_BACK).await?;
        return Ok("not sold");
    }
    shop.write_order(order).await?;
    _ = step("mail").run(shop.provide("mail", order, None)).await;
    Ok("sold")
}

fn is_last() -> bool {
    distlock::attempt().is_some_and(|attempt| attempt.is_last())
}

fn is_lost(failure: &BoxError) -> bool {
    failure.downcast_ref::<Error>().is_some_and(|error| error.kind() == ErrorKind::Lost)
}

/// No attempt follows the last, so that tries a step again by itself.
async fn finishing<T, F: Future<Output = Outcome<T>>>(step: impl Fn() -> F) -> Outcome<T> {
    for _ in 0..20 {
        match step().await {
            Err(failure) if is_last() && !is_lost(&failure) => {}
            ended => return ended,
        }
    }
    step().await
}

impl Shop {
    /// Acts once for a key, or each time with none.
    async fn note(&self, kind: &str, order: i64, key: Option<String>) -> Outcome {
        let insert = sqlx::query("insert into effects values ($1, $2, $3) on conflict do nothing");
        insert.bind(kind).bind(order).bind(key).execute(&self.pool).await?;
        Ok(())
    }

    async fn provide(&self, kind: &str, order: i64, key: Option<String>) -> Outcome {
        self.note(kind, order, key).await?;
        if fastrand::u8(..10) == 0 { Err("the provider timed out".into()) } else { Ok(()) }
    }

    async fn call(&self, kind: &str, order: i64) -> Outcome {
        let call = step(kind).repeatable();
        finishing(|| call.run(self.provide(kind, order, Some(call.key())))).await
    }

    /// Gives `false` when the shop gives up.
    async fn ship(&self, order: i64, key: String) -> Outcome<bool> {
        match order % 20 {
            0 if is_last() => {
                // So that faults often strike a last attempt.
                tokio::time::sleep(Duration::from_millis(150)).await;
                Ok(false)
            }
            0 => Err("the carrier refuses".into()),
            _ => self.provide("ship", order, Some(key)).await.map(|()| true),
        }
    }

    async fn change_stock(&self, name: &str, update: &'static str) -> Outcome<bool> {
        if !self.is_transactional {
            return Ok(true);
        }
        let change = async || {
            let changed = sqlx::query(update).execute(&mut *distlock::transaction().await?).await?;
            Ok(changed.rows_affected() == 1)
        };
        finishing(|| step(name).transactional().run(change())).await
    }

    async fn write_order(&self, order: i64) -> Outcome {
        if !self.is_transactional {
            return self.call("order", order).await;
        }
        let write = async || {
            let insert = sqlx::query("insert into effects values ('order', $1)").bind(order);
            insert.execute(&mut *distlock::transaction().await?).await?;
            Ok(())
        };
        finishing(|| step("order").transactional().run(write())).await
    }

    /// A checkout, with notes for the test of how far it has come.
    async fn watched(self, order: i64) -> Outcome<String> {
        self.note("began", order, None).await?;
        let ending = check_out(&self, order).await;
        match &ending {
            Ok(_) => self.note("ended", order, None).await?,
            Err(failure) if is_last() && !is_lost(failure) => {
                self.note(&format!("failed by itself: {failure}"), order, None).await?;
            }
            Err(_) => {}
        }
        ending.map(String::from)
    }
}

async fn buy(
    State(checkouts): State<Workflow<i64, String, BoxError>>,
    Path(order): Path<i64>,
) -> Result<String, StatusCode> {
    let ending = checkouts.run(order.to_string(), &order).await;
    ending.map(|ending| ending + ".").map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let [_, store, database, address] =
        <[String; 4]>::try_from(Vec::from_iter(std::env::args()))
            .map_err(|_| "give the store's URL, the database's and an address")?;
    let client = Client::builder(&store).default_ttl(Duration::from_millis(700)).connect().await?;
    let shop =
        Shop { pool: PgPool::connect(&database).await?, is_transactional: store == database };
    let checkouts = client
        .workflow("checkout", move |order| shop.clone().watched(order))
        .max_attempts(6)
        .backoff(Duration::from_millis(100), Duration::from_millis(400));
    let routes = Router::new().route("/{order}", post(buy)).with_state(checkouts.clone());
    tokio::spawn(axum::serve(tokio::net::TcpListener::bind(address).await?, routes).into_future());
    println!("ready");
    let (mut input, mut nowhere) = (tokio::io::stdin(), tokio::io::sink());
    Ok(checkouts.recover(16, tokio::io::copy(&mut input, &mut nowhere)).await?)
}
