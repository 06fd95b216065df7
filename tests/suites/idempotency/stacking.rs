//! Idempotency outside a lock, as attributes and as layers.

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use distlock::{Client, Error, ErrorKind, distributed_lock, idempotent};
use distlock_tests::{Fixture, assert_fails, contract, millis, start};
use distlock_tower::LockLayer;

use crate::support::{Work, attempt_number, global, memory, post, serve};

type Run = Result<u32, Error>;

/// The same tests for both orders in which the attributes can be written.
macro_rules! stacked {
    ($order:ident, $stack:ident) => {
        mod $order {
            use super::*;

            $stack! {
                (key = "<id>", scope = "plain"),
                (key = "account", wait = "0s"),
                async fn plain(id: u8, work: Work) -> Run {
                    assert!(distlock::current().is_some() && distlock::attempt().is_some());
                    work.run().await
                }
            }
            $stack! {
                (key = "<id>", scope = "rendered", strict, on_error = |error| Err(error.kind())),
                (key = "account", wait = "0s", on_error = |_| Ok(0)),
                async fn rendered(id: u8, work: Work) -> Result<u32, ErrorKind> {
                    work.run().await.map_err(|error| error.kind())
                }
            }
            $stack! {
                (key = "<id>", scope = "interrupted"),
                (key = "account", ttl = "100ms", renew = false, on_error = |_| Ok(0)),
                async fn interrupted(id: u8, work: Work) -> Run {
                    work.run().await
                }
            }
            $stack! {
                (key = "<id>", scope = "unattended", wait_forever),
                (key = "account"),
                async fn unattended(id: u8, work: Work) -> Run {
                    work.run().await
                }
            }

            #[tokio::test]
            async fn a_replay_takes_no_lock() {
                let (client, work) = (memory().await, Work::instant());
                assert_eq!(client.as_default(plain(1, work.clone())).await.unwrap(), 1);
                let _guard = client.lock("account").acquire().await.unwrap();
                assert_eq!(client.as_default(plain(1, work)).await.unwrap(), 1);
            }

            #[tokio::test]
            async fn the_locks_rejection_frees_the_key_however_it_is_rendered() {
                let (client, work) = (memory().await, Work::instant());
                let guard = client.lock("account").acquire().await.unwrap();
                assert_fails(client.as_default(plain(1, work.clone())).await, ErrorKind::Busy);
                assert_eq!(client.as_default(rendered(1, work.clone())).await, Ok(0));
                guard.release().await.unwrap();
                assert_eq!(client.as_default(plain(1, work.clone())).await.unwrap(), 1);
                assert_eq!(client.as_default(rendered(1, work)).await, Ok(2));
            }

            #[tokio::test]
            async fn the_locks_loss_is_a_crash_however_it_is_rendered() {
                let client = memory().await;
                assert_eq!(client.as_default(interrupted(1, Work::held())).await.unwrap(), 0);
                let retry = client.idempotent("interrupted", "1").repeatable();
                assert_eq!(retry.run(attempt_number()).await.unwrap(), 2);
            }

            #[tokio::test]
            async fn the_result_is_stored_with_no_caller() {
                let (client, work) = (memory().await, Work::held());
                tokio::select! {
                    ended = client.as_default(unattended(1, work.clone())) => panic!("{ended:?}"),
                    () = work.until_started() => {}
                }
                work.let_end();
                assert_eq!(client.as_default(unattended(1, work)).await.unwrap(), 1);
            }
        }
    };
}

macro_rules! idempotent_above {
    ($once:tt, $lock:tt, $($function:tt)+) => {
        #[idempotent $once] #[distributed_lock $lock] $($function)+
    };
}
macro_rules! lock_above {
    ($once:tt, $lock:tt, $($function:tt)+) => {
        #[distributed_lock $lock] #[idempotent $once] $($function)+
    };
}
stacked!(idempotent_first, idempotent_above);
stacked!(lock_first, lock_above);

contract!(
    the_lock_layers_rejection_frees_the_key_however_it_is_rendered,
    a_locked_handlers_rejection_frees_the_key_however_it_is_rendered,
    work_that_goes_on_after_a_rejection_keeps_its_key,
    a_nested_call_that_runs_elsewhere_is_not_replayed_as_a_conflict,
    the_lock_layers_loss_is_a_crash,
    a_lock_that_is_held_for_the_body_lets_a_401_free_the_key,
    a_timeout_between_the_layers_keeps_the_claim_while_the_handler_runs,
);

fn account(client: &Client) -> LockLayer {
    LockLayer::from_fn(client.clone(), |_| Some("account".to_owned()))
}

fn locked(work: &Work, lock: LockLayer) -> Router {
    let work = work.clone();
    let handler = move || async move { work.run().await.map(|run| run.to_string()) };
    Router::new().fallback(handler).layer(lock)
}

async fn assert_rejection_frees_the_key(client: &Client, app: Router) {
    let app = app.layer(global(client.clone()));
    let guard = client.lock("account").acquire().await.unwrap();
    post(&app, "key").await.assert_fresh("queued");
    guard.release().await.unwrap();
    post(&app, "key").await.assert_fresh("1");
    post(&app, "key").await.assert_replay("1");
}

async fn the_lock_layers_rejection_frees_the_key_however_it_is_rendered(store: &Fixture) {
    let client = store.client().await;
    let lock = account(&client).wait(millis(0)).on_reject(|_| "queued".into_response());
    assert_rejection_frees_the_key(&client, locked(&Work::instant(), lock)).await;
}

async fn a_locked_handlers_rejection_frees_the_key_however_it_is_rendered(store: &Fixture) {
    #[distributed_lock(key = "account", wait = "0s", client = client, on_error = |_| "queued")]
    async fn handler(State(client): State<Client>) -> &'static str {
        "1"
    }
    let client = store.client().await;
    let app = Router::new().fallback(handler).with_state(client.clone());
    assert_rejection_frees_the_key(&client, app).await;
}

async fn work_that_goes_on_after_a_rejection_keeps_its_key(store: &Fixture) {
    #[distributed_lock(key = "account", wait = "0s", client = state.0)]
    async fn handler(state: State<Client>) -> Result<(), Error> {
        Ok(())
    }
    let (client, work) = (store.client().await, Work::instant());
    let _guard = client.lock("account").acquire().await.unwrap();
    let app = serve(global(client.clone()), move || async move {
        assert_fails(handler(State(client)).await, ErrorKind::Busy);
        tokio::task::yield_now().await;
        work.run().await.map(|run| run.to_string())
    });
    post(&app, "key").await.assert_fresh("1");
    post(&app, "key").await.assert_replay("1");
}

async fn a_nested_call_that_runs_elsewhere_is_not_replayed_as_a_conflict(store: &Fixture) {
    let (client, work) = (store.client().await, Work::held());
    let (once, elsewhere) = (client.idempotent("charges", "order"), work.clone());
    let charge = async move || once.run(elsewhere.run()).await.map(|run| run.to_string());
    let first = start(charge.clone()());
    work.until_started().await;
    let app = serve(global(client).repeatable(), charge);
    post(&app, "key").await.assert_problem(409, "in_progress");
    work.let_end();
    first.await.unwrap().unwrap();
    post(&app, "key").await.assert_fresh("1");
}

async fn the_lock_layers_loss_is_a_crash(store: &Fixture) {
    let client = store.client().await;
    let lock =
        account(&client).ttl(millis(500)).renew(false).on_reject(|_| "queued".into_response());
    let layer = global(client);
    let app = locked(&Work::held(), lock).layer(layer);
    post(&app, "key").await.assert_fresh("queued");
    post(&app, "key").await.assert_problem(500, "indeterminate");
}

async fn a_lock_that_is_held_for_the_body_lets_a_401_free_the_key(store: &Fixture) {
    let client = store.client().await;
    for (key, body) in [("text", "log in"), ("empty", "")] {
        let app = Router::new().fallback(move || async move { (StatusCode::UNAUTHORIZED, body) });
        let app = app.layer(account(&client).hold_until_body_ends());
        let app = app.layer(global(client.clone()));
        for _ in 0..20 {
            post(&app, key).await.assert_fresh(body);
        }
    }
}

async fn a_timeout_between_the_layers_keeps_the_claim_while_the_handler_runs(store: &Fixture) {
    use axum::extract::Request;
    use axum::middleware::{Next, from_fn};

    let (client, work) = (store.client().await, Work::held());
    let started = work.clone();
    let timeout = from_fn(move |request: Request, next: Next| {
        let work = started.clone();
        async move {
            tokio::select! {
                response = next.run(request) => response,
                () = work.until_started() => StatusCode::REQUEST_TIMEOUT.into_response(),
            }
        }
    });
    let layer = global(client.clone());
    let app = locked(&work, account(&client)).layer(timeout).layer(layer.clone());
    assert_eq!(post(&app, "key").await.status, 408);
    post(&app, "key").await.assert_problem(409, "in_progress");

    let attempt = async || attempt_number().await.map(|number| number.to_string());
    let retry = start(post(&serve(layer.repeatable().wait_forever(), attempt), "key"));
    work.let_end();
    retry.await.unwrap().assert_fresh("2");
}
