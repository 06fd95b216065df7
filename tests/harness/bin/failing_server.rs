//! A payment API with no option set, whose work charges a card and then ends as it is told. Its
//! arguments are the URL of the store, a prefix, and the URL of a Redis that stands for the cards.
//!
//! A payment is `POST /{guard}/{ending}`, with an `Idempotency-Key`. Each charge appends that key to
//! the list `charges`.
//!
//! | guard | what makes the work idempotent |
//! |---|---|
//! | `layer` | `IdempotencyLayer` |
//! | `attribute` | `#[idempotent]` |
//! | `borrowing` | `#[idempotent]` on a method, which is cancelled if its caller hangs up |
//! | `hand` | `Idempotent::run`, which is cancelled too |
//!
//! | ending | after the charge, the work |
//! |---|---|
//! | `paid` | succeeds |
//! | `slow` | succeeds once the Redis key `go` exists |
//! | a status | returns it as an `Err` |
//! | `panic` | panics |
//! | `points` | takes the lock `points`, and passes on its refusal |
//! | `points-or-400` | takes that lock, and answers its refusal with a 400 |
//!
//! It prints its address after `ready`, and `dropped` for each request that it drops unanswered. It
//! ends with its input.

use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{Response, Result};
use axum::routing::post;
use axum::{BoxError, Router};
use distlock::{Client, Error, distributed_lock, idempotent};
use distlock_tests::{connect_plainly, millis, secs};
use distlock_tower::{IdempotencyLayer, Scope};
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use tokio::net::TcpListener;

#[derive(Clone)]
struct Shop {
    client: Client,
    cards: MultiplexedConnection,
}

impl Shop {
    async fn charge(&self, key: &str, ending: &str) -> Result<String> {
        let mut cards = self.cards.clone();
        let number: u64 = cards.rpush("charges", key).await.expect("the charge is written");
        match ending {
            "paid" => {}
            "slow" => {
                while !cards.exists("go").await.unwrap_or(false) {
                    tokio::time::sleep(millis(5)).await;
                }
            }
            // Unlike `panic!`, this prints nothing into the tests' output.
            "panic" => std::panic::resume_unwind(Box::new("a staged panic")),
            "points" => add_points().await?,
            "points-or-400" => add_points().await.map_err(|_| StatusCode::BAD_REQUEST)?,
            status => {
                let status: StatusCode = status.parse().expect("a known ending");
                return Err((status, format!("failed after charge {number}")).into());
            }
        }
        Ok(format!("charge {number}"))
    }

    #[idempotent(key = "<key>", scope = "payments")]
    async fn pay_borrowing(&self, key: &str, ending: &str) -> Result<String> {
        self.charge(key, ending).await
    }
}

#[idempotent(key = "<key>", scope = "payments")]
async fn pay(shop: Shop, key: String, ending: String) -> Result<String> {
    shop.charge(&key, &ending).await
}

#[distributed_lock(key = "points", wait = "10ms")]
async fn add_points() -> Result<(), Error> {
    Ok(())
}

async fn by_layer(shop: State<Shop>, ending: Path<String>, headers: HeaderMap) -> Result<String> {
    shop.charge(key(&headers), &ending).await
}

async fn by_attribute(
    State(shop): State<Shop>,
    Path(ending): Path<String>,
    headers: HeaderMap,
) -> Result<String> {
    pay(shop, key(&headers).to_owned(), ending).await
}

async fn by_method(shop: State<Shop>, ending: Path<String>, headers: HeaderMap) -> Result<String> {
    shop.pay_borrowing(key(&headers), &ending).await
}

async fn by_hand(shop: State<Shop>, ending: Path<String>, headers: HeaderMap) -> Result<String> {
    let once = shop.client.idempotent("payments", key(&headers));
    once.run(shop.charge(key(&headers), &ending)).await
}

fn key(headers: &HeaderMap) -> &str {
    headers["idempotency-key"].to_str().expect("a key is ASCII")
}

/// Lets a test wait until a hang-up has reached the server.
async fn report_drops(request: Request, next: Next) -> Response {
    struct Unanswered;
    impl Drop for Unanswered {
        fn drop(&mut self) {
            println!("dropped");
        }
    }
    let unanswered = Unanswered;
    let response = next.run(request).await;
    std::mem::forget(unanswered);
    response
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let [_, store, prefix, cards] = <[String; 4]>::try_from(Vec::from_iter(std::env::args()))
        .map_err(|_| "give the store's URL, a prefix and the cards' URL")?;
    // Short, so that a test need not wait long for a dead process's claim to end.
    let client = Client::builder(store).prefix(prefix).default_ttl(secs(4)).connect().await?;
    client.install()?;
    let once = IdempotencyLayer::new(client.clone(), Scope::global());
    let routes = Router::new()
        .route("/layer/{ending}", post(by_layer).route_layer(once))
        .route("/attribute/{ending}", post(by_attribute))
        .route("/borrowing/{ending}", post(by_method))
        .route("/hand/{ending}", post(by_hand))
        .layer(middleware::from_fn(report_drops))
        .with_state(Shop { client, cards: connect_plainly(&cards).await });

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("ready\n{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, routes).into_future());
    tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await?;
    Ok(())
}
