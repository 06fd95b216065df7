//! `client.idempotent(..)` when nothing crashes.

use std::collections::HashMap;

use distlock::{Error, ErrorKind};
use distlock_tests::{Fixture, PATIENCE, assert_fails, contract, eventually, millis, secs, start};
use futures_util::future::join_all;

use crate::support::{Work, attempt_number};

contract!(
    a_repeat_gets_the_first_result,
    scopes_and_keys_are_kept_apart,
    another_payload_is_a_mismatch_during_and_after_the_run,
    a_payload_can_gain_a_field_as_the_manual_says,
    an_error_with_nothing_done_frees_the_key_for_any_payload,
    waiting_duplicates_all_get_the_one_result,
    a_wait_ends_with_in_progress,
    a_waiter_runs_when_the_key_is_freed,
    the_claim_outlasts_its_ttl_while_the_work_runs,
    a_key_runs_again_after_its_retention,
    forget_deletes_any_record_but_a_running_one,
    a_result_that_cannot_be_stored_never_runs_twice,
    a_result_that_holds_a_nan_is_not_replayed_as_none,
    a_payload_that_holds_a_nan_is_invalid,
    a_result_of_another_type_is_an_error,
    bad_keys_payloads_and_options_run_nothing,
    a_shutdown_fails_waiters_and_lets_the_work_finish,
);

async fn a_repeat_gets_the_first_result(store: &Fixture) {
    let receipt = ("é\0".to_owned(), u128::MAX, 0.1 + 0.2);
    for offered in [receipt.clone(), Default::default()] {
        let once = store.client().await.idempotent("charges", "key").payload(&100);
        assert_eq!(once.run(async { Ok::<_, Error>(offered) }).await.unwrap(), receipt);
    }
    assert_eq!(distlock::attempt(), None);
}

async fn scopes_and_keys_are_kept_apart(store: &Fixture) {
    let (client, work) = (store.client().await, Work::instant());
    for (scope, key) in [("a", "bc"), ("ab", "c"), ("a", "bC"), ("a:b", "c"), ("a", "b:c")] {
        client.idempotent(scope, key).run(work.clone().run()).await.unwrap();
    }
    assert_eq!(work.runs(), 5);
}

async fn another_payload_is_a_mismatch_during_and_after_the_run(store: &Fixture) {
    let (once, work) = (store.client().await.idempotent("charges", "key"), Work::held());
    let (first, other) = (once.clone().payload(&100), once.payload(&999));
    let (result, ()) = tokio::join!(first.run(work.clone().run()), async {
        work.until_started().await;
        assert_fails(first.run(work.clone().run()).await, ErrorKind::InProgress);
        assert_fails(other.run(work.clone().run()).await, ErrorKind::Mismatch);
        work.let_end();
    });
    assert_fails(other.run(work.clone().run()).await, ErrorKind::Mismatch);
    assert_eq!((result.unwrap(), work.runs()), (1, 1));
}

async fn a_payload_can_gain_a_field_as_the_manual_says(store: &Fixture) {
    #[derive(serde::Serialize)]
    struct Before {
        cents: u32,
    }
    #[derive(serde::Serialize)]
    struct After {
        cents: u32,
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<&'static str>,
    }
    let manual = include_str!("../../../docs/idempotency.md");
    assert!(manual.contains(r#"#[serde(skip_serializing_if = "Option::is_none")]"#));

    let (once, work) = (store.client().await.idempotent("charges", "key"), Work::instant());
    once.clone().payload(&Before { cents: 5 }).run(work.clone().run()).await.unwrap();
    let retry =
        async |note| once.clone().payload(&After { cents: 5, note }).run(work.clone().run()).await;
    assert_eq!(retry(None).await.unwrap(), 1);
    assert_fails(retry(Some("gift")).await, ErrorKind::Mismatch);
}

async fn an_error_with_nothing_done_frees_the_key_for_any_payload(store: &Fixture) {
    let once = store.client().await.idempotent("charges", "key");
    let declined = async {
        distlock::nothing_done();
        Err::<u32, axum::BoxError>("declined".into())
    };
    assert_eq!(once.run(declined).await.unwrap_err().to_string(), "declined");
    assert_eq!(once.payload("another card").run(attempt_number()).await.unwrap(), 1);
}

async fn waiting_duplicates_all_get_the_one_result(store: &Fixture) {
    let (clients, work) = ([store.client().await, store.client().await], Work::held());
    let calls = clients.iter().cycle().take(50).map(|client| {
        let (once, work) = (client.idempotent("charges", "key").wait_forever(), work.clone());
        start(async move { once.run(work.run()).await.unwrap() })
    });
    let calls: Vec<_> = calls.collect();
    work.until_started().await;
    work.let_end();
    assert!(join_all(calls).await.into_iter().all(|run| run.unwrap() == 1));
    assert_eq!(work.runs(), 1);
}

async fn a_wait_ends_with_in_progress(store: &Fixture) {
    let once = store.client().await.idempotent("charges", "key").wait(millis(200));
    let outer = once.run(async {
        let began = std::time::Instant::now();
        assert_fails(once.run(attempt_number()).await, ErrorKind::InProgress);
        Ok::<_, Error>(began.elapsed())
    });
    assert!(outer.await.unwrap() >= millis(200));
}

async fn a_waiter_runs_when_the_key_is_freed(store: &Fixture) {
    let once = store.client().await.idempotent("charges", "key").wait(PATIENCE);
    let mut waiter = None;
    let declined = once.run(async {
        let once = once.clone();
        waiter = Some(tokio::spawn(async move { once.run(attempt_number()).await }));
        distlock::nothing_done();
        Err::<u32, axum::BoxError>("declined".into())
    });
    declined.await.unwrap_err();
    assert_eq!(waiter.unwrap().await.unwrap().unwrap(), 1);
}

async fn the_claim_outlasts_its_ttl_while_the_work_runs(store: &Fixture) {
    let once = store.client().await.idempotent("charges", "key").ttl(secs(2)).retain(millis(1));
    let rival = store.client().await.idempotent("charges", "key").wait(secs(3));
    let outer = once.run(async { Ok::<_, Error>(rival.run(attempt_number()).await.is_err()) });
    assert!(outer.await.unwrap(), "the rival took over");
}

async fn a_key_runs_again_after_its_retention(store: &Fixture) {
    let once = store.client().await.idempotent("charges", "key").retain(millis(300));
    let (work, began) = (Work::instant(), std::time::Instant::now());
    eventually("it runs again", async || once.run(work.clone().run()).await.unwrap() == 2).await;
    assert!(began.elapsed() >= millis(299));
}

async fn forget_deletes_any_record_but_a_running_one(store: &Fixture) {
    let once = store.client().await.idempotent("charges", "key");
    assert!(!once.forget().await.unwrap());
    let running = once.run(async {
        assert_fails(once.forget().await, ErrorKind::InProgress);
        Ok::<_, Error>(7)
    });
    running.await.unwrap();
    assert!(once.forget().await.unwrap());
    assert_eq!(once.run(attempt_number()).await.unwrap(), 1);
}

async fn a_result_that_cannot_be_stored_never_runs_twice(store: &Fixture) {
    let client = store.client().await;
    let large = client.idempotent("charges", "large").max_result_size(4);
    assert_eq!(large.run(async { Ok::<_, Error>(12345) }).await.unwrap(), 12345);
    let not_json = client.idempotent("charges", "not JSON");
    not_json.run(async { Ok::<_, Error>(HashMap::from([((1, 2), 3)])) }).await.unwrap();
    let text = assert_fails(large.run(attempt_number()).await, ErrorKind::Indeterminate);
    assert!(text.contains("large"), "{text}");
    let text = assert_fails(not_json.run(attempt_number()).await, ErrorKind::Indeterminate);
    assert!(text.contains("key must be a string") && !text.contains("large"), "{text}");
}

async fn a_result_that_holds_a_nan_is_not_replayed_as_none(store: &Fixture) {
    let client = store.client().await;
    for rate in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
        let once = client.idempotent("quotes", rate.to_string());
        let quote = async || Ok::<_, Error>(HashMap::from([(7, vec![Some(1.5), Some(rate)])]));
        let first = once.run(quote()).await.unwrap();
        assert_eq!(first[&7][1].map(f64::to_bits), Some(rate.to_bits()));
        let text = assert_fails(once.run(quote()).await, ErrorKind::Indeterminate);
        assert!(text.contains("NaN or an infinity"), "{text}");
    }
}

async fn a_payload_that_holds_a_nan_is_invalid(store: &Fixture) {
    let (once, work) = (store.client().await.idempotent("quotes", "key"), Work::instant());
    let quote = async |rate| once.clone().payload(&("EUR", [rate])).run(work.clone().run()).await;
    assert_eq!(quote(None).await.unwrap(), 1);
    for rate in [f64::NAN, f64::INFINITY] {
        assert!(assert_fails(quote(Some(rate)).await, ErrorKind::Invalid).contains("NaN"));
    }
}

async fn a_result_of_another_type_is_an_error(store: &Fixture) {
    let once = store.client().await.idempotent("charges", "key");
    once.run(async { Ok::<_, Error>("card number".to_owned()) }).await.unwrap();
    let text = assert_fails(once.run(attempt_number()).await, ErrorKind::Config);
    assert!(text.contains("u32") && !text.contains("card number"), "{text}");
}

async fn bad_keys_payloads_and_options_run_nothing(store: &Fixture) {
    let (client, work) = (store.client().await, Work::instant());
    let good = client.idempotent("charges", "k".repeat(255));
    for (once, kind) in [
        (client.idempotent("charges", ""), ErrorKind::Invalid),
        (client.idempotent("charges", "k".repeat(256)), ErrorKind::Invalid),
        (client.idempotent("", "key"), ErrorKind::Invalid),
        (good.clone().payload(&HashMap::from([((1, 2), 3)])), ErrorKind::Invalid),
        (good.clone().ttl(millis(99)), ErrorKind::Config),
        (good.clone().retain(millis(0)), ErrorKind::Config),
    ] {
        assert_fails(once.run(work.clone().run()).await, kind);
    }
    let endless = good.retain(std::time::Duration::MAX).wait(std::time::Duration::MAX);
    for _ in 0..2 {
        assert_eq!(endless.run(work.clone().run()).await.unwrap(), 1);
    }
}

async fn a_shutdown_fails_waiters_and_lets_the_work_finish(store: &Fixture) {
    let (client, work) = (store.client().await, Work::held());
    let once = client.idempotent("charges", "key").wait_forever();
    let (result, ()) = tokio::join!(once.run(work.clone().run()), async {
        work.until_started().await;
        let waiter = async {
            assert_fails(once.run(attempt_number()).await, ErrorKind::Unavailable);
            work.let_end();
        };
        tokio::join!(waiter, client.shutdown());
    });
    assert_eq!(result.unwrap(), 1);
}
