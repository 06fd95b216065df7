//! Payments that are rows in PostgreSQL, written exactly once. Copy the layer and the handler.

use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::post;
use axum::{Extension, Router};
use distlock::Client;
use distlock_examples::Outcome;
use distlock_tower::{IdempotencyKey, IdempotencyLayer, Scope};
use sqlx::PgPool;

/// A request with this header is the server's last.
pub const CRASH: &str = "x-crash-after-commit";

// It has no unique constraint, and needs none.
const CREATE: &str = "
    create schema if not exists distlock_example;
    create table if not exists distlock_example.ledger (id bigserial, key text)";
const INSERT: &str = "insert into distlock_example.ledger (key) values ($1) returning id";
const COUNT: &str = "select count(*) from distlock_example.ledger where key = $1";

async fn book(Extension(key): Extension<IdempotencyKey>) -> Result<String, StatusCode> {
    let mut tx = distlock::transaction().await?;
    let row = sqlx::query_scalar(INSERT).bind(key.as_str()).fetch_one(&mut *tx).await;
    let row: i64 = row.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(format!("booked as row {row}"))
}

pub async fn routes(client: Client, url: &str) -> Outcome<Router> {
    sqlx::raw_sql(CREATE).execute(&PgPool::connect_lazy(url)?).await?;
    // The row and the stored response commit together.
    let once = IdempotencyLayer::new(client, Scope::header("x-account")).required().transactional();
    Ok(Router::new()
        .route("/ledger", post(book))
        .route_layer(once)
        .layer(middleware::from_fn(crash)))
}

/// The worst moment: the payment is made, and the customer has heard nothing.
async fn crash(request: Request, next: Next) -> Response {
    let is_last = request.headers().contains_key(CRASH);
    let response = next.run(request).await;
    if is_last {
        std::process::exit(1);
    }
    response
}

pub async fn rows(pool: &PgPool, key: &str) -> Outcome<i64> {
    Ok(sqlx::query_scalar(COUNT).bind(key).fetch_one(pool).await?)
}
