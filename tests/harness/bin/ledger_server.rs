//! A server whose payments are a row and a message each. Arguments: the database's URL, and an
//! address to listen on. It ends with its input.

use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Extension, Router};
use distlock::{Client, Queue};
use distlock_tower::{IdempotencyKey, IdempotencyLayer, Scope};

async fn book(
    State(unpaid): State<Queue<String>>,
    Extension(key): Extension<IdempotencyKey>,
) -> Result<String, StatusCode> {
    let mut tx = distlock::transaction().await?;
    let insert = sqlx::query_scalar("insert into ledger (key) values ($1) returning id");
    let row = insert.bind(key.as_str()).fetch_one(&mut *tx).await;
    let row: i64 = row.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    unpaid.within(&mut tx).send_after(&key.as_str().to_owned(), Duration::from_secs(900)).await?;
    Ok(format!("row {row}."))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, url, address] = <[String; 3]>::try_from(Vec::from_iter(std::env::args()))
        .map_err(|_| "give the database's URL and an address")?;
    let client =
        Client::builder(url).default_ttl(Duration::from_millis(700)).connect_lazy().await?;
    let once = IdempotencyLayer::new(client.clone(), Scope::global()).transactional();
    let routes = Router::new().route("/ledger", post(book)).route_layer(once);
    let listener = tokio::net::TcpListener::bind(address).await?;
    tokio::spawn(axum::serve(listener, routes.with_state(client.queue("unpaid"))).into_future());
    println!("ready");
    tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await?;
    Ok(())
}
