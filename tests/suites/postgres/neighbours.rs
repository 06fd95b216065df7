//! P7: a server, a pool and a log that distlock shares with others.

use std::cell::Cell;

use distlock::{Client, ErrorKind};
use distlock_tests::{
    PATIENCE, PgBouncer, Postgres, assert_fails, capture_logs, millis, secs, soon,
};
use futures_util::future::try_join_all;
use sqlx::{AssertSqlSafe, PgPool};
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::support::{MANUAL, Outcome, Shop, book, once, use_every_part};

/// Makes a database, and gives its URL.
async fn add_database(server: &Postgres, name: &str) -> String {
    server.execute(&format!("create database {name}")).await;
    format!("postgres://test@{}/{name}", server.address())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_retry_of_cancelled_work_ends_no_bystander() -> Outcome {
    let shop = Shop::open().await?;
    let (pool, elsewhere) = (shop.server.pool().await, shop.server.pool().await);
    let client = Client::builder(pool.clone()).timeout(PATIENCE).connect().await?;
    // A long `pg_locks` gives a backend time to change hands after it was looked up there.
    let mut hoarder = elsewhere.begin().await?;
    let hoard = "select count(pg_advisory_xact_lock(n)) from generate_series(1, 15000) n";
    sqlx::raw_sql(hoard).execute(&mut *hoarder).await?;

    let cancel_and_retry = async |task: u32| {
        for round in 0..25 {
            let once = once(&client, &format!("{task} {round}")).wait_forever();
            let has_written = Notify::new();
            let cancelled = once.run(async {
                book().await?;
                let mut tx = distlock::transaction().await?;
                has_written.notify_one();
                let statement = AssertSqlSafe(format!("select pg_sleep({round} * 0.002)"));
                sqlx::raw_sql(statement).execute(&mut *tx).await?;
                std::future::pending::<Outcome<i64>>().await
            });
            let is_mid_statement = async {
                has_written.notified().await;
                sleep(millis(1)).await;
            };
            tokio::select! {
                ended = cancelled => return ended.map(drop),
                () = is_mid_statement => {}
            }
            soon("the retry ends", once.run(book())).await?;
        }
        Outcome::Ok(())
    };
    let is_over = Cell::new(false);
    let work = async {
        try_join_all((0..4).map(cancel_and_retry)).await?;
        is_over.set(true);
        Ok(())
    };
    let bystander = async |_| {
        while !is_over.get() {
            let slept = sqlx::raw_sql("select pg_sleep(0.02)").execute(&pool).await;
            slept.map_err(|error| format!("a bystander failed: {error}"))?;
        }
        Outcome::Ok(())
    };
    tokio::try_join!(work, try_join_all((0..12).map(bystander)))?;
    assert_eq!(shop.rows().await, 100);
    Ok(())
}

#[tokio::test]
async fn a_transaction_sets_more_timers_than_the_server_has_locks() -> Outcome {
    let shop = Shop::open_with(&["max_locks_per_transaction=10", "max_connections=20"]).await?;
    let (pool, queue) = (shop.server.pool().await, shop.client.queue::<u8>("timeouts"));
    let mut tx = pool.begin().await?;
    for key in 0..1500 {
        let set = queue.within(&mut tx).schedule(key.to_string(), &1, secs(3600)).await;
        set.map_err(|error| format!("timer {key}: {error}"))?;
    }
    tx.commit().await?;
    assert_eq!(queue.counts().await?.delayed, 1500);
    Ok(())
}

#[tokio::test]
async fn timers_in_opposite_orders_fail_one_side_at_most_as_the_manual_warns() -> Outcome {
    let shop = Shop::open().await?;
    let (pool, queue) = (shop.server.pool().await, shop.client.queue::<u8>("timeouts"));
    let (mut one, mut other) = (pool.begin().await?, pool.begin().await?);
    queue.within(&mut one).schedule("a", &1, secs(3600)).await?;
    queue.within(&mut other).schedule("b", &2, secs(3600)).await?;
    let finish = async |mut tx: sqlx::PgTransaction<'_>, key: &str| {
        queue.within(&mut tx).schedule(key, &3, secs(3600)).await?;
        tx.commit().await.expect("it commits");
        Ok(())
    };
    let both = async { tokio::join!(finish(one, "b"), finish(other, "a")) };
    match soon("both end", both).await {
        (Ok(()), Ok(())) => {}
        (Ok(()), failed) | (failed, _) => _ = assert_fails(failed, ErrorKind::Unavailable),
    }
    assert_eq!(queue.counts().await?.delayed, 2);

    let manuals = [MANUAL, include_str!("../../../docs/queue.md")].join("\n").to_lowercase();
    let warns = |paragraph: &str| ["deadlock", "sort"].iter().all(|word| paragraph.contains(word));
    assert!(manuals.split("\n\n").any(warns), "the manual does not say to sort the keys");
    Ok(())
}

#[tokio::test]
async fn within_refuses_a_transaction_of_another_database() -> Outcome {
    let shop = Shop::open().await?;
    assert_within_is_refused(&shop.client, &add_database(&shop.server, "other").await).await
}

#[tokio::test]
async fn within_refuses_a_transaction_of_another_server() -> Outcome {
    let (shop, other) = (Shop::open().await?, Postgres::start().await);
    assert_within_is_refused(&shop.client, &other.url()).await
}

async fn assert_within_is_refused(client: &Client, url: &str) -> Outcome {
    let (pool, queue) = (PgPool::connect(url).await?, client.queue::<u8>("queue"));
    distlock::postgres::migrate(&pool).await?;
    assert_fails(queue.within(&mut *pool.begin().await?).send(&1).await, ErrorKind::Config);
    let mut tx = pool.begin().await?;
    assert_fails(queue.within(&mut tx).schedule("key", &1, secs(1)).await, ErrorKind::Config);
    let mut tx = pool.begin().await?;
    assert_fails(queue.within(&mut tx).unschedule("key").await, ErrorKind::Config);
    Ok(())
}

#[tokio::test]
async fn bytea_output_may_be_escape_behind_a_pooler() -> Outcome {
    let server = Postgres::start_with(&["bytea_output=escape"]).await;
    let pooler = PgBouncer::start(&server, 2).await;
    let client = Client::connect(pooler.url()).await?;
    let (text, queue) = ("a \\ \"quoted\" \0 é".to_owned(), client.queue::<String>("queue"));
    // Many times, so that the calls meet each of the pooler's backends.
    for _ in 0..10 {
        let stored = once(&client, "key").run(async { Outcome::Ok(text.clone()) }).await?;
        assert_eq!(stored, text);
        queue.send(&text).await?;
        let delivery = soon("it is delivered", queue.recv()).await?;
        assert_eq!(*delivery.message(), text);
        delivery.ack().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_database_can_be_dropped_after_shutdown_and_closing_the_pool() -> Outcome {
    let server = Postgres::start().await;
    let pool = PgPool::connect(&add_database(&server, "scratch").await).await?;
    let client = Client::connect(pool.clone()).await?;
    use_every_part(&client, "name").await?;
    client.shutdown().await;
    pool.close().await;
    server.execute("drop database scratch").await;
    Ok(())
}

#[tokio::test]
async fn a_database_can_be_dropped_after_the_shutdown_of_a_client_from_a_url() -> Outcome {
    let server = Postgres::start().await;
    let client = Client::connect(add_database(&server, "scratch").await).await?;
    use_every_part(&client, "name").await?;
    client.shutdown().await;
    server.execute("drop database scratch").await;
    Ok(())
}

#[tokio::test]
async fn a_lock_inside_transactional_work_logs_one_end_of_its_hold() -> Outcome {
    let shop = Shop::open().await?;
    let (once, lock) = (once(&shop.client, "key"), shop.client.lock("name"));
    let (booked, logs) = capture_logs(once.run(async { lock.run(book()).await? })).await;
    booked?;
    let ends = logs.0.iter().filter(|event| event.contains("a hold on a lock ended"));
    assert_eq!(ends.count(), 1, "{logs:?}");
    Ok(())
}
