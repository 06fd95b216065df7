//! A payment API whose handler knows nothing of retries. Copy the layer.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Form, Json, Router};
use distlock::Client;
use distlock_tower::{IdempotencyLayer, Scope};
use serde::{Deserialize, Serialize};

/// How many charges this process has made.
type Charges = Arc<AtomicU64>;

#[derive(Deserialize)]
struct Payment {
    amount: u64,
    currency: String,
}

#[derive(Serialize)]
struct Receipt {
    charge: u64,
    amount: u64,
    currency: String,
}

type Paid = (StatusCode, Json<Receipt>);

/// Charges the card every time that it runs.
async fn pay(State(charges): State<Charges>, Json(payment): Json<Payment>) -> Paid {
    let charge = charges.fetch_add(1, Ordering::Relaxed) + 1;
    eprintln!(
        "(the card network makes charge {charge}, of {} {:?})",
        payment.amount, payment.currency
    );
    // The card network takes its time to confirm.
    tokio::time::sleep(Duration::from_millis(500)).await;
    let Payment { amount, currency } = payment;
    (StatusCode::CREATED, Json(Receipt { charge, amount, currency }))
}

async fn pay_by_form(charges: State<Charges>, Form(payment): Form<Payment>) -> Paid {
    pay(charges, Json(payment)).await
}

async fn count(State(charges): State<Charges>) -> String {
    charges.load(Ordering::Relaxed).to_string()
}

/// The routes of one server.
pub fn routes(client: Client) -> Router {
    // Whoever sends this header can read that account's responses. In a real service your gateway
    // sets it, or `Scope::from_fn` takes the account that your authentication layer found.
    let account = Scope::header("x-account");
    let once = IdempotencyLayer::new(client, account).required();

    Router::new()
        .route("/payments", post(pay))
        .route("/payments/form", post(pay_by_form))
        .route_layer(once)
        .route("/charges", get(count))
        .with_state(Charges::default())
}
