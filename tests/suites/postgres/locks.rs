//! P3: locks around and inside transactional work.

use std::sync::atomic::{AtomicU32, Ordering};

use distlock::{Client, ErrorKind, Isolation};
use distlock_tests::{RedisServer, assert_fails, eventually, is_taken, millis, secs, soon};
use futures_util::future::try_join_all;

use crate::support::{Outcome, Shop, assert_refused, book, execute, once};

/// Reads the stock, and then writes it.
async fn sell() -> Outcome<bool> {
    let mut tx = distlock::transaction().await?;
    let left: i64 = sqlx::query_scalar("select remaining from stock").fetch_one(&mut *tx).await?;
    if left > 0 {
        sqlx::query("update stock set remaining = $1").bind(left - 1).execute(&mut *tx).await?;
        drop(tx);
        book().await?;
    }
    Ok(left > 0)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_flash_sale_is_exact_at_each_isolation_level() -> Outcome {
    let (shop, redis) = (Shop::open().await?, RedisServer::start().await);
    let clients = [shop.client.clone(), Client::connect(shop.server.url()).await?];
    let in_redis = Client::connect(redis.url()).await?;
    for level in [Isolation::ReadCommitted, Isolation::RepeatableRead, Isolation::Serializable] {
        for (is_inside, is_in_redis) in [(true, false), (false, false), (true, true)] {
            shop.server.execute("truncate ledger; update stock set remaining = 100").await;
            let claim = async |buyer: usize| -> Outcome<bool> {
                let (client, sale) =
                    (&clients[buyer % 2], format!("{level:?} {is_inside} {is_in_redis}"));
                let once = once(client, &format!("{sale} {buyer}")).isolation(level);
                let lock = if is_in_redis { &in_redis } else { client }.lock(sale).wait_forever();
                match is_inside {
                    true => once.run(async { lock.run(sell()).await? }).await,
                    false => lock.run(once.run(sell())).await?,
                }
            };
            let sold =
                try_join_all((0..200).map(claim)).await?.into_iter().filter(|&it| it).count();
            assert_eq!((sold, shop.rows().await), (100, 100), "{level:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn locks_are_held_until_the_transaction_ends_and_are_entered_again() -> Outcome {
    let shop = Shop::open().await?;
    let (client, other) = (&shop.client, Client::connect(shop.server.url()).await?);
    let (inside, once) = (AtomicU32::new(0), once(client, "key"));
    let sibling = async || {
        let alone = async {
            assert_eq!(inside.fetch_add(1, Ordering::SeqCst), 0);
            book().await?;
            inside.fetch_sub(1, Ordering::SeqCst);
            Outcome::Ok(distlock::current().map(|lease| lease.token()))
        };
        client.lock("run").run(alone).await?
    };
    let outliving = once.run(async {
        let (one, two) = tokio::try_join!(sibling(), sibling())?;
        assert_eq!((one, two), (sibling().await?, one));
        client.lock("guard").acquire().await?.release().await?;
        client.read_lock("read").run(async {}).await?;
        for name in ["run", "guard", "read"] {
            assert!(is_taken(&other, name).await, "{name}");
        }
        book().await
    });
    outliving.await?;
    assert_eq!(other.held().await?, []);
    assert_eq!(shop.server.number("select count(*) from distlock.fences").await, 2);
    Ok(())
}

#[tokio::test]
async fn a_guard_that_leaves_the_work_still_holds_its_lock() -> Outcome {
    let shop = Shop::open().await?;
    let (once, mut guard) = (once(&shop.client, "key"), None);
    once.run(async {
        guard = Some(shop.client.lock("name").acquire().await?);
        book().await
    })
    .await?;
    assert!(guard.as_ref().unwrap().is_held() && is_taken(&shop.client, "name").await);
    drop(guard);
    eventually("it is released", async || !is_taken(&shop.client, "name").await).await;
    Ok(())
}

#[tokio::test]
async fn nothing_commits_after_a_lease_has_ended() -> Outcome {
    let shop = Shop::open().await?;
    let (once, lock) =
        (once(&shop.client, "key"), shop.client.lock("name").ttl(secs(1)).renew(false));
    let outcome = once.run(async {
        let lease = lock.run(async { book().await.map(|_| distlock::current()) }).await??;
        lease.expect("it ran under the lock").lost().await;
        Ok(())
    });
    assert_refused(outcome.await, ErrorKind::Lost);
    assert_eq!(shop.rows().await, 0);
    Ok(())
}

#[tokio::test]
async fn a_lock_outlasts_a_commit_that_goes_unanswered() -> Outcome {
    let shop = Shop::open().await?;
    let slow_commit = "
        create function slow() returns trigger language plpgsql as $$ begin perform pg_sleep(600); return null; end $$;
        create constraint trigger slow after insert on ledger initially deferred for each row execute function slow()";
    shop.server.execute(slow_commit).await;
    let ((proxy, client), redis) = (shop.proxied_client().await?, RedisServer::start().await);
    // A permit has no fence to fall back on.
    let permit = Client::connect(redis.url()).await?.semaphore("name", 1).wait_forever();
    let once = once(&client, "key");
    let first = async { permit.run(once.run(book())).await? };
    let next = async {
        shop.until_backend("PgSleep").await;
        proxy.refuse();
        assert!(permit.clone().wait(millis(500)).acquire().await.is_err());
        proxy.heal();
        let committing = "select count(*) from pg_stat_activity where wait_event = 'PgSleep' and query = 'COMMIT'";
        permit.run(shop.server.number(committing)).await
    };
    let (first, still_committing) = tokio::join!(first, next);
    assert_refused(first, ErrorKind::Indeterminate);
    assert_eq!((still_committing?, shop.rows().await), (0, 0));
    Ok(())
}

#[tokio::test]
async fn a_lock_is_refused_where_statements_could_come_before_it() -> Outcome {
    let shop = Shop::open().await?;
    let client = &shop.client;
    once(client, "guard")
        .run(async {
            let _tx = distlock::transaction().await?;
            assert!(
                assert_fails(client.lock("a").acquire().await, ErrorKind::Config).contains("drop")
            );
            client.read_lock("a").run(async { Outcome::Ok(()) }).await?
        })
        .await?;

    shop.server
        .execute("alter database postgres set default_transaction_isolation = 'repeatable read'")
        .await;
    let client = &Client::connect(shop.server.url()).await?;
    once(client, "snapshot")
        .run(async {
            client.lock("a").run(execute("select 1")).await??;
            assert_fails(client.read_lock("b").acquire().await, ErrorKind::Config);
            client.lock("a").run(book()).await?
        })
        .await
        .map(drop)
}

#[tokio::test]
async fn a_holder_gets_a_connection_while_its_waiters_hold_locks_of_their_own() -> Outcome {
    let shop = Shop::open().await?;
    let (client, hot) = (&shop.client, shop.client.lock("hot").wait_forever());
    let write_then_lock = async |user: u32| {
        let once = once(client, &user.to_string());
        let work = once.run(async {
            book().await?;
            hot.run(async { Outcome::Ok(0) }).await?
        });
        client.lock(format!("user_{user}")).run(work).await?
    };
    let (has_lock, locked) = tokio::sync::oneshot::channel();
    let once = once(client, "holder");
    let holder = hot.run(once.run(async {
        _ = has_lock.send(());
        let open = "select count(*) from pg_stat_activity where state = 'idle in transaction'";
        eventually("the pool is full", async || shop.server.number(open).await >= 10).await;
        book().await
    }));
    let waiters = async {
        _ = locked.await;
        try_join_all((0..14).map(write_then_lock)).await
    };
    let (held, waited) = tokio::join!(holder, waiters);
    held??;
    waited?;
    assert_eq!(shop.rows().await, 15);
    Ok(())
}

#[tokio::test]
async fn a_renewal_that_committed_after_the_next_grant_is_not_renewed_again() -> Outcome {
    let shop = Shop::open().await?;
    let guard = shop.client.lock("seat").ttl(secs(3)).acquire().await?;
    let next_grant = "
        insert into distlock.holders
        select prefix, name, token + tokens, 1, gen_random_uuid(), owner, round, mode, ttl, deadline * 2, label
        from distlock.holders";
    shop.server.execute(next_grant).await;
    soon("the earlier holder is told", guard.lost()).await;
    assert!(!guard.is_held());
    Ok(())
}
