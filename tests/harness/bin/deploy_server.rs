//! A payment API that is shut down as in a rolling deploy. Its arguments are the URL of one Redis
//! server, and any of `repeatable` and `contended`.
//!
//! The handler appends its key and its attempt to the list `charges`, waits, and takes a lock: one
//! for all payments if `contended`, and else one of its own.
//!
//! It answers any order with its address. When its input closes, it shuts down and exits.

use axum::extract::State;
use axum::{BoxError, Extension, Router};
use distlock::{Attempt, Client, Error, distributed_lock};
use distlock_tests::{PATIENCE, connect_plainly, millis};
use distlock_tower::{IdempotencyKey, IdempotencyLayer, Scope};
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};
use tokio::net::TcpListener;
use tokio::time::sleep;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let url = std::env::args().nth(1).ok_or("give a URL")?;
    let has = |option| std::env::args().any(|argument| argument == option);
    let client = Client::builder(&url).timeout(PATIENCE).connect().await?;
    client.install()?;
    let layer = IdempotencyLayer::new(client.clone(), Scope::global());
    let layer = if has("repeatable") { layer.repeatable() } else { layer };
    let state = (connect_plainly(&url).await, has("contended"));
    let app = Router::new().fallback(pay).layer(layer).with_state(state);

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    println!("ready");
    let input_closes = async move {
        let mut orders = BufReader::new(stdin()).lines();
        while let Ok(Some(_)) = orders.next_line().await {
            println!("{address}");
        }
    };
    axum::serve(listener, app).with_graceful_shutdown(input_closes).await?;
    client.shutdown().await;
    Ok(())
}

async fn pay(
    State((mut data, is_contended)): State<(MultiplexedConnection, bool)>,
    Extension(key): Extension<IdempotencyKey>,
    Extension(attempt): Extension<Attempt>,
) -> Result<(), Error> {
    let charge = format!("{} {}", key.as_str(), attempt.number());
    let () = data.rpush("charges", charge).await.expect("the charge is written");
    sleep(millis(200)).await;
    add_points(if is_contended { "shared" } else { key.as_str() }).await
}

#[distributed_lock(key = "points_<account>", wait = "30ms")]
async fn add_points(account: &str) -> Result<(), Error> {
    sleep(millis(15)).await;
    Ok(())
}
