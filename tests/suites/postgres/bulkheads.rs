//! P6: one slow or failing operation harms only itself.

use std::cell::Cell;

use distlock::{Client, ErrorKind};
use distlock_tests::{Postgres, assert_fails, eventually, eventually_within, millis, secs, soon};
use futures_util::future::{join_all, try_join_all};
use tokio::time::sleep;

use crate::support::{
    EXPIRED_RESULTS, Outcome, Shop, add_delayed_messages, add_expired_results, assert_refused,
    book, leave_overdue, lock_and_record, once,
};

#[tokio::test]
async fn a_busy_client_at_its_roles_connection_limit_keeps_its_lock() -> Outcome {
    let shop = Shop::open().await?;
    let client = Client::connect(shop.add_app().await).await?;
    shop.server.execute("alter role app connection limit 1").await;
    let guard = client.lock("renewed").ttl(secs(2)).acquire().await?;
    let longer = client.lock("not renewed").ttl(secs(4)).renew(false).acquire().await?;
    let call = async |task: u32| {
        for round in (0..).take_while(|_| longer.is_held()) {
            let once = client.idempotent("busy", format!("{task} {round}"));
            once.run(async { Outcome::Ok(()) }).await?;
        }
        Outcome::Ok(())
    };
    try_join_all((0..200).map(call)).await?;
    assert!(guard.is_held(), "the lock is lost");
    Ok(guard.release().await?)
}

#[tokio::test]
async fn a_locked_table_of_messages_costs_no_lock() -> Outcome {
    let shop = Shop::open().await?;
    let (client, pool) = (&shop.client, shop.server.pool().await);
    let (queue, mut deliveries) = (client.queue::<u8>("queue").ttl(secs(2)), Vec::new());
    for message in 0..8 {
        queue.send(&message).await?;
        deliveries.push(soon("it is delivered", queue.recv()).await?);
    }
    let take = async |name: u8| client.lock(name.to_string()).ttl(secs(2)).acquire().await;
    let guards = try_join_all((0..8).map(take)).await?;

    let mut maintenance = pool.begin().await?;
    sqlx::raw_sql("lock table distlock.messages").execute(&mut *maintenance).await?;
    let longer = client.lock("not renewed").ttl(secs(4)).renew(false).acquire().await?;
    soon("two TTLs have passed", longer.lost()).await;
    assert_eq!(guards.iter().filter(|guard| !guard.is_held()).count(), 0, "locks are lost");
    assert!(deliveries.iter().all(|delivery| !delivery.is_held()));
    Ok(maintenance.rollback().await?)
}

#[tokio::test]
async fn calls_on_a_locked_table_fail_and_those_on_others_go_on() -> Outcome {
    let shop = Shop::open().await?;
    let (client, pool) = (&shop.client, shop.server.pool().await);
    let queue = client.queue::<u8>("queue");
    let mut maintenance = pool.begin().await?;
    sqlx::raw_sql("lock table distlock.messages").execute(&mut *maintenance).await?;
    let blocked = async { tokio::join!(queue.send(&1), queue.counts()) };
    let (sent, counted) = soon("they give up", beside_small_calls(client, blocked)).await?;
    assert_fails(sent, ErrorKind::Unavailable);
    assert_fails(counted, ErrorKind::Unavailable);
    maintenance.rollback().await?;
    queue.send(&2).await?;
    Ok(())
}

#[tokio::test]
async fn a_count_of_a_large_backlog_answers_and_harms_no_other_call() -> Outcome {
    let server = Postgres::start_with(&["autovacuum=off"]).await;
    // A short timeout stands in for a larger backlog.
    let url = format!("{}?connect_timeout=15", server.url());
    let client = Client::builder(url).timeout(millis(400)).connect().await?;
    add_delayed_messages(&server, 1_000_000).await;
    let queue = client.queue::<u8>("backlog");
    let counts = beside_small_calls(&client, queue.counts()).await??;
    assert_eq!((counts.ready, counts.delayed), (0, 1_000_000));
    Ok(())
}

#[tokio::test]
async fn results_too_large_to_delete_within_one_timeout_are_all_swept() -> Outcome {
    let shop = Shop::open().await?;
    let slow_disk = "
        create function pause() returns trigger language plpgsql as
            'begin perform pg_sleep(0.04); return null; end';
        create trigger pause after delete on distlock.results for each row execute function pause()";
    shop.server.execute(slow_disk).await;
    add_expired_results(&shop.server, 60).await;
    let receipt = "
        insert into distlock.receipts (client, owner, answer, made) values (gen_random_uuid(), 1, 1, 1)";
    shop.server.execute(receipt).await;

    let (pool, receipts) = (shop.server.pool().await, "select count(*) from distlock.receipts");
    for count in [EXPIRED_RESULTS, receipts] {
        eventually_within(secs(30), "they are swept", async || {
            sqlx::query_scalar::<_, i64>(count).fetch_one(&pool).await.expect("a count") == 0
        })
        .await;
    }
    Ok(())
}

#[tokio::test]
async fn replays_of_a_large_result_do_not_overtake_small_calls_without_bound() -> Outcome {
    const CALLERS: u32 = 24;
    // Its digest sorts before those of the small keys.
    const LARGE: &str = "large 157";
    let shop = Shop::open().await?;
    let (proxy, client) = shop.proxied_client().await?;
    let call = async |key: &str, size: usize| {
        let once = client.idempotent("scope", key);
        once.run(async { Outcome::Ok("x".repeat(size)) }).await
    };
    let small_keys = ["a", "b", "c", "d", "w", "x", "y", "z"];
    try_join_all(small_keys.map(|key| call(key, 1))).await?;
    call(LARGE, 500_000).await?;
    // So that the calls queue for the server, and not for this thread.
    proxy.delay_replies(millis(80));

    let (replays, is_over) = (Cell::new(0), Cell::new(false));
    let replay = async |_| {
        while !is_over.get() && replays.get() < 20 * CALLERS {
            call(LARGE, 500_000).await?;
            replays.set(replays.get() + 1);
        }
        Outcome::Ok(())
    };
    let replay_small = async |key| {
        for _ in 0..4 {
            let before = replays.get();
            call(key, 1).await?;
            let ahead = replays.get() - before;
            assert!(ahead <= 2 * CALLERS, "{key} waited for {ahead} replays");
        }
        Outcome::Ok(())
    };
    let small = async {
        try_join_all(small_keys.map(replay_small)).await?;
        is_over.set(true);
        Ok(())
    };
    tokio::try_join!(try_join_all((0..CALLERS).map(replay)), small)?;
    Ok(())
}

#[tokio::test]
async fn a_holder_gets_a_connection_while_its_waiters_fill_the_pool() -> Outcome {
    let shop = Shop::open().await?;
    // On a slow machine the line for the pool is long. A holder behind its waiters would outwait any limit.
    let client = Client::builder(shop.server.url()).timeout(secs(20)).connect().await?;
    let lock = client.lock("ledger").wait_forever();
    let task = async |task: u32| {
        for round in 0..3 {
            let once = once(&client, &format!("{task} {round}"));
            let writes_first = async {
                book().await?;
                lock.run(async { Outcome::Ok(0) }).await?
            };
            match task % 4 {
                0 => once.run(async { lock.run(book()).await? }).await?,
                2 => lock.run(once.run(book())).await??,
                _ => once.run(writes_first).await?,
            };
        }
        Outcome::Ok(())
    };
    try_join_all((0..32).map(task)).await?;
    assert_eq!(shop.rows().await, 96);
    Ok(())
}

#[tokio::test]
async fn an_overdue_transaction_that_the_role_may_not_end_holds_up_only_its_key() -> Outcome {
    let shop = Shop::open().await?;
    let client = Client::connect(shop.add_app().await).await?;
    let (proxy, superuser) = shop.proxied_client().await?;
    leave_overdue(&superuser, &proxy, "key").await;
    let lapsed = "select count(*) from distlock.claims where until < distlock.clock()";
    eventually("its lease ends", async || shop.server.number(lapsed).await == 1).await;

    let once = once(&client, "key");
    let retry = async |_| [once.run(book()).await, once.run(book()).await];
    let retries = beside_small_calls(&client, join_all((0..40).map(retry))).await?;
    for retry in retries.into_iter().flatten() {
        assert_refused(retry, ErrorKind::InProgress);
    }
    Ok(())
}

/// Makes lock and record calls for as long as `trouble` lasts, and fails if any of them does.
async fn beside_small_calls<T>(client: &Client, trouble: impl Future<Output = T>) -> Outcome<T> {
    let is_over = Cell::new(false);
    let trouble = async {
        let outcome = trouble.await;
        is_over.set(true);
        Ok(outcome)
    };
    let small = async |task: u32| {
        for round in (0..).take_while(|_| !is_over.get()) {
            let called = lock_and_record(client, &format!("{task} {round}")).await;
            called.map_err(|error| format!("a small call failed: {error}"))?;
            sleep(millis(5)).await;
        }
        Outcome::Ok(())
    };
    Ok(tokio::try_join!(biased; trouble, try_join_all((0..4).map(small)))?.0)
}
