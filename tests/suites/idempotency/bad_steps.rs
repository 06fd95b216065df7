//! Steps that are misused give a prompt error with its cause. Nothing runs twice, and nothing is lost.

use std::collections::HashMap;

use distlock::{Error, ErrorKind, Idempotent, distributed_lock, step};
use distlock_tests::{Fixture, PATIENCE, assert_fails, capture_logs, contract};

use crate::support::{Test, Work, attempt_number, declined, memory};

contract!(
    any_text_is_a_name,
    the_thousand_and_first_step_is_refused_and_the_others_are_kept,
    results_count_together_against_the_limit,
    a_result_with_no_json_form_bars_its_step,
    a_result_of_another_type_is_refused_and_kept,
);

async fn checkout(store: &Fixture) -> Idempotent {
    store.client().await.idempotent("checkouts", "order-7").repeatable().wait(PATIENCE)
}

/// The text of the `Config` error that `work` gives inside a key.
async fn config_error_of<T>(work: impl Future<Output = Result<T, Error>>) -> String {
    let once = memory().await.idempotent("checkouts", "order-7");
    assert_fails(once.run(async { work.await.map(drop) }).await, ErrorKind::Config)
}

#[tokio::test]
async fn a_loop_does_not_skip_its_second_item_in_silence() {
    let parcels = Work::instant();
    let message = config_error_of(async {
        for _ in 0..2 {
            step("ship").run(parcels.clone().run()).await?;
        }
        Ok(())
    });
    assert!(message.await.contains(r#""ship" has given its result"#));
    assert_eq!(parcels.runs(), 1);
}

#[tokio::test]
async fn a_name_does_not_run_beside_itself() {
    let parcels = Work::held();
    let ship = || step("ship").repeatable().run(parcels.clone().run());
    let message = config_error_of(async { tokio::try_join!(ship(), ship()) }).await;
    assert!(message.contains(r#""ship" is running"#), "{message}");
    assert_eq!(parcels.runs(), 1);
}

#[tokio::test]
async fn a_step_inside_a_step_is_refused() {
    let inner = Work::instant();
    let message = config_error_of(step("outer").run(step("inner").run(inner.clone().run()))).await;
    assert!(message.contains("inside another step"), "{message}");
    assert_eq!(inner.runs(), 0);
}

#[tokio::test]
async fn a_step_outside_any_key_is_refused() {
    let card = Work::instant();
    let message = assert_fails(step("charge").run(card.clone().run()).await, ErrorKind::Config);
    assert!(message.contains("outside idempotent work"), "{message}");
    let spawned = async { tokio::spawn(step("charge").run(card.clone().run())).await.unwrap() };
    assert_eq!(config_error_of(spawned).await, message);
    assert_eq!(card.runs(), 0);
}

#[tokio::test]
async fn a_step_whose_key_was_taken_outside_the_work_does_not_run() {
    let charge = step("charge").repeatable();
    let key = charge.key();
    let message = config_error_of(charge.run(async { Ok(key) })).await;
    assert!(message.contains("key()"), "{message}");
}

#[tokio::test]
async fn a_step_does_not_run_with_the_key_of_the_work_around_its_own() {
    let client = memory().await;
    let work = async {
        let charge = step("charge").repeatable();
        let key = charge.key();
        client.idempotent("items", "1").run(charge.run(async { Ok(key) })).await
    };
    assert!(config_error_of(work).await.contains("key()"));
}

#[tokio::test]
async fn an_error_that_the_work_ignores_is_logged() -> Test {
    let work = async {
        for _ in 0..2 {
            _ = step("mail").run(attempt_number()).await;
        }
        Ok::<_, Error>(())
    };
    let (ran, logs) = capture_logs(memory().await.idempotent("checkouts", "7").run(work)).await;
    assert!(logs.warnings().iter().any(|it| it.contains("has given its result")), "{logs:?}");
    Ok(ran?)
}

#[tokio::test]
async fn a_refused_lock_that_became_a_value_is_no_result_of_its_step() -> Test {
    #[distributed_lock(key = "stock", wait = "0s", frees_key, on_error = |_| false)]
    async fn reserve() -> bool {
        true
    }

    let client = memory().await;
    let once = client.idempotent("checkouts", "7").repeatable();
    let check_out =
        || client.as_default(once.run(step("reserve").run(async { Ok(reserve().await) })));
    let guard = client.lock("stock").acquire().await?;
    assert_fails(check_out().await, ErrorKind::Unavailable);
    guard.release().await?;
    assert!(check_out().await?);
    Ok(())
}

#[tokio::test]
async fn a_name_is_neither_empty_nor_long() {
    for name in [String::new(), "n".repeat(256)] {
        let once = memory().await.idempotent("checkouts", "order-7");
        let refused = once.run(step(name).run(attempt_number())).await;
        assert!(assert_fails(refused, ErrorKind::Invalid).contains("step's name"));
    }
}

#[tokio::test]
async fn a_transactional_step_needs_postgresql() {
    let message = config_error_of(step("order").transactional().run(attempt_number())).await;
    assert!(message.contains("PostgreSQL"), "{message}");
}

#[tokio::test]
async fn a_nested_key_has_steps_of_its_own() -> Test {
    let (client, card) = (memory().await, Work::instant());
    let inner = client.idempotent("charges", "7");
    let work = step("charge").run(inner.run(step("charge").run(card.clone().run())));
    assert_eq!(client.idempotent("checkouts", "7").run(work).await?, 1);
    Ok(())
}

/// Runs a step for each name in an attempt that fails, and gives what the next attempt gets for them.
async fn results_in_a_retry(once: &Idempotent, names: &[String]) -> Vec<u32> {
    let counter = Work::instant();
    let count_each = async || {
        let mut results = Vec::new();
        for name in names {
            results.push(step(name).repeatable().run(counter.clone().run()).await?);
        }
        Ok::<_, Error>(results)
    };
    let first = async {
        count_each().await?;
        if names.len() == 1000 {
            let refused = step("one more").run(counter.clone().run()).await;
            assert!(assert_fails(refused, ErrorKind::Invalid).contains("1000 steps"));
        }
        declined().await
    };
    once.run(first).await.unwrap_err();
    once.run(count_each()).await.unwrap()
}

async fn any_text_is_a_name(store: &Fixture) {
    let long = "é".repeat(127);
    let names = ["result", "name:1", "a b", "a\0\r\n", "{tag}", "'; --", "\\x00", "1", &long];
    let results = results_in_a_retry(&checkout(store).await, &names.map(String::from)).await;
    assert_eq!(results, Vec::from_iter(1..=9));
}

async fn the_thousand_and_first_step_is_refused_and_the_others_are_kept(store: &Fixture) {
    let names = Vec::from_iter((0..1000).map(|item| format!("item {item}")));
    let results = results_in_a_retry(&checkout(store).await, &names).await;
    assert_eq!(results, Vec::from_iter(1..=1000));
}

async fn results_count_together_against_the_limit(store: &Fixture) {
    let (once, exports) = (checkout(store).await, Work::instant());
    let export = async || exports.clone().run().await.map(|_| "x".repeat(600_000));
    for _ in 0..2 {
        let work = async {
            assert_eq!(step("first").repeatable().run(export()).await?.len(), 600_000);
            step("second").repeatable().run(export()).await
        };
        let message = assert_fails(once.run(work).await, ErrorKind::Indeterminate);
        assert!(message.contains("too large") && message.contains("second"), "{message}");
    }
    assert_eq!(exports.runs(), 2);
}

async fn a_result_with_no_json_form_bars_its_step(store: &Fixture) {
    let (once, seats) = (checkout(store).await, Work::instant());
    let book = async || seats.clone().run().await.map(|run| HashMap::from([((1, 2), run)]));
    for _ in 0..2 {
        let work = async { step("book").run(book()).await.map(drop) };
        let message = assert_fails(once.run(work).await, ErrorKind::Indeterminate);
        assert!(message.contains("JSON"), "{message}");
    }
    assert_eq!(seats.runs(), 1);
}

async fn a_result_of_another_type_is_refused_and_kept(store: &Fixture) {
    let (once, card) = (checkout(store).await, Work::instant());
    let charge = async || card.clone().run().await.map(|_| "card 4242".to_owned());
    let before = async {
        step("charge").repeatable().run(charge()).await?;
        declined().await
    };
    once.run(before).await.unwrap_err();

    let deployed = once.run(step("charge").repeatable().run(card.clone().run())).await;
    let message = assert_fails(deployed, ErrorKind::Config);
    assert!(message.contains("charge") && !message.contains("4242"), "{message}");
    let rolled_back = once.run(step("charge").repeatable().run(charge())).await;
    assert_eq!((rolled_back.unwrap().as_str(), card.runs()), ("card 4242", 1));
}
