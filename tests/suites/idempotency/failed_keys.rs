//! What callers and operators learn of a key that has failed.

use std::future::pending;

use axum::http::StatusCode;
use axum::{BoxError, Router};
use distlock::{Error, ErrorKind, RecordState, TestStore, idempotent};
use distlock_tests::{Fixture, assert_fails, capture_logs, contract, millis, secs, start};
use distlock_tower::LockLayer;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::support::{Work, attempt_number, global, memory, post, serve};

type Test = Result<(), BoxError>;

contract!(a_stored_5xx_is_replayed_logged_and_shown_as_failed);

async fn a_stored_5xx_is_replayed_logged_and_shown_as_failed(store: &Fixture) {
    let layer = global(store.client().await);
    let app = serve(layer.clone(), async || (StatusCode::GATEWAY_TIMEOUT, "no answer"));
    let (reply, logs) = capture_logs(post(&app, "key")).await;
    reply.assert_fresh("no answer");
    assert!(logs.mention("key has failed") && logs.mention("answered 504"), "{logs:?}");
    post(&app, "key").await.assert_replay("no answer");
    let record = layer.inspect("", "key").await.unwrap().unwrap();
    assert_eq!(record.state, RecordState::Crashed);
}

#[tokio::test]
async fn the_log_has_the_cause_but_not_the_users_error() {
    let once = memory().await.idempotent("charges", "key");
    let fails = once.run(async { Err::<(), BoxError>("card 4242".into()) });
    let (_, logs) = capture_logs(fails).await;
    assert!(logs.mention("returned an error") && !logs.mention("4242"), "{logs:?}");
    let (retry, logs) = capture_logs(once.run(attempt_number())).await;
    assert_fails(retry, ErrorKind::Indeterminate);
    assert!(logs.mention("a retry was refused"), "{logs:?}");
}

#[tokio::test]
async fn at_most_once_contradicts_repeatable() {
    let once = memory().await.idempotent("charges", "key").repeatable().at_most_once();
    assert_fails(once.run(attempt_number()).await, ErrorKind::Config);
}

#[tokio::test(start_paused = true)]
async fn max_hold_ends_a_handler_that_hangs_with_no_caller() -> Test {
    let layer = global(TestStore::new().client().await).max_hold(secs(60));
    let app = serve(layer.clone(), pending::<()>);
    assert!(timeout(secs(5), post(&app, "key")).await.is_err());
    sleep(secs(50)).await;
    post(&app, "key").await.assert_problem(409, "in_progress");
    sleep(secs(40)).await;
    post(&app, "key").await.assert_problem(500, "indeterminate");
    assert!(layer.forget("", "key").await?);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn max_hold_is_an_option_of_the_attribute() {
    #[idempotent(key = "<id>", scope = "jobs", max_hold = "1m")]
    async fn hang(id: u8) -> Result<(), Error> {
        pending().await
    }
    assert_fails(TestStore::new().client().await.as_default(hang(1)).await, ErrorKind::Lost);
}

#[tokio::test]
async fn a_refusal_advises_a_retry_only_if_that_can_run() -> Test {
    let client = memory().await;
    let account = client.lock("account").wait(millis(0));
    let _rival = account.acquire().await?;
    let charges_first = async || {
        tokio::task::yield_now().await;
        account.run(async {}).await
    };
    let blocked = client.idempotent("charges", "blocked").run(charges_first()).await;
    assert_eq!(blocked.unwrap_err().retry_after(), None);
    let open = client.idempotent("charges", "open").repeatable().run(charges_first()).await;
    assert_eq!(open.unwrap_err().retry_after(), Some(secs(1)));

    let lock = LockLayer::from_fn(client.clone(), |_| Some("account")).wait(millis(0));
    let locked = Router::new().fallback(async || "paid").layer(lock);
    let once = global(client);
    for (key, layer, advises) in [("freed", once.clone(), true), ("blocked", once.strict(), false)]
    {
        let reply = post(&locked.clone().layer(layer), key).await;
        reply.assert_problem(429, "busy");
        assert_eq!(reply.headers.contains_key("retry-after"), advises, "{key}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_duplicate_is_told_when_a_claim_that_is_not_renewed_ends() {
    let (client, work) = (TestStore::new().client().await, Work::held());
    let once = client.idempotent("charges", "key").ttl(secs(60));
    let unrenewed = once.clone().max_hold(secs(0));
    let _hung = start(async move { unrenewed.run(work.run()).await });
    let retry_after = async || once.run(attempt_number()).await.unwrap_err().retry_after();
    assert_eq!(retry_after().await, Some(secs(20)));
    sleep(secs(30)).await;
    assert_eq!(retry_after().await, Some(secs(30)));
}

#[tokio::test]
async fn a_result_that_does_not_survive_json_is_logged_by_the_first_call() -> Test {
    #[derive(Serialize, Deserialize)]
    struct Receipt {
        #[serde(skip_serializing_if = "Vec::is_empty")]
        notes: Vec<String>,
    }
    let once = memory().await.idempotent("charges", "key");
    let (receipt, logs) =
        capture_logs(once.run(async { Ok::<_, Error>(Receipt { notes: Vec::new() }) })).await;
    receipt?;
    assert_eq!(logs.mention("does not survive JSON"), cfg!(debug_assertions), "{logs:?}");
    Ok(())
}
