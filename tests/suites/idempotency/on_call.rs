//! Promises O1 and O2: every failed key can be found, and a repair never undoes a guarantee.

use std::future::pending;
use std::time::SystemTime;

use axum::http::StatusCode;
use axum::routing::post;
use axum::{BoxError, Router};
use distlock::{
    Client, Error, ErrorKind, OnLost, RecordId, RecordInfo, RecordState, StepState, TestStore,
    idempotent, step,
};
use distlock_tests::{
    Fixture, PATIENCE, Rig, Then, assert_fails, capture_logs, contract, eventually, millis, secs,
};
use futures_util::{StreamExt, stream};
use tokio::time::sleep;

use crate::support::{Test, Work, ask, attempt_number, declined, global, keyed, memory};

contract!(
    only_failed_keys_are_listed_with_what_leads_to_their_requests,
    a_key_whose_claim_has_run_out_is_listed,
    a_late_5xx_does_not_undo_an_allowed_retry,
    a_late_result_is_known_not_to_replace_a_resolved_one,
    pages_have_every_key_once,
    an_allowed_retry_runs_once_and_keeps_the_count_the_payload_and_finished_steps,
    an_attempt_that_did_nothing_does_not_use_the_permission,
    a_resolved_key_is_replayed_and_keeps_its_payload,
    no_repair_touches_a_running_attempt_or_a_success,
    a_repair_by_id_is_refused_once_another_attempt_has_begun,
    a_stored_5xx_is_listed_and_can_be_retried,
);
contract!(redis: a_record_of_version_0_1_is_listed_and_repaired_beside_a_damaged_one);

async fn the_failed_key(client: &Client) -> RecordInfo {
    let mut failed = client.failed_keys(None).await.unwrap();
    assert_eq!(failed.len(), 1, "{failed:?}");
    failed.remove(0)
}

async fn only_failed_keys_are_listed_with_what_leads_to_their_requests(store: &Fixture) {
    let client = store.builder().label("web-1").connect().await.unwrap();
    let once = |key: &str| client.idempotent("secret scope", key).label(format!("order {key}"));
    once("done").run(attempt_number()).await.unwrap();
    let (running, work, before) = (once("running"), Work::held(), SystemTime::now());
    let fail = async {
        step("reserve").run(attempt_number()).await?;
        step("charge").run(async { Err::<u32, BoxError>("secret error".into()) }).await
    };
    let list = async {
        work.until_started().await;
        let (_, logs) = capture_logs(once("7\u{1b}\0é").run(fail)).await;
        (the_failed_key(&client).await, logs)
    };
    let (failed, logs) = tokio::select! {
        ended = running.run(work.clone().run()) => panic!("{ended:?}"),
        listed = list => listed,
    };
    assert_eq!((failed.state, failed.attempts), (RecordState::Crashed, 1));
    assert_eq!(failed.label.as_deref(), Some("order 7\u{1b}\0é"));
    assert_eq!(failed.holder.as_deref(), Some("web-1"));
    assert_eq!(failed.cause.as_deref(), Some("the work returned an error"));
    assert!((before - secs(1)..SystemTime::now() + secs(1)).contains(&failed.started.unwrap()));
    let steps = Vec::from_iter(failed.steps.iter().map(|step| (&*step.name, step.state)));
    assert_eq!(steps, [("charge", StepState::Unfinished), ("reserve", StepState::Done)]);
    assert!(!format!("{failed:?}").contains("secret"));

    assert!(logs.mention(&format!("record={} ", failed.id)), "{logs:?}");
    let (_, logs) = capture_logs(once("7\u{1b}\0é").run(attempt_number())).await;
    assert!(logs.mention(&format!("record={}", failed.id)), "{logs:?}");
    assert_eq!(failed.id.to_string().parse::<RecordId>().unwrap(), failed.id);
    assert_eq!(once("done").inspect().await.unwrap().unwrap().label, None);
}

async fn a_key_whose_claim_has_run_out_is_listed(store: &Fixture) {
    let client = store.client().await;
    let once = client.idempotent("charges", "7");
    let (stalled, work) = (once.clone().ttl(secs(1)).max_hold(millis(1)), Work::held());
    let stalled = stalled.on_lost(OnLost::Continue);
    let find = async {
        eventually("it is listed", async || !client.failed_keys(None).await.unwrap().is_empty())
            .await;
        let failed = the_failed_key(&client).await;
        work.let_end();
        failed
    };
    let (late, failed) = tokio::join!(stalled.run(work.clone().run()), find);
    assert!(failed.cause.unwrap().contains("process died"));

    // It was only slow, and the id is of a failure.
    assert_fails(client.record(&failed.id).forget().await, ErrorKind::Mismatch);
    assert!(!client.record(&failed.id).allow_retry().await.unwrap());
    assert_eq!(once.run(work.clone().run()).await.unwrap(), late.unwrap());
}

async fn once_it_is_listed(client: &Client) -> distlock::Record {
    eventually("it is listed", async || !client.failed_keys(None).await.unwrap().is_empty()).await;
    client.record(&the_failed_key(client).await.id)
}

async fn a_late_5xx_does_not_undo_an_allowed_retry(store: &Fixture) {
    let (client, work) = (store.client().await, Work::held());
    let layer = global(client.clone()).ttl(secs(1)).max_hold(millis(1)).on_lost(OnLost::Continue);
    let of_handler = work.clone();
    let app = crate::support::serve(layer, async move || match of_handler.run().await {
        Ok(1) => StatusCode::BAD_GATEWAY,
        _ => StatusCode::CREATED,
    });
    let repair = async {
        assert!(once_it_is_listed(&client).await.allow_retry().await.unwrap());
        work.let_end();
    };
    assert_eq!(tokio::join!(ask(&app, keyed("key")), repair).0.status, 502);
    assert_eq!(ask(&app, keyed("key")).await.status, 201);
}

async fn a_late_result_is_known_not_to_replace_a_resolved_one(store: &Fixture) {
    let (client, work) = (store.client().await, Work::held());
    let once = client.idempotent("charges", "7");
    let stalled = once.clone().ttl(secs(1)).max_hold(millis(1)).on_lost(OnLost::Continue);
    let repair = async {
        assert!(once_it_is_listed(&client).await.resolve(&42).await.unwrap());
        work.let_end();
    };
    let ((_, logs), ()) = tokio::join!(capture_logs(stalled.run(work.clone().run())), repair);
    assert!(logs.mention("is not stored"), "{logs:?}");
    assert_eq!(once.run(attempt_number()).await.unwrap(), 42);
}

async fn pages_have_every_key_once(store: &Fixture) {
    let client = store.client().await;
    let fail = async |key: u32| {
        _ = client.idempotent("charges", key.to_string()).label(key).run(declined()).await;
    };
    stream::iter(0..1100).for_each_concurrent(32, fail).await;
    let first = client.failed_keys(None).await.unwrap();
    let last = first.last().unwrap().id.clone();
    client.record(&last).forget().await.unwrap();
    let second = client.failed_keys(Some(&last)).await.unwrap();
    assert_eq!((first.len(), second.len()), (1000, 100));
    assert_eq!(client.failed_keys(Some(&second[99].id)).await.unwrap(), []);
    let labels =
        first.iter().chain(&second).map(|key| key.label.as_ref().unwrap().parse().unwrap());
    assert!(labels.collect::<std::collections::BTreeSet<u32>>().into_iter().eq(0..1100));
}

async fn an_allowed_retry_runs_once_and_keeps_the_count_the_payload_and_finished_steps(
    store: &Fixture,
) {
    let (client, card, mail) = (store.client().await, Work::instant(), Work::instant());
    let once = client.idempotent("checkouts", "7").payload(&100);
    let work = async || {
        step("charge").run(card.clone().run()).await?;
        let send = async {
            mail.clone().run().await?;
            declined().await
        };
        step("mail").run(send).await
    };
    once.run(work()).await.unwrap_err();
    for _ in 0..2 {
        assert!(once.allow_retry().await.unwrap());
    }
    assert!(the_failed_key(&client).await.is_retry_allowed);
    assert_fails(once.clone().payload(&999).run(attempt_number()).await, ErrorKind::Mismatch);
    assert_eq!(once.run(work()).await.unwrap_err().to_string(), "declined");
    assert_fails(once.run(attempt_number()).await, ErrorKind::Indeterminate);
    let failed = the_failed_key(&client).await;
    assert_eq!(
        (card.runs(), mail.runs(), failed.attempts, failed.is_retry_allowed),
        (1, 2, 2, false)
    );
}

async fn an_attempt_that_did_nothing_does_not_use_the_permission(store: &Fixture) {
    let once = store.client().await.idempotent("charges", "7");
    once.run(declined()).await.unwrap_err();
    once.allow_retry().await.unwrap();
    let refused = async {
        distlock::nothing_done();
        declined().await
    };
    once.run(refused).await.unwrap_err();
    assert_eq!(once.run(attempt_number()).await.unwrap(), 3);
}

async fn a_resolved_key_is_replayed_and_keeps_its_payload(store: &Fixture) {
    let client = store.client().await;
    let once = client.idempotent("charges", "7").payload(&100);
    assert!(!once.resolve(&41).await.unwrap());
    once.run(step("charge").run(declined())).await.unwrap_err();
    assert_fails(once.resolve(&f64::NAN).await, ErrorKind::Invalid);
    assert!(client.idempotent("charges", "7").resolve(&42).await.unwrap());
    assert!(!once.resolve(&43).await.unwrap());

    assert_eq!(once.run(attempt_number()).await.unwrap(), 42);
    assert_fails(once.clone().payload(&999).run(attempt_number()).await, ErrorKind::Mismatch);
    let info = once.inspect().await.unwrap().unwrap();
    assert_eq!((info.state, info.attempts, info.steps), (RecordState::Done, 1, vec![]));
    assert!((secs(23 * 3600)..=secs(24 * 3600)).contains(&info.time_left));
    assert_eq!(client.failed_keys(None).await.unwrap(), []);
}

async fn no_repair_touches_a_running_attempt_or_a_success(store: &Fixture) {
    let (client, work) = (store.client().await, Work::held());
    let once = client.idempotent("charges", "7");
    let meddle = async {
        work.until_started().await;
        let record = client.record(&once.inspect().await.unwrap().unwrap().id);
        for refused in [
            once.allow_retry().await,
            once.resolve(&9).await,
            record.allow_retry().await,
            record.resolve(&9).await,
            record.forget().await,
        ] {
            assert_fails(refused, ErrorKind::InProgress);
        }
        work.let_end();
    };
    assert_eq!(tokio::join!(once.run(work.clone().run()), meddle).0.unwrap(), 1);
    assert!(!once.allow_retry().await.unwrap() && !once.resolve(&9).await.unwrap());
    assert_eq!(once.run(work.clone().run()).await.unwrap(), 1);

    let success = client.record(&once.inspect().await.unwrap().unwrap().id);
    assert!(success.forget().await.unwrap() && !success.forget().await.unwrap());
}

async fn a_repair_by_id_is_refused_once_another_attempt_has_begun(store: &Fixture) {
    let client = store.client().await;
    let once = client.idempotent("charges", "7");
    for is_forgotten in [false, true] {
        once.run(declined()).await.unwrap_err();
        let stale = client.record(&the_failed_key(&client).await.id);
        let repaired = if is_forgotten { stale.forget().await } else { stale.allow_retry().await };
        assert!(repaired.unwrap());
        once.run(declined()).await.unwrap_err();
        for refused in [stale.allow_retry().await, stale.resolve(&9).await, stale.forget().await] {
            assert_fails(refused, ErrorKind::Mismatch);
        }
        assert_fails(once.run(attempt_number()).await, ErrorKind::Indeterminate);
        assert_eq!(stale.inspect().await.unwrap().unwrap().id, the_failed_key(&client).await.id);
    }
}

async fn a_stored_5xx_is_listed_and_can_be_retried(store: &Fixture) {
    let (client, card) = (store.client().await, Work::instant());
    let pay = async move || {
        let charge = step("charge").run(card.run()).await?;
        if attempt_number().await? == 1 {
            Err(StatusCode::BAD_GATEWAY)
        } else {
            Ok(charge.to_string())
        }
    };
    let app = Router::new().route("/orders/{id}", post(pay)).layer(global(client.clone()));
    let request = || keyed("key").uri("/orders/7?token=secret").header("x-request-id", "req-1");
    for _ in 0..2 {
        assert_eq!(ask(&app, request()).await.status, 502);
    }
    let failed = the_failed_key(&client).await;
    assert_eq!(failed.label.as_deref(), Some("POST /orders/{id} req-1"));
    assert_eq!(failed.cause.as_deref(), Some("the work answered 502"));
    assert_fails(client.record(&failed.id).resolve("paid").await, ErrorKind::Invalid);
    assert!(client.record(&failed.id).allow_retry().await.unwrap());
    ask(&app, request()).await.assert_fresh("1");
}

async fn a_record_of_version_0_1_is_listed_and_repaired_beside_a_damaged_one(store: &Fixture) {
    let client = store.client().await;
    let once = client.idempotent("charges", "7");
    once.run(declined()).await.unwrap_err();
    let digest = the_failed_key(&client).await.id.to_string()[..64].to_owned();
    let (key, damaged) =
        (crate::format::record_key(store, &digest), crate::format::record_key(store, "0"));
    store.server_of(&key).query::<()>(&["HDEL", &key, "about", "started", "cause"]).await;
    store.server_of(&damaged).query::<()>(&["SET", &damaged, "foreign"]).await;

    let failed = the_failed_key(&client).await;
    assert_eq!(
        (failed.label, failed.holder, failed.started, failed.cause),
        (None, None, None, None)
    );
    assert!(client.record(&failed.id).allow_retry().await.unwrap());
    assert_eq!(once.run(attempt_number()).await.unwrap(), 2);
}

#[tokio::test]
async fn an_attribute_is_labelled_by_a_literal_scope_or_its_own_label() -> Test {
    #[idempotent(key = "<id>", scope = "charges")]
    async fn literal(id: u64) -> Result<u32, BoxError> {
        declined().await
    }
    #[idempotent(key = "<id>", scope = account)]
    async fn of_a_user(id: u64, account: String) -> Result<u32, BoxError> {
        declined().await
    }
    #[idempotent(key = "<id>", scope = "refunds", label = note)]
    async fn labelled(id: u64, note: String) -> Result<u32, BoxError> {
        Err(note.into())
    }

    let client = memory().await;
    client.as_default(literal(1)).await.unwrap_err();
    client.as_default(of_a_user(1, "ada".into())).await.unwrap_err();
    client.as_default(labelled(1, "€".repeat(100))).await.unwrap_err();
    let mut labels =
        Vec::from_iter(client.failed_keys(None).await?.into_iter().map(|key| key.label));
    labels.sort();
    assert_eq!(labels, [None, Some("charges".into()), Some("€".repeat(85))]);
    Ok(())
}

#[tokio::test]
async fn the_layer_takes_a_label_of_ones_own() {
    let client = memory().await;
    let layer = global(client.clone()).label(|parts| parts.uri.clone());
    ask(&crate::support::serve(layer, async || StatusCode::BAD_GATEWAY), keyed("key")).await;
    assert_eq!(the_failed_key(&client).await.label.as_deref(), Some("/payments"));
}

#[tokio::test(start_paused = true)]
async fn the_key_of_a_killed_process_is_listed_after_a_ttl() -> Test {
    let store = TestStore::new();
    let (doomed, operator) = (store.client().await, store.client().await);
    let crash = async {
        store.kill(&doomed);
        pending::<Result<(), Error>>().await
    };
    doomed.idempotent("charges", "7").run(crash).await.unwrap_err();
    assert_eq!(operator.failed_keys(None).await?, []);
    sleep(secs(30)).await;
    assert!(the_failed_key(&operator).await.cause.is_some_and(|it| it.contains("process died")));
    Ok(())
}

#[tokio::test]
async fn a_repair_whose_reply_is_lost_is_made_once() -> Test {
    let rig = Rig::start().await;
    let once = rig.proxied_client().await.idempotent("charges", "7").wait(PATIENCE);
    once.run(declined()).await.unwrap_err();
    once.inspect().await?;
    rig.proxy.drop_reply_to("repair 1", Then::Cut);
    assert!(once.allow_retry().await?);
    once.run(declined()).await.unwrap_err();
    rig.proxy.drop_reply_to("repair 1", Then::Cut);
    assert!(once.resolve(&42).await?);
    assert_eq!((once.run(attempt_number()).await?, rig.proxy.dropped_replies()), (42, 2));
    Ok(())
}

#[tokio::test]
async fn large_results_do_not_keep_a_listing_from_its_end() -> Test {
    let rig = Rig::start().await;
    let client = rig.direct_client().await;
    for key in 0..20 {
        let export = async { Ok::<_, Error>("x".repeat(200_000)) };
        client.idempotent("exports", key.to_string()).run(export).await?;
        client.idempotent("charges", key.to_string()).run(declined()).await.unwrap_err();
    }
    assert_eq!(client.failed_keys(None).await?.len(), 20);
    Ok(())
}
