//! P5: a fence in the user's own transaction.

use distlock::{Client, ErrorKind};
use distlock_tests::{Postgres, RedisServer, assert_fails, secs, soon};
use sqlx::{Postgres as Driver, Transaction};

use crate::support::{Outcome, Shop};

async fn book(tx: &mut Transaction<'_, Driver>) -> sqlx::Result<()> {
    sqlx::raw_sql("insert into ledger (key) values ('')").execute(&mut **tx).await.map(drop)
}

#[tokio::test]
async fn a_holder_that_does_not_know_of_its_loss_cannot_commit() -> Outcome {
    let (shop, redis) = (Shop::open().await?, RedisServer::start().await);
    let (pool, (one, other)) = (
        shop.server.pool().await,
        tokio::try_join!(Client::connect(redis.url()), Client::connect(redis.url()))?,
    );
    let stale = one.lock_all(["b", "a"]).ttl(secs(3600)).acquire().await?;
    redis.query::<()>(&["FLUSHALL"]).await;
    let later = other.lock("b").acquire().await?;
    for _ in 0..2 {
        let mut tx = pool.begin().await?;
        later.fence(&mut tx).await?;
        book(&mut tx).await?;
        tx.commit().await?;
    }

    let mut tx = pool.begin().await?;
    assert!(stale.is_held());
    assert_fails(stale.fence(&mut tx).await, ErrorKind::Lost);
    assert!(book(&mut tx).await.is_err());
    tx.commit().await?;
    assert_eq!(shop.rows().await, 2);

    // The sweep of its row does not let the old token back in.
    shop.server
        .execute(
            "update distlock.fences set fenced_at = 0; select distlock.sweep_table('fences', distlock.clock())",
        )
        .await;
    assert_eq!(shop.server.number("select count(*) from distlock.fences").await, 0);
    assert_fails(stale.fence(&mut pool.begin().await?).await, ErrorKind::Lost);
    Ok(later.fence(&mut pool.begin().await?).await?)
}

#[tokio::test]
async fn a_later_holder_waits_for_an_earlier_transaction_and_then_ends_it() -> Outcome {
    let shop = Shop::open().await?;
    let pool = shop.server.pool().await;
    for (ttl, commits) in [(secs(3600), true), (secs(2), false)] {
        let lock = shop.client.lock("name").ttl(ttl);
        let (guard, mut earlier) = (lock.acquire().await?, pool.begin().await?);
        guard.fence(&mut earlier).await?;
        book(&mut earlier).await?;
        guard.release().await?;

        let (guard, mut later) = (lock.acquire().await?, pool.begin().await?);
        if commits {
            let commit = async {
                shop.until_backend("advisory").await;
                earlier.commit().await
            };
            let (fenced, committed) = tokio::join!(guard.fence(&mut later), commit);
            fenced?;
            committed?;
        } else {
            soon("the fence is up", guard.fence(&mut later)).await?;
            assert!(earlier.commit().await.is_err());
        }
        later.commit().await?;
        guard.release().await?;
        assert_eq!(shop.rows().await, 1);
    }
    Ok(())
}

#[tokio::test]
async fn a_fence_needs_an_exclusive_lock_and_the_schema() -> Outcome {
    let (server, client) = (Postgres::start().await, Client::connect("memory://").await?);
    let (pool, guard) = (server.pool().await, client.lock("name").acquire().await?);
    assert!(
        assert_fails(guard.fence(&mut pool.begin().await?).await, ErrorKind::Config)
            .contains("migrate")
    );
    distlock::postgres::migrate(&pool).await?;
    guard.fence(&mut pool.begin().await?).await?;
    for shared in [client.read_lock("read"), client.semaphore("permits", 1)] {
        let mut tx = pool.begin().await?;
        assert_fails(shared.acquire().await?.fence(&mut tx).await, ErrorKind::Config);
        assert!(sqlx::raw_sql("select 1").execute(&mut *tx).await.is_err());
    }
    Ok(())
}

#[tokio::test]
async fn a_fence_ends_an_earlier_holder_under_a_statement_timeout_but_never_its_own() -> Outcome {
    let shop = Shop::open_with(&["statement_timeout=1500"]).await?;
    let (pool, lock) = (shop.server.pool().await, shop.client.lock("name").ttl(secs(4)));
    let (guard, mut earlier) = (lock.acquire().await?, pool.begin().await?);
    guard.fence(&mut earlier).await?;
    assert_fails(guard.fence(&mut pool.begin().await?).await, ErrorKind::Unavailable);
    book(&mut earlier).await?;
    guard.release().await?;

    let (guard, mut later) = (lock.acquire().await?, pool.begin().await?);
    guard.fence(&mut later).await?;
    assert!(earlier.commit().await.is_err());
    assert_fails(
        guard.fence(&mut sqlx::Acquire::begin(&mut later).await?).await,
        ErrorKind::Config,
    );
    Ok(())
}
