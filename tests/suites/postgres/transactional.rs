//! P2: work commits with its result, or not at all.

use std::future::pending;

use distlock::{Client, ErrorKind, Isolation, OnLost, RecordState, idempotent};
use distlock_tests::{Then, assert_fails, eventually, millis, secs, soon};
use sqlx::postgres::PgListener;
use tokio::sync::oneshot;

use crate::support::{Outcome, Shop, assert_refused, book, execute, once};

#[idempotent(key = "charge_<order>", scope = "charges", transactional, isolation = "serializable")]
async fn charge(order: u64) -> Outcome<(i64, String)> {
    let row = book().await?;
    let mut tx = distlock::transaction().await?;
    Ok((row, sqlx::query_scalar("show transaction_isolation").fetch_one(&mut *tx).await?))
}

#[tokio::test]
async fn a_success_commits_once_and_is_replayed() -> Outcome {
    let shop = Shop::open().await?;
    for _ in 0..2 {
        assert_eq!(shop.client.as_default(charge(7)).await?, (1, "serializable".into()));
    }
    assert_eq!(shop.rows().await, 1);
    shop.client.shutdown().await;
    assert_eq!(shop.server.number("select count(*) from distlock.claims").await, 0);
    Ok(())
}

#[tokio::test]
async fn a_commit_is_announced_to_a_duplicate_that_waits() -> Outcome {
    let shop = Shop::open().await?;
    let mut listener = PgListener::connect(&shop.server.url()).await?;
    listener.listen("distlock").await?;
    let (first, duplicate) = (once(&shop.client, "key"), once(&shop.client, "key").wait_forever());
    let (began, has_begun) = oneshot::channel();
    let work = async {
        _ = began.send(());
        let awaited = "select count(*) from distlock.claims where is_awaited";
        eventually("it waits", async || shop.server.number(awaited).await == 1).await;
        book().await
    };
    let retry = async {
        has_begun.await?;
        duplicate.run(book()).await
    };
    assert_eq!(tokio::try_join!(first.run(work), retry)?, (1, 1));
    assert!(soon("it is announced", listener.recv()).await?.payload().starts_with("record "));
    Ok(())
}

#[tokio::test]
async fn an_error_rolls_back_with_its_messages_and_the_retry_is_attempt_two() -> Outcome {
    let shop = Shop::open().await?;
    let (once, queue) = (once(&shop.client, "key"), shop.client.queue::<u8>("unpaid"));
    let work = async |message: u8| -> Outcome {
        assert_eq!(distlock::attempt().map(|attempt| attempt.number()), Some(message.into()));
        book().await?;
        queue.within(&mut *distlock::transaction().await?).send(&message).await?;
        assert_eq!(queue.counts().await?.ready, 0);
        if message == 1 { Err("declined".into()) } else { Ok(()) }
    };
    assert!(once.run(work(1)).await.is_err());
    assert_eq!(shop.rows().await, 0);
    once.run(work(2)).await?;
    assert_eq!((shop.rows().await, queue.counts().await?.ready), (1, 1));
    assert_eq!(*soon("it is delivered", queue.recv()).await?.message(), 2);
    Ok(())
}

#[tokio::test]
async fn a_success_that_cannot_commit_is_an_error_and_a_crash() -> Outcome {
    let shop = Shop::open().await?;
    shop.server.execute("create table seats (id int unique deferrable initially deferred)").await;
    for (sql, cause) in [
        ("select 1 / 0", "after a statement had failed"),
        ("insert into seats values (1), (1)", "duplicate key"),
        ("rollback", "by itself"),
    ] {
        let once = once(&shop.client, sql);
        let outcome = once.run(async {
            book().await?;
            _ = execute(sql).await;
            Ok(())
        });
        let message = assert_refused(outcome.await, ErrorKind::Config);
        assert!(message.contains(cause), "{message}");
        assert_eq!(once.inspect().await?.map(|it| it.state), Some(RecordState::Crashed));
    }
    assert_eq!(shop.rows().await, 0);
    Ok(())
}

#[tokio::test]
async fn work_that_ends_its_own_transaction_is_not_run_again() -> Outcome {
    let shop = Shop::open().await?;
    let mut rows = 0;
    for sql in ["commit", "begin; select 1; commit", "commit; begin"] {
        for fails in [false, true] {
            let once = once(&shop.client, &format!("{sql} {fails}"));
            let work = async || {
                book().await?;
                execute(sql).await?;
                if fails { Outcome::Err("declined".into()) } else { Ok(()) }
            };
            assert!(once.run(work()).await.is_err());
            let retry = assert_refused(once.run(work()).await, ErrorKind::Indeterminate);
            assert!(retry.contains("by itself"), "{retry}");
            assert_eq!(once.inspect().await?.map(|it| it.state), Some(RecordState::Crashed));
            rows += 1;
            assert_eq!(shop.rows().await, rows, "{sql}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn work_that_leaves_a_body_halfway_commits_nothing() -> Outcome {
    #[distlock::distributed_lock(key = "accounts")]
    async fn transfer(halfway: oneshot::Sender<()>) -> Outcome {
        book().await?;
        _ = halfway.send(());
        pending().await
    }
    let (shop, (halfway, is_halfway)) = (Shop::open().await?, oneshot::channel());
    let gives_up = async {
        tokio::select! {
            ended = shop.client.as_default(transfer(halfway)) => ended,
            _ = is_halfway => Ok(()),
        }
    };
    let refusal =
        assert_refused(once(&shop.client, "key").run(gives_up).await, ErrorKind::Unavailable);
    assert!(refusal.contains("left a part"), "{refusal}");
    assert_eq!(shop.rows().await, 0);
    Ok(())
}

#[tokio::test]
async fn a_result_that_is_too_large_still_commits_once() -> Outcome {
    let shop = Shop::open().await?;
    let once = once(&shop.client, "key").max_result_size(0);
    once.run(book()).await?;
    assert_refused(once.run(book()).await, ErrorKind::Indeterminate);
    assert_eq!(shop.rows().await, 1);
    Ok(())
}

#[tokio::test]
async fn a_duplicate_is_refused_at_once_or_waits_for_the_commit() -> Outcome {
    let shop = Shop::open().await?;
    let (other, (go, wait)) = (Client::connect(shop.server.url()).await?, oneshot::channel());
    let original = once(&shop.client, "key");
    let original = original.run(async { Ok((book().await?, wait.await?)) });
    let duplicates = async {
        shop.until_backend("idle in transaction").await;
        let never = || async { unreachable!("it runs twice") as Outcome<(i64, ())> };
        assert_refused(once(&other, "key").run(never()).await, ErrorKind::InProgress);
        let waiting = once(&other, "key").wait_forever();
        tokio::join!(biased; waiting.run(never()), async { go.send(()) }).0
    };
    assert_eq!(tokio::try_join!(original, duplicates)?, ((1, ()), (1, ())));
    Ok(())
}

#[tokio::test]
async fn a_commit_whose_reply_is_lost_is_in_doubt_and_the_retry_finds_it() -> Outcome {
    let shop = Shop::open().await?;
    let (proxy, client) = shop.proxied_client().await?;
    for (key, then, rows) in [("cut", Then::Cut, 1), ("silent", Then::StaySilent, 2)] {
        proxy.drop_reply_to("COMMIT", then);
        assert_refused(once(&client, key).ttl(secs(2)).run(book()).await, ErrorKind::Indeterminate);
        assert_eq!(once(&shop.client, key).run(book()).await?, rows);
        assert_eq!(shop.rows().await, rows);
    }
    Ok(())
}

#[tokio::test]
async fn a_cut_off_attempt_is_ended_by_the_retry_which_needs_its_rows() -> Outcome {
    let shop = Shop::open().await?;
    let (proxy, client) = shop.proxied_client().await?;
    let sell = || execute("update stock set remaining = remaining - 1");
    let (cut_off, retry) =
        (once(&client, "key").ttl(secs(1)), once(&shop.client, "key").wait_forever());
    let outcome = cut_off.run(async {
        sell().await?;
        proxy.silence();
        pending::<Outcome>().await
    });
    assert_refused(outcome.await, ErrorKind::Lost);
    soon("the retry runs", retry.run(sell())).await?;
    proxy.heal();
    assert_eq!(shop.server.number("select remaining from stock").await, 99);
    Ok(())
}

#[tokio::test]
async fn work_that_is_cancelled_at_any_point_commits_once() -> Outcome {
    let shop = Shop::open().await?;
    for key in 0..60 {
        let once = once(&shop.client, &key.to_string()).wait_forever();
        let work = || async { shop.client.lock("ledger").run(book()).await? };
        let first = tokio::time::timeout(millis(key / 2), once.run(work())).await;
        let retry = soon("the retry ends", once.run(work())).await?;
        assert_eq!(first.unwrap_or(Ok(retry))?, retry);
        assert_eq!(shop.rows().await, key as i64 + 1);
    }
    soon("nothing is left", shop.client.shutdown()).await;
    Ok(())
}

#[tokio::test]
async fn a_guard_that_outlives_the_work_rolls_it_back() -> Outcome {
    let shop = Shop::open().await?;
    let (once, mut kept) = (once(&shop.client, "key"), None);
    let outcome = once.run(async {
        book().await?;
        kept = Some(distlock::transaction().await?);
        Ok(())
    });
    assert!(assert_refused(outcome.await, ErrorKind::Config).contains("outlived"));
    assert!(sqlx::raw_sql("select 1").execute(&mut *kept.unwrap()).await.is_err());
    assert_eq!(shop.rows().await, 0);
    Ok(())
}

#[tokio::test]
async fn a_transaction_is_refused_where_it_could_not_keep_its_promise() -> Outcome {
    let shop = Shop::open().await?;
    let (client, memory) = (&shop.client, Client::connect("memory://").await?);
    assert_fails(distlock::transaction().await, ErrorKind::Config);
    for refused in [
        once(client, "key").at_most_once(),
        once(client, "key").on_lost(OnLost::Continue),
        once(&memory, "key"),
        client.idempotent("charges", "key").isolation(Isolation::Serializable),
    ] {
        assert_refused(refused.run(async { unreachable!() as Outcome }).await, ErrorKind::Config);
    }
    let (outer, plain) = (once(client, "outer"), client.idempotent("charges", "plain"));
    outer
        .run(async {
            assert_refused(once(client, "inner").run(book()).await, ErrorKind::Config);
            assert_refused(plain.run(book()).await, ErrorKind::Config);
            assert_refused(tokio::spawn(book()).await?, ErrorKind::Config);
            let mut tx = distlock::transaction().await?;
            assert!(assert_refused(book().await, ErrorKind::Config).contains("drop"));
            let nested = plain.run(async { Outcome::Ok(()) }).await;
            assert!(assert_refused(nested, ErrorKind::Config).contains("drop"));
            assert_fails(memory.queue("unpaid").within(&mut tx).send(&1).await, ErrorKind::Config);
            drop(tx);
            book().await
        })
        .await?;
    assert_eq!(shop.rows().await, 1);
    Ok(())
}

#[tokio::test]
async fn a_commit_is_durable_whatever_the_servers_default() -> Outcome {
    let mut shop = Shop::open_with(&["synchronous_commit=off", "wal_writer_delay=10s"]).await?;
    once(&shop.client, "key").run(book()).await?;
    shop.server.restart().await;
    assert_eq!(shop.rows().await, 1);
    eventually("the client is back", async || shop.client.ping().await.is_ok()).await;
    let guard = shop.client.lock("name").acquire().await?;
    shop.server.restart().await;
    Ok(guard.release().await?)
}

#[tokio::test]
async fn a_savepoint_is_part_of_the_work_and_one_that_fails_commits_nothing() -> Outcome {
    let shop = Shop::open().await?;
    let insert = || sqlx::raw_sql("insert into ledger (key) values ('')");
    let work = async |first: &'static str| -> Outcome {
        let mut tx = distlock::transaction().await?;
        _ = sqlx::raw_sql(first).execute(&mut *tx).await;
        if let Ok(mut savepoint) = sqlx::Connection::begin(&mut *tx).await {
            insert().execute(&mut *savepoint).await?;
            savepoint.commit().await?;
        }
        for _ in 0..2 {
            _ = insert().execute(&mut *tx).await;
        }
        Ok(())
    };
    // Many times, since it matters when the server's errors arrive.
    for _ in 0..100 {
        assert_refused(
            once(&shop.client, "key").run(work("select 1 / 0")).await,
            ErrorKind::Config,
        );
    }
    assert_eq!(shop.rows().await, 0);
    once(&shop.client, "key").run(work("select 1")).await?;
    assert_eq!(shop.rows().await, 3);
    Ok(())
}

#[tokio::test]
async fn a_connection_that_falls_silent_gives_its_place_in_the_pool_back() -> Outcome {
    let shop = Shop::open().await?;
    let proxy = distlock_tests::Proxy::start(shop.server.address());
    let url = distlock_tests::Postgres::url_at(proxy.address());
    let client = Client::connect(
        sqlx::postgres::PgPoolOptions::new().max_connections(1).connect(&url).await?,
    )
    .await?;
    proxy.drop_reply_to("COMMIT", Then::StaySilent);
    assert_refused(once(&client, "lost").ttl(secs(1)).run(book()).await, ErrorKind::Indeterminate);
    eventually("the pool serves", async || once(&client, "next").run(book()).await.is_ok()).await;
    Ok(())
}

#[tokio::test]
async fn a_timer_changes_only_with_a_commit_and_holds_up_no_other_message() -> Outcome {
    let shop = Shop::open().await?;
    let (pool, queue) = (shop.server.pool().await, shop.client.queue::<u8>("timeouts"));
    queue.schedule("order", &1, millis(0)).await?;
    let mut tx = pool.begin().await?;
    assert!(queue.within(&mut tx).unschedule("order").await?);
    assert_fails(queue.unschedule("order").await, ErrorKind::Unavailable);
    queue.send(&2).await?;
    assert_eq!(*soon("the other is delivered", queue.recv()).await?.message(), 2);
    tx.rollback().await?;

    let mut tx = pool.begin().await?;
    let id = queue.within(&mut tx).schedule("order", &3, secs(3600)).await?;
    tx.commit().await?;
    assert!(queue.cancel(&id).await? && !queue.unschedule("order").await?);
    Ok(())
}

#[tokio::test]
async fn a_transaction_that_is_too_late_for_a_timer_does_not_hold_up_its_consumer() -> Outcome {
    let shop = Shop::open().await?;
    let (pool, queue) = (shop.server.pool().await, shop.client.queue::<u8>("timeouts"));
    queue.schedule("order", &1, millis(0)).await?;
    let slow_taking = "
        create function pause() returns trigger language plpgsql as
            'begin perform pg_sleep(0.5); return null; end';
        create trigger pause after update on distlock.messages for each row
            when (old.key is not null) execute function pause()";
    shop.server.execute(slow_taking).await;
    let mut tx = pool.begin().await?;
    let (delivery, was_waiting) = tokio::join!(queue.recv(), async {
        shop.until_backend("PgSleep").await;
        queue.within(&mut tx).unschedule("order").await
    });
    assert!(!was_waiting?);
    delivery?.ack().await?;
    Ok(tx.commit().await?)
}

#[tokio::test]
async fn a_message_within_no_transaction_is_sent_at_once() -> Outcome {
    let shop = Shop::open().await?;
    let (mut connection, queue) =
        (shop.server.pool().await.acquire().await?, shop.client.queue("jobs"));
    queue.within(&mut connection).send(&1).await?;
    assert_eq!(queue.counts().await?.ready, 1);
    Ok(())
}
