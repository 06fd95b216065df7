//! Promises S1, S2 and S4: a step is a part of a key's work, under the key's own rule.

use std::future::pending;

use axum::BoxError;
use axum::http::{Request, StatusCode};
use distlock::{Client, Error, ErrorKind, Idempotent, TestStore, idempotent, step};
use distlock_tests::{Fixture, PATIENCE, Rig, Then, assert_fails, contract, secs};
use tokio::time::sleep;

use crate::support::{Test, Work, ask, attempt_number, declined, global, kind_of, post, serve};

contract!(
    a_retry_resumes_after_the_steps_that_have_results,
    a_plain_step_that_has_begun_does_not_run_again,
    a_step_that_did_nothing_runs_again,
    a_refused_lock_that_frees_the_key_frees_its_step,
    a_key_with_a_step_is_never_freed,
    steps_may_be_reordered_joined_and_added,
    a_steps_key_is_the_same_on_every_attempt_and_no_other_steps,
    forgetting_a_key_forgets_its_steps,
    the_attribute_resumes,
    the_layer_resumes,
);

async fn checkout(store: &Fixture) -> Idempotent {
    store.client().await.idempotent("checkouts", "order-7").repeatable().wait(PATIENCE)
}

async fn a_retry_resumes_after_the_steps_that_have_results(store: &Fixture) {
    let (stock, card) = (Work::instant(), Work::instant());
    let work = async || {
        let reserved = step("reserve").run(stock.clone().run()).await?;
        let charge = async {
            match card.clone().run().await? {
                1 => declined().await,
                _ => Ok(attempt_number().await?),
            }
        };
        Ok::<_, BoxError>((reserved, step("charge").repeatable().run(charge).await?))
    };
    checkout(store).await.run(work()).await.unwrap_err();
    for _ in 0..2 {
        assert_eq!(checkout(store).await.run(work()).await.unwrap(), (1, 2));
    }
    assert_eq!((stock.runs(), card.runs()), (1, 2));
}

async fn a_plain_step_that_has_begun_does_not_run_again(store: &Fixture) {
    let (once, mail) = (checkout(store).await, Work::held());
    tokio::select! {
        ended = once.run(step("dropped").run(mail.clone().run())) => panic!("{ended:?}"),
        () = mail.until_started() => {}
    }
    mail.let_end();
    once.run(step("failed").run(declined())).await.unwrap_err();
    for name in ["dropped", "failed"] {
        let again = once.run(step(name).run(mail.clone().run())).await;
        assert!(assert_fails(again, ErrorKind::Indeterminate).contains(name));
    }
    assert_eq!(mail.runs(), 1);
}

async fn a_step_that_did_nothing_runs_again(store: &Fixture) {
    let refused = async || {
        distlock::nothing_done();
        declined().await
    };
    let twice = async {
        assert_eq!(kind_of(step("mail").run(refused()).await), None);
        step("mail").run(refused()).await
    };
    assert_eq!(kind_of(checkout(store).await.run(twice).await), None);
    assert_eq!(checkout(store).await.run(step("mail").run(attempt_number())).await.unwrap(), 2);
}

async fn a_refused_lock_that_frees_the_key_frees_its_step(store: &Fixture) {
    let (client, once) = (store.client().await, checkout(store).await);
    let lock = client.lock("stock").frees_key();
    let work = async |wait| {
        step("first").run(attempt_number()).await?;
        step("reserve").run(async { lock.clone().wait(wait).run(attempt_number()).await? }).await
    };
    let guard = client.lock("stock").acquire().await.unwrap();
    assert_fails(once.run(work(secs(0))).await, ErrorKind::Busy);
    guard.release().await.unwrap();
    assert_eq!(once.run(work(PATIENCE)).await.unwrap(), 2);
}

async fn a_key_with_a_step_is_never_freed(store: &Fixture) {
    let once = store.client().await.idempotent("checkouts", "order-7");
    let work = async {
        step("charge").repeatable().run(attempt_number()).await?;
        distlock::nothing_done();
        declined().await
    };
    once.run(work).await.unwrap_err();
    assert_fails(once.run(attempt_number()).await, ErrorKind::Indeterminate);
}

async fn steps_may_be_reordered_joined_and_added(store: &Fixture) {
    let counter = Work::instant();
    let count = |name| step(name).run(counter.clone().run());
    let before = async {
        count("a").await?;
        count("b").await?;
        declined().await
    };
    checkout(store).await.run(before).await.unwrap_err();
    let after = async { tokio::try_join!(count("new"), count("b"), count("a")) };
    assert_eq!(checkout(store).await.run(after).await.unwrap(), (3, 2, 1));
}

/// The key of the step, from an attempt that fails.
async fn providers_key(once: Idempotent, name: &str) -> String {
    let mut key = String::new();
    let work = async {
        key = step(name).key();
        declined().await
    };
    assert_eq!(kind_of(once.repeatable().run(work).await), None);
    key
}

async fn a_steps_key_is_the_same_on_every_attempt_and_no_other_steps(store: &Fixture) {
    let client = store.client().await;
    let once = |scope, key| client.idempotent(scope, key).payload(&100);
    let first = providers_key(once("checkouts", "7"), "charge").await;
    assert_eq!(providers_key(once("checkouts", "7"), "charge").await, first);
    once("checkouts", "7").forget().await.unwrap();
    assert_eq!(providers_key(once("checkouts", "7"), "charge").await, first);

    assert_ne!(providers_key(once("checkouts", "7"), "refund").await, first);
    assert_ne!(providers_key(once("checkouts", "8"), "charge").await, first);
    assert_ne!(providers_key(once("renewals", "7"), "charge").await, first);
    once("checkouts", "7").forget().await.unwrap();
    assert_ne!(providers_key(once("checkouts", "7").payload(&999), "charge").await, first);
    let staging = store.builder().prefix(format!("{}-staging", store.prefix()));
    let staging = staging.connect().await.unwrap().idempotent("checkouts", "7").payload(&100);
    assert_ne!(providers_key(staging, "charge").await, first);
}

/// Providers have stored these keys, so a release that changes them would charge twice.
#[tokio::test]
async fn a_steps_key_never_changes() -> Test {
    let once = Client::connect("memory://").await?.idempotent("checkouts", "7");
    assert_eq!(providers_key(once, "charge").await, "5d1f6920-e7a9-4820-a788-da80e4db7735");
    Ok(())
}

async fn forgetting_a_key_forgets_its_steps(store: &Fixture) {
    let (once, counter) = (checkout(store).await, Work::instant());
    let fail_after = async |name| {
        step(name).run(counter.clone().run()).await?;
        declined().await
    };
    once.run(fail_after("a")).await.unwrap_err();
    assert!(once.forget().await.unwrap());
    once.run(fail_after("b")).await.unwrap_err();
    assert_eq!(once.run(step("a").run(counter.clone().run())).await.unwrap(), 3);
}

async fn the_attribute_resumes(store: &Fixture) {
    #[idempotent(key = "order_<id>", scope = "checkouts", repeatable)]
    async fn check_out(id: u64, stock: Work) -> Result<u32, BoxError> {
        let reserved = step("reserve").run(stock.run()).await?;
        if attempt_number().await? == 1 { declined().await } else { Ok(reserved) }
    }

    let (client, stock) = (store.client().await, Work::instant());
    client.as_default(check_out(7, stock.clone())).await.unwrap_err();
    assert_eq!(client.as_default(check_out(7, stock)).await.unwrap(), 1);
}

async fn the_layer_resumes(store: &Fixture) {
    let stock = Work::instant();
    let app = serve(global(store.client().await).repeatable(), async move || {
        let reserved = step("reserve").run(stock.run()).await?;
        match attempt_number().await? {
            1 => Err(StatusCode::BAD_GATEWAY),
            _ => Ok(reserved.to_string()),
        }
    });
    assert_eq!(post(&app, "key").await.status, 502);
    post(&app, "key").await.assert_fresh("1");
    post(&app, "key").await.assert_replay("1");
}

#[tokio::test]
async fn a_request_with_no_key_runs_its_steps_with_random_keys_and_no_store_call() {
    let rig = Rig::start().await;
    let app = serve(global(rig.proxied_client().await), async || {
        let charge = step("charge");
        charge.run(async { Ok::<_, Error>(charge.key()) }).await
    });
    rig.proxy.reset_commands();
    let first = ask(&app, Request::post("/payments")).await;
    let second = ask(&app, Request::get("/payments")).await;
    assert_eq!((first.status, second.status, first.text().len()), (200, 200, 36));
    assert_ne!(first.text(), second.text());
    assert_eq!(rig.proxy.script_count(), 0);
}

#[tokio::test]
async fn a_repeatable_step_costs_one_call_a_plain_one_two_and_a_replayed_one_none() -> Test {
    let rig = Rig::start().await;
    let once = rig.proxied_client().await.idempotent("checkouts", "7").repeatable();
    let mut costs = Vec::new();
    for _ in 0..2 {
        let work = async {
            for step in [step("charge").repeatable(), step("mail")] {
                rig.proxy.reset_commands();
                step.run(attempt_number()).await?;
                costs.push(rig.proxy.command_count());
            }
            declined().await
        };
        once.run(work).await.unwrap_err();
    }
    assert_eq!(costs, [1, 2, 0, 0]);
    Ok(())
}

#[tokio::test]
async fn a_lost_reply_to_a_steps_mark_or_result_changes_nothing() -> Test {
    let (rig, mail) = (Rig::start().await, Work::instant());
    let once = rig.proxied_client().await.idempotent("checkouts", "7");
    let send = async {
        rig.proxy.drop_reply_to("save_step", Then::Cut);
        mail.clone().run().await
    };
    let work = async {
        rig.proxy.drop_reply_to("save_step", Then::Cut);
        step("mail").run(send).await
    };
    assert_eq!(once.run(work).await?, 1);
    assert_eq!((mail.runs(), rig.proxy.dropped_replies()), (1, 2));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_step_does_not_return_while_its_result_cannot_be_recorded() -> Test {
    let store = TestStore::new();
    let once = store.client().await.idempotent("checkouts", "7").repeatable();
    let charge = async {
        store.set_available(false);
        Ok::<_, Error>(())
    };
    let work = async {
        step("charge").repeatable().run(charge).await?;
        panic!("the work went on");
    };
    assert_fails::<()>(once.run(work).await, ErrorKind::Lost);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_was_taken_over_cannot_record_a_step() -> Test {
    let store = TestStore::new();
    let once = async || store.client().await.idempotent("checkouts", "7").repeatable();
    let (slow, heir) = (once().await, once().await);
    let slow = slow.max_hold(secs(0)).on_lost(distlock::OnLost::Continue);
    let charge = async {
        sleep(secs(60)).await;
        Ok(1)
    };
    let take_over = async {
        sleep(secs(40)).await;
        heir.run(pending::<Result<u32, Error>>()).await
    };
    tokio::select! {
        late = slow.run(step("charge").repeatable().run(charge)) => assert_fails(late, ErrorKind::Lost),
        ended = take_over => panic!("{ended:?}"),
    };
    let last = heir.wait_forever().run(step("charge").repeatable().run(attempt_number())).await?;
    assert_eq!(last, 3);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn steps_last_as_long_as_their_key() -> Test {
    let once = TestStore::new().client().await.idempotent("checkouts", "7").repeatable();
    let (card, mut charges) = (Work::instant(), Vec::new());
    for hours in [0, 20, 5, 25] {
        sleep(secs(hours * 3600)).await;
        let work = async {
            charges.push(step("charge").run(card.clone().run()).await?);
            declined().await
        };
        once.run(work).await.unwrap_err();
    }
    assert_eq!(charges, [1, 1, 1, 2]);
    Ok(())
}
