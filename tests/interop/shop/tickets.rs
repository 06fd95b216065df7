//! A ticketing service, written from the manual: `tests/interop/installs` builds it outside the checkout.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use distlock::{Client, Error, ErrorKind, Queue, distributed_lock};
use distlock_tower::{IdempotencyLayer, Scope};
use serde::Deserialize;

const HOLD_TIME: Duration = Duration::from_secs(600);

/// Stands for tables with no constraints: each use is a read, a pause and a write.
#[derive(Default)]
pub struct Tables {
    orders_by_seat: HashMap<String, i64>,
    emails: Vec<String>,
}

#[derive(Clone)]
pub struct Service {
    client: Client,
    tables: Arc<Mutex<Tables>>,
    unpaid: Queue<i64>,
}

impl Service {
    pub fn new(client: Client, tables: Arc<Mutex<Tables>>) -> Self {
        Self { unpaid: client.queue("unpaid"), client, tables }
    }

    pub fn routes(&self) -> Router {
        let once = IdempotencyLayer::new(self.client.clone(), Scope::header("x-account"))
            .transactional()
            .on_reject(|rejection| Refusal::from(rejection.error()).into_response());
        Router::new()
            .route("/accounts", post(sign_up))
            .route("/orders/{order}", post(hold).delete(give_up))
            .route("/orders/{order}/payment", post(pay).route_layer(once))
            .with_state(self.clone())
    }

    pub async fn free_unpaid_seats(&self, stop: impl Future) -> Result<(), Error> {
        let service = self.clone();
        let free = move |order: distlock::Received<i64>| {
            service.free_seats(*order.message());
            async { Ok::<_, Error>(()) }
        };
        self.unpaid.consume(8, stop, free).await
    }

    pub async fn every<F>(&self, period_ms: u64, job: impl Fn(u64) -> F)
    where
        F: Future<Output = Result<(), Error>>,
    {
        let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        for tick in now().as_millis() as u64 / period_ms + 1.. {
            tokio::time::sleep(Duration::from_millis(tick * period_ms).saturating_sub(now())).await;
            let once = self.client.idempotent("report", tick.to_string());
            let once = once.repeatable().wait_forever();
            while let Err(error) = once.run(job(tick)).await {
                eprintln!("tick {tick} failed here: {error}");
                if !matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Lost) {
                    break;
                }
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }

    pub async fn stand_for_leader<F: Future>(
        &self,
        lead: impl Fn() -> F,
    ) -> Result<F::Output, Error> {
        loop {
            match self.client.lock("leader").wait_forever().run(lead()).await {
                Err(error) if error.kind() == ErrorKind::Lost => continue,
                ended => return ended,
            }
        }
    }

    fn free_seats(&self, order: i64) {
        self.tables.lock().unwrap().orders_by_seat.retain(|_, holder| *holder != order);
    }
}

#[derive(Deserialize)]
struct Account {
    email: String,
}

#[distributed_lock(key = format!("email_{}", account.email.to_lowercase()))]
async fn sign_up(
    State(service): State<Service>,
    Json(account): Json<Account>,
) -> Result<StatusCode, Refusal> {
    let email = account.email.to_lowercase();
    if service.tables.lock().unwrap().emails.contains(&email) {
        return Err(Refusal::taken());
    }
    tokio::time::sleep(Duration::from_millis(5)).await;
    service.tables.lock().unwrap().emails.push(email);
    Ok(StatusCode::CREATED)
}

#[distributed_lock(keys = seats.iter().map(|seat| format!("seat_{seat}")))]
async fn hold(
    State(service): State<Service>,
    Path(order): Path<i64>,
    Json(seats): Json<Vec<String>>,
) -> Result<StatusCode, Refusal> {
    if seats.iter().any(|seat| service.tables.lock().unwrap().orders_by_seat.contains_key(seat)) {
        return Err(Refusal::taken());
    }
    service.unpaid.schedule(format!("order_{order}"), &order, HOLD_TIME).await?;
    let held = seats.into_iter().map(|seat| (seat, order));
    service.tables.lock().unwrap().orders_by_seat.extend(held);
    Ok(StatusCode::CREATED)
}

async fn give_up(State(service): State<Service>, Path(order): Path<i64>) -> Result<(), Refusal> {
    service.unpaid.unschedule(format!("order_{order}")).await?;
    service.free_seats(order);
    Ok(())
}

async fn pay(
    State(service): State<Service>,
    Path(order): Path<i64>,
    Json(cents): Json<i64>,
) -> Result<StatusCode, Refusal> {
    let mut tx = distlock::transaction().await?;
    if !service.unpaid.within(&mut tx).unschedule(format!("order_{order}")).await? {
        return Err(Refusal::new(StatusCode::GONE, "expired", "the seats are no longer held"));
    }
    let payment = sqlx::query("insert into payments values ($1, $2)").bind(order).bind(cents);
    payment.execute(&mut *tx).await?;
    Ok(StatusCode::CREATED)
}

/// The service's own error JSON.
struct Refusal {
    status: StatusCode,
    retry_after: Option<Duration>,
    body: serde_json::Value,
}

impl Refusal {
    fn new(status: StatusCode, code: &str, message: &str) -> Self {
        let body = serde_json::json!({ "code": code, "message": message });
        Self { status, retry_after: None, body }
    }

    fn taken() -> Self {
        Self::new(StatusCode::CONFLICT, "taken", "somebody else was first")
    }
}

impl From<&Error> for Refusal {
    fn from(error: &Error) -> Self {
        let status = StatusCode::from_u16(error.http_status());
        let status = status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        Self { retry_after: error.retry_after(), ..Self::new(status, error.code(), error.detail()) }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::from(&error)
    }
}

impl From<sqlx::Error> for Refusal {
    fn from(_: sqlx::Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "database", "the database failed")
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let retry = self.retry_after.map(|delay| [("retry-after", delay.as_secs())]);
        (self.status, retry, Json(self.body)).into_response()
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use axum::body::{Body, to_bytes};
    use axum::http::Request;
    use distlock::TestStore;
    use serde_json::{Value, json};
    use tokio::sync::mpsc::unbounded_channel;
    use tokio::time::sleep;
    use tower::ServiceExt;

    use super::*;

    type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

    async fn two_replicas() -> (TestStore, Service, Service) {
        let (store, tables) = (TestStore::new(), Arc::<Mutex<Tables>>::default());
        let first = Service::new(store.client().await, tables.clone());
        let second = Service::new(store.client().await, tables);
        (store, first, second)
    }

    async fn call(service: &Service, method: &str, path: &str, body: Value) -> Outcome<Response> {
        let head = Request::builder().method(method).uri(path);
        let request = head.header("content-type", "application/json").body(body.to_string())?;
        Ok(service.client.as_default(service.routes().oneshot(request.map(Body::from))).await?)
    }

    async fn posted(service: &Service, path: &str, body: Value) -> u16 {
        call(service, "POST", path, body).await.unwrap().status().as_u16()
    }

    #[tokio::test(start_paused = true)]
    async fn one_of_two_orders_gets_a_seat_that_both_want() {
        let (_store, first, second) = two_replicas().await;
        let statuses = tokio::join!(
            posted(&first, "/orders/1", json!(["a1", "a2", "a1"])),
            posted(&second, "/orders/2", json!(["a3", "a2"])),
        );
        assert!(matches!(statuses, (201, 409) | (409, 201)), "{statuses:?}");
        assert_eq!(posted(&first, "/orders/3", json!([])).await, 400);
    }

    #[tokio::test(start_paused = true)]
    async fn an_address_signs_up_once_in_any_case() {
        let (_store, first, second) = two_replicas().await;
        let statuses = tokio::join!(
            posted(&first, "/accounts", json!({ "email": "Box.Office@example.com" })),
            posted(&second, "/accounts", json!({ "email": "box.office@EXAMPLE.com" })),
        );
        assert!(matches!(statuses, (201, 409) | (409, 201)), "{statuses:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn seats_are_free_ten_minutes_after_their_last_hold() -> Outcome {
        let (_store, first, second) = two_replicas().await;
        let consumer = second.clone();
        tokio::spawn(async move { consumer.free_unpaid_seats(pending::<()>()).await });

        assert_eq!(posted(&first, "/orders/1", json!(["a1"])).await, 201);
        sleep(HOLD_TIME / 2).await;
        assert_eq!(posted(&second, "/orders/1", json!(["a2"])).await, 201);
        sleep(HOLD_TIME - Duration::from_secs(1)).await;
        assert_eq!(posted(&first, "/orders/2", json!(["a1"])).await, 409);
        sleep(Duration::from_secs(2)).await;
        assert_eq!(posted(&first, "/orders/2", json!(["a1"])).await, 201);

        call(&second, "DELETE", "/orders/2", Value::Null).await?;
        assert_eq!(first.unpaid.counts().await?, Default::default());
        Ok(())
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_is_told_in_the_services_own_json() -> Outcome {
        let (store, service, _) = two_replicas().await;
        store.set_available(false);
        let response = call(&service, "POST", "/orders/1", json!(["a1"])).await?;
        assert_eq!(response.status(), 503);
        assert!(response.headers().contains_key("retry-after"));
        let body: Value = serde_json::from_slice(&to_bytes(response.into_body(), 1000).await?)?;
        assert_eq!(body["code"], "unavailable");
        Ok(())
    }

    #[tokio::test(start_paused = true)]
    async fn each_minutes_job_runs_once() {
        let (_store, first, second) = two_replicas().await;
        let (ran, mut runs) = unbounded_channel();
        for service in [first, second] {
            let ran = ran.clone();
            tokio::spawn(async move {
                let job = async |tick| ran.send(tick).or(Ok(()));
                service.every(60_000, job).await
            });
        }
        let start = runs.recv().await.unwrap();
        for tick in start + 1..start + 30 {
            assert_eq!(runs.recv().await, Some(tick));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_other_replica_leads_when_the_leader_stops() {
        let (_store, first, second) = two_replicas().await;
        let (elected, mut elections) = unbounded_channel();
        let candidates = [(0, first), (1, second)].map(|(number, service)| {
            let elected = elected.clone();
            tokio::spawn(async move {
                let lead = async || {
                    elected.send(number).unwrap();
                    pending::<()>().await
                };
                service.stand_for_leader(lead).await
            })
        });
        let leader = elections.recv().await.unwrap();
        sleep(Duration::from_secs(600)).await;
        assert!(elections.is_empty());
        candidates[leader].abort();
        assert_eq!(elections.recv().await, Some(1 - leader));
    }
}
