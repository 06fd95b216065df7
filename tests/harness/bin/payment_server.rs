//! A payment API behind `IdempotencyLayer`. Its arguments are the URL of the records' store, the URL
//! of a Redis for its own data, and the claims' TTL in milliseconds.
//!
//! Each run of the handler appends its request's key to the list `charges`. With the header
//! `x-hold`, it then waits until the key `go` exists.
//!
//! | order | answer |
//! |---|---|
//! | `address` | where it listens |
//! | `basket` | the process id of whoever first ran a function with a `HashMap` payload |

use std::collections::HashMap;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::serve::ListenerExt;
use axum::{Extension, Router};
use distlock::{Attempt, Client, Error, idempotent};
use distlock_tests::{PATIENCE, connect_plainly, millis};
use distlock_tower::{IdempotencyLayer, Scope};
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};
use tokio::net::TcpListener;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [records, data, ttl] = &arguments[..] else { panic!("expected two URLs and a TTL") };
    let client = Client::builder(records.as_str()).timeout(PATIENCE).connect().await;
    let client = client.expect("the client connects");
    let layer = IdempotencyLayer::new(client.clone(), Scope::header("authorization"))
        .ttl(millis(ttl.parse().expect("a number")))
        .repeatable()
        .required();
    let app = Router::new().fallback(charge).layer(layer).with_state(connect_plainly(data).await);

    let listener = TcpListener::bind("127.0.0.1:0").await.expect("a loopback port");
    let address = listener.local_addr().expect("a bound socket has an address");
    let listener = listener.tap_io(|socket| _ = socket.set_nodelay(true));
    tokio::spawn(axum::serve(listener, app).into_future());

    println!("ready");
    let mut orders = BufReader::new(stdin()).lines();
    while let Some(order) = orders.next_line().await.expect("readable input") {
        match order.as_str() {
            "address" => println!("{address}"),
            "basket" => {
                let basket = (0..100).map(|item| (item, HashMap::from([("a", 1), ("b", 2)])));
                println!("{:?}", buy(&client, 1, basket.collect()).await);
            }
            _ => panic!("unknown order: {order}"),
        }
    }
}

async fn charge(
    State(mut data): State<MultiplexedConnection>,
    Extension(attempt): Extension<Attempt>,
    headers: HeaderMap,
) -> impl IntoResponse {
    let key = headers["idempotency-key"].to_str().expect("a key is ASCII");
    let id: u64 = data.rpush("charges", key).await.expect("the charge is written");
    while headers.contains_key("x-hold") && !data.exists("go").await.unwrap_or(false) {
        tokio::time::sleep(millis(5)).await;
    }
    let attempt = attempt.number();
    let body = format!(r#"{{"id":"ch_{id}","object":"charge","key":{key:?},"attempt":{attempt}}}"#);
    ([("content-type", "application/json")], body)
}

#[idempotent(key = "basket_<id>", scope = "buy", payload = basket, client = client)]
async fn buy(
    client: &Client,
    id: u32,
    basket: HashMap<u32, HashMap<&str, u32>>,
) -> Result<u32, Error> {
    Ok(std::process::id())
}
