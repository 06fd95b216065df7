//! Attempts that end with no result.

use std::convert::Infallible;

use axum::body::Body;
use axum::http::{Response, StatusCode};
use axum::{BoxError, Extension};
use distlock::{Attempt, Error, ErrorKind, Idempotent};
use distlock_tests::{Fixture, PATIENCE, assert_fails, contract};
use futures_util::FutureExt;
use tower::{Layer, ServiceExt, service_fn};

use crate::support::{Work, attempt_number, global, keyed, lose_a_lock, post, serve};

contract!(
    each_cancellation_is_counted_and_keeps_the_fingerprint,
    doing_nothing_after_a_crash_does_not_erase_the_crash,
    a_call_dropped_before_its_work_is_no_attempt,
    a_crash_of_a_nested_call_is_a_crash_of_the_outer_one,
    a_crashed_key_is_blocked_until_it_is_forgotten,
    a_handler_that_panics_is_taken_over,
    an_error_of_the_inner_service_passes_through_as_a_crash,
    a_lost_lock_in_a_handler_is_not_stored_as_its_answer,
    the_layer_blocks_a_crashed_key_until_it_is_forgotten,
);

async fn patient(store: &Fixture) -> Idempotent {
    store.client().await.idempotent("charges", "key").wait(PATIENCE)
}

async fn repeatable(store: &Fixture) -> Idempotent {
    patient(store).await.repeatable()
}

async fn cancel_midway(once: &Idempotent) {
    let work = Work::held();
    tokio::select! {
        ended = once.run(work.clone().run()) => panic!("the call ended with {ended:?}"),
        () = work.until_started() => {}
    }
}

async fn each_cancellation_is_counted_and_keeps_the_fingerprint(store: &Fixture) {
    let once = repeatable(store).await;
    cancel_midway(&once).await;
    cancel_midway(&once).await;
    assert_fails(once.clone().payload(&999).run(attempt_number()).await, ErrorKind::Mismatch);
    assert_eq!(once.run(attempt_number()).await.unwrap(), 3);
}

async fn doing_nothing_after_a_crash_does_not_erase_the_crash(store: &Fixture) {
    let once = repeatable(store).await;
    cancel_midway(&once).await;
    let declined = async {
        distlock::nothing_done();
        Err::<u32, BoxError>("declined".into())
    };
    once.run(declined).await.unwrap_err();
    assert_eq!(once.run(attempt_number()).await.unwrap(), 3);
}

async fn a_call_dropped_before_its_work_is_no_attempt(store: &Fixture) {
    let once = patient(store).await;
    // The memory store answers within the first poll, and Redis does not.
    _ = once.run(attempt_number()).now_or_never();
    assert_eq!(once.run(attempt_number()).await.unwrap(), 1);
}

async fn a_crash_of_a_nested_call_is_a_crash_of_the_outer_one(store: &Fixture) {
    let (client, outer) = (store.client().await, repeatable(store).await);
    let inner = client.idempotent("ledger", "key");
    assert_fails(outer.run(inner.run(lose_a_lock(&client))).await, ErrorKind::Lost);
    assert_eq!(outer.run(attempt_number()).await.unwrap(), 2);
}

async fn a_crashed_key_is_blocked_until_it_is_forgotten(store: &Fixture) {
    let once = patient(store).await;
    cancel_midway(&once).await;
    for _ in 0..2 {
        assert_fails(once.run(attempt_number()).await, ErrorKind::Indeterminate);
    }
    assert!(once.forget().await.unwrap());
    assert_eq!(once.run(attempt_number()).await.unwrap(), 1);
}

async fn a_handler_that_panics_is_taken_over(store: &Fixture) {
    let handler = |Extension(attempt): Extension<Attempt>| async move {
        assert!(attempt.number() > 1, "the first attempt panics on purpose");
        assert_eq!(distlock::attempt(), Some(attempt));
        attempt.number().to_string()
    };
    let app = serve(global(store.client().await).repeatable().wait(PATIENCE), handler);
    assert!(tokio::spawn(post(&app, "key")).await.unwrap_err().is_panic());
    post(&app, "key").await.assert_fresh("2");
}

async fn an_error_of_the_inner_service_passes_through_as_a_crash(store: &Fixture) {
    let failing = service_fn(|_| async { Err::<Response<Body>, _>(attempt_number().await.ok()) });
    let service = global(store.client().await).repeatable().layer(failing);
    for attempt in 1..=2 {
        let request = keyed("key").body(Body::empty()).unwrap();
        assert_eq!(service.clone().oneshot(request).await.unwrap_err(), Some(attempt));
    }
}

async fn a_lost_lock_in_a_handler_is_not_stored_as_its_answer(store: &Fixture) {
    let client = store.client().await;
    let app = serve(global(client.clone()).repeatable(), move || async move {
        if attempt_number().await? == 1 {
            lose_a_lock(&client).await?;
        }
        Ok::<_, Error>("second attempt")
    });
    post(&app, "key").await.assert_problem(500, "lost");
    post(&app, "key").await.assert_fresh("second attempt");
}

async fn the_layer_blocks_a_crashed_key_until_it_is_forgotten(store: &Fixture) {
    let client = store.client().await;
    let layer = global(client.clone());
    let crashing = serve(layer.clone(), move || async move {
        lose_a_lock(&client).await.unwrap_err();
        Ok::<_, Infallible>(StatusCode::SERVICE_UNAVAILABLE)
    });
    assert_eq!(post(&crashing, "key").await.status, 503);

    let app = Work::instant().behind(layer.clone());
    post(&app, "key").await.assert_problem(500, "indeterminate");
    assert!(layer.forget("", "key").await.unwrap());
    post(&app, "key").await.assert_fresh("1");
}
