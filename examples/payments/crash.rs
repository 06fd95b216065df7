//! A server dies just after its commit, and the retry goes to another.

use axum::body::Body;
use axum::http::Request;
use distlock_examples::{Connection, Outcome, Server};
use sqlx::PgPool;
use uuid::Uuid;

use crate::ledger;
use crate::show::show;

pub async fn pay_through_a_crash(url: &str, [doomed, other]: [Server; 2]) -> Outcome {
    let key = Uuid::new_v4().to_string();
    let request =
        || Request::post("/ledger").header("x-account", "1").header("idempotency-key", &key);
    let last = request().header(ledger::CRASH, "yes").body(Body::empty())?;
    match Connection::open(doomed.address).await?.send(last).await {
        Ok(_) => return Err("the server did not die".into()),
        Err(error) => {
            println!("\ncrash: the server dies after its commit, and the customer gets: {error}")
        }
    }
    let retry = request().body(Body::empty())?;
    show("retry on another server", &Connection::open(other.address).await?.send(retry).await?);
    match ledger::rows(&PgPool::connect_lazy(url)?, &key).await? {
        1 => println!("\nOne payment, one row."),
        rows => return Err(format!("one payment made {rows} rows").into()),
    }
    Ok(())
}
