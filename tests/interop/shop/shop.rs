//! A user's project, written from the README: `tests/interop/installs` builds it outside the checkout.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{Request, StatusCode};
use axum::routing::post;
use distlock::{Client, Error, distributed_lock};
use distlock_tower::{IdempotencyLayer, LockLayer, Scope};
use tokio::task::{JoinSet, yield_now};
use tower::ServiceExt;

type Counter = Arc<AtomicU64>;

/// Loses an update if two run at once.
async fn add(counter: &AtomicU64, amount: i64) -> u64 {
    let sum = counter.load(Relaxed).saturating_add_signed(amount);
    yield_now().await;
    counter.store(sum, Relaxed);
    sum
}

async fn count(State(counter): State<Counter>) -> String {
    add(&counter, 1).await.to_string()
}

#[distributed_lock(key = "coupon_<id>", ttl = "10s")]
async fn claim(Path(id): Path<u64>, counter: State<Counter>) -> Result<String, StatusCode> {
    Ok(count(counter).await)
}

#[distributed_lock(key = ["account_<from>", "account_<to>"])]
async fn transfer(accounts: &[AtomicU64], from: usize, to: usize) -> Result<(), Error> {
    add(&accounts[from], -1).await;
    add(&accounts[to], 1).await;
    Ok(())
}

async fn shop() -> Result<(Client, Router, Counter), Error> {
    let (client, counter) = (Client::connect("memory://").await?, Counter::default());
    let coupon = LockLayer::path::<u64>(client.clone(), "coupon_<id>")?;
    let once = IdempotencyLayer::new(client.clone(), Scope::header("x-account"));
    let app = Router::new()
        .route("/annotated/{id}", post(claim))
        .route("/layered/{id}", post(count).route_layer(coupon))
        .route("/payments", post(count).route_layer(once));
    Ok((client, app.with_state(counter.clone()), counter))
}

fn request(path: &str) -> Request<Body> {
    let head = Request::post(path).header("x-account", "7").header("idempotency-key", "order-1");
    head.body(Body::empty()).unwrap()
}

#[tokio::test]
async fn the_attribute_and_the_layer_take_one_lock() {
    let (client, app, claimed) = shop().await.unwrap();
    let paths = ["/annotated/100", "/layered/0100"].repeat(50).into_iter();
    let claims = paths.map(|path| client.as_default(app.clone().oneshot(request(path))));
    JoinSet::from_iter(claims).join_all().await;
    assert_eq!(claimed.load(Relaxed), 100);
}

#[tokio::test]
async fn a_retried_payment_is_charged_once() {
    let (_, app, charges) = shop().await.unwrap();
    for _ in 0..2 {
        assert_eq!(app.clone().oneshot(request("/payments")).await.unwrap().status(), 200);
    }
    assert_eq!(charges.load(Relaxed), 1);
}

#[tokio::test]
async fn opposite_transfers_keep_the_balances() {
    let (client, accounts) = (Client::connect("memory://").await.unwrap(), [5.into(), 5.into()]);
    let both = async { tokio::try_join!(transfer(&accounts, 0, 1), transfer(&accounts, 1, 0)) };
    client.as_default(both).await.unwrap();
    assert_eq!(accounts.map(AtomicU64::into_inner), [5, 5]);
}

#[tokio::test]
async fn a_delayed_job_comes_after_one_that_is_due() {
    let jobs = Client::connect("memory://").await.unwrap().queue::<u64>("jobs");
    jobs.send_after(&2, Duration::from_secs(1)).await.unwrap();
    jobs.send(&1).await.unwrap();
    for expected in [1, 2] {
        let delivery = jobs.recv().await.unwrap();
        assert_eq!(*delivery.message(), expected);
        delivery.ack().await.unwrap();
    }
}
