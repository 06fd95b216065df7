//! Promise S3: a transactional step's writes commit with its result.

use std::future::pending;

use distlock::{Client, ErrorKind, Idempotent, step};
use distlock_tests::{PATIENCE, Then, eventually, eventually_within, secs, soon};
use futures_util::future::try_join_all;
use tokio::sync::Barrier;

use crate::support::{Outcome, Shop, assert_refused, book, execute, once};

const STEPS: &str = "select count(*) from distlock.steps";

fn checkout(client: &Client, key: &str) -> Idempotent {
    client.idempotent("checkouts", key).repeatable().wait(PATIENCE)
}

fn order() -> impl Future<Output = Outcome<i64>> {
    step("order").transactional().run(book())
}

async fn then_fail<T>(work: impl Future<Output = Outcome<T>>) -> Outcome<i64> {
    work.await?;
    Err("declined".into())
}

#[tokio::test]
async fn its_writes_stay_when_the_rest_fails_and_happen_once() -> Outcome {
    let shop = Shop::open().await?;
    checkout(&shop.client, "7").run(then_fail(order())).await.unwrap_err();
    assert_eq!(shop.rows().await, 1);
    assert_eq!(checkout(&shop.client, "7").run(order()).await?, 1);
    assert_eq!((shop.rows().await, shop.server.number(STEPS).await), (1, 0));
    Ok(())
}

#[tokio::test]
async fn an_error_rolls_it_back_and_it_runs_again_at_once_or_in_a_retry() -> Outcome {
    let shop = Shop::open().await?;
    let failing = || step("order").transactional().run(then_fail(book()));
    let twice = async {
        failing().await.unwrap_err();
        failing().await
    };
    let failure = checkout(&shop.client, "7").run(twice).await.unwrap_err();
    assert_eq!((failure.to_string().as_str(), shop.rows().await), ("declined", 0));
    assert_eq!(checkout(&shop.client, "7").run(order()).await?, 3);
    assert_eq!(shop.rows().await, 1);
    Ok(())
}

#[tokio::test]
async fn joined_steps_each_commit() -> Outcome {
    let shop = Shop::open().await?;
    let both = async { tokio::try_join!(order(), step("gift").transactional().run(book())) };
    checkout(&shop.client, "7").run(then_fail(both)).await.unwrap_err();
    assert_eq!(shop.rows().await, 2);
    Ok(())
}

#[tokio::test]
async fn twenty_buyers_of_one_item_are_at_the_card_network_together() -> Outcome {
    let (shop, card_network) = (Shop::open().await?, Barrier::new(20));
    let take_one = async || {
        let mut tx = distlock::transaction().await?;
        let left: i64 =
            sqlx::query_scalar("select remaining from stock").fetch_one(&mut *tx).await?;
        sqlx::query("update stock set remaining = $1").bind(left - 1).execute(&mut *tx).await?;
        Outcome::Ok(())
    };
    let buy = async |buyer: u8| {
        let reserve = async { shop.client.lock("item").run(take_one()).await? };
        let work = async {
            step("reserve").transactional().run(reserve).await?;
            card_network.wait().await;
            Outcome::Ok(())
        };
        checkout(&shop.client, &buyer.to_string()).run(work).await
    };
    soon("all have paid", try_join_all((0..20).map(buy))).await?;
    assert_eq!(shop.server.number("select remaining from stock").await, 80);
    Ok(())
}

#[tokio::test]
async fn a_refund_that_a_step_has_queued_outlasts_a_refusal() -> Outcome {
    let shop = Shop::open().await?;
    let refunds = shop.client.queue::<u8>("refunds");
    let queue_refund = async {
        refunds.within(&mut *distlock::transaction().await?).send(&7).await?;
        Outcome::Ok(())
    };
    let work = then_fail(step("refund").transactional().run(queue_refund));
    checkout(&shop.client, "7").run(work).await.unwrap_err();
    assert_eq!(refunds.counts().await?.ready, 1);
    Ok(())
}

#[tokio::test]
async fn a_lost_reply_to_its_commit_gives_one_row() -> Outcome {
    let shop = Shop::open().await?;
    let (proxy, client) = shop.proxied_client().await?;
    let lose_reply = async {
        let row = book().await;
        proxy.drop_reply_to("COMMIT", Then::Cut);
        row
    };
    let work = async {
        assert_refused(
            step("order").transactional().run(lose_reply).await,
            ErrorKind::Indeterminate,
        );
        order().await
    };
    assert_eq!(checkout(&client, "7").run(work).await?, 1);
    assert_eq!((shop.rows().await, proxy.dropped_replies()), (1, 1));
    Ok(())
}

#[tokio::test]
async fn the_transaction_of_an_attempt_that_was_cut_off_is_ended_by_the_next() -> Outcome {
    let shop = Shop::open().await?;
    let (proxy, client) = shop.proxied_client().await?;
    let take_one = || execute("update stock set remaining = remaining - 1");
    let cut_off = async {
        take_one().await?;
        proxy.silence();
        pending::<Outcome>().await
    };
    let first = checkout(&client, "7").ttl(secs(2));
    assert_refused(first.run(step("reserve").transactional().run(cut_off)).await, ErrorKind::Lost);
    let retry = checkout(&shop.client, "7");
    soon("the retry ends", retry.run(step("reserve").transactional().run(take_one()))).await?;
    assert_eq!(shop.server.number("select remaining from stock").await, 99);
    Ok(())
}

#[tokio::test]
async fn a_step_that_commits_by_itself_does_not_run_again() -> Outcome {
    let shop = Shop::open().await?;
    let commits = async {
        book().await?;
        execute("commit").await
    };
    let first = checkout(&shop.client, "7");
    first.run(step("order").transactional().run(commits)).await.unwrap_err();
    assert_refused(checkout(&shop.client, "7").run(order()).await, ErrorKind::Indeterminate);
    assert_eq!(shop.rows().await, 1);
    Ok(())
}

#[tokio::test]
async fn a_result_that_is_too_large_rolls_it_back() -> Outcome {
    let shop = Shop::open().await?;
    let export =
        step("export").transactional().run(async { book().await.map(|_| "x".repeat(1 << 20)) });
    let message = assert_refused(checkout(&shop.client, "7").run(export).await, ErrorKind::Invalid);
    assert!(message.contains("too large"), "{message}");
    assert_eq!(shop.rows().await, 0);
    Ok(())
}

#[tokio::test]
async fn no_step_shares_the_transaction_of_its_key() -> Outcome {
    let shop = Shop::open().await?;
    assert_refused(once(&shop.client, "7").run(order()).await, ErrorKind::Config);
    assert_refused(once(&shop.client, "8").run(step("order").run(book())).await, ErrorKind::Config);
    assert_eq!(shop.rows().await, 0);
    Ok(())
}

#[tokio::test]
async fn a_plain_step_stands_when_the_transaction_of_its_key_rolls_back() -> Outcome {
    let shop = Shop::open().await?;
    let work = async |receipt: i64| {
        book().await?;
        step("charge").run(async { Ok(receipt) }).await
    };
    once(&shop.client, "7").run(then_fail(work(1))).await.unwrap_err();
    assert_eq!((once(&shop.client, "7").run(work(2)).await?, shop.rows().await), (1, 1));
    Ok(())
}

#[tokio::test]
async fn steps_are_swept_with_their_key_but_not_those_of_a_workflow() -> Outcome {
    let shop = Shop::open().await?;
    checkout(&shop.client, "7").run(then_fail(order())).await.unwrap_err();
    let checkouts = shop.client.workflow("checkout", |_: u8| then_fail(order()));
    checkouts.run("7", &1).await.unwrap_err();
    assert_eq!(shop.server.number(STEPS).await, 3);
    shop.server.execute("update distlock.claims set until = until - 30 * 86400000000").await;
    let is_swept = async || shop.server.number(STEPS).await == 2;
    eventually_within(secs(60), "the key's step is swept", is_swept).await;
    checkouts.run("7", &1).await.unwrap_err();
    assert_eq!(shop.rows().await, 2);
    Ok(())
}

#[tokio::test]
async fn a_function_that_needs_a_transaction_is_tested_on_one_that_rolls_back() -> Outcome {
    let shop = Shop::open().await?;
    let test = async {
        shop.client.lock("ledger").run(book()).await??;
        let count = sqlx::query_scalar("select count(*) from ledger");
        Outcome::<i64>::Ok(count.fetch_one(&mut *distlock::transaction().await?).await?)
    };
    assert_eq!((shop.client.with_rollback(test).await??, shop.rows().await), (1, 0));
    eventually("its lock is free", async || shop.client.held().await.unwrap().is_empty()).await;
    Ok(())
}
