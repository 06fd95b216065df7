//! P5 and P7: fences whose tokens come from a store that forgets, or from different stores.

use distlock::{Client, ErrorKind, Lease};
use distlock_tests::{RedisServer, assert_fails, eventually, secs, soon};
use sqlx::{PgPool, PgTransaction};

use crate::support::{Outcome, Shop};

/// An open transaction that is fenced, and has added a row to the ledger.
async fn book_under(lease: &Lease, pool: &PgPool) -> Outcome<PgTransaction<'static>> {
    let mut tx = pool.begin().await?;
    lease.fence(&mut tx).await?;
    sqlx::raw_sql("insert into ledger (key) values ('')").execute(&mut *tx).await?;
    Ok(tx)
}

#[tokio::test]
async fn a_stale_holder_under_a_statement_timeout_does_not_end_the_later_one() -> Outcome {
    let shop = Shop::open().await?;
    shop.server.execute("alter database postgres set statement_timeout = 1500").await;
    let (pool, redis) = (shop.server.pool().await, RedisServer::start().await);
    let (one, other) = (Client::connect(redis.url()).await?, Client::connect(redis.url()).await?);
    let stale = one.lock("name").ttl(secs(3600)).acquire().await?;
    redis.query::<()>(&["FLUSHALL"]).await;
    let later = other.lock("name").acquire().await?;
    let open = book_under(&later, &pool).await?;

    assert!(stale.is_held());
    assert_fails(soon("it ends", stale.fence(&mut pool.begin().await?)).await, ErrorKind::Lost);
    open.commit().await?;
    assert_eq!(shop.rows().await, 1);
    Ok(())
}

#[tokio::test]
async fn one_name_in_two_redis_databases_is_refused_at_the_second_fence() -> Outcome {
    let (shop, redis) = (Shop::open().await?, RedisServer::start().await);
    let connect = |database: u8| Client::connect(format!("redis://{}/{database}", redis.address()));
    assert_second_is_refused(&shop, &connect(1).await?, &connect(2).await?).await
}

#[tokio::test]
async fn one_name_in_redis_and_then_postgres_is_refused_at_the_second_fence() -> Outcome {
    let (shop, redis) = (Shop::open().await?, RedisServer::start().await);
    assert_second_is_refused(&shop, &Client::connect(redis.url()).await?, &shop.client).await
}

#[tokio::test]
async fn one_name_in_postgres_and_then_redis_is_refused_at_the_second_fence() -> Outcome {
    let (shop, redis) = (Shop::open().await?, RedisServer::start().await);
    assert_second_is_refused(&shop, &shop.client, &Client::connect(redis.url()).await?).await
}

/// Whichever has the higher token, and whether the first transaction is open or committed.
async fn assert_second_is_refused(shop: &Shop, first: &Client, second: &Client) -> Outcome {
    let pool = shop.server.pool().await;
    for (name, has_later_token) in [("later", true), ("earlier", false)] {
        let take = async |client: &Client| client.lock(name).ttl(secs(3)).acquire().await;
        let (rival, holder);
        if has_later_token {
            (holder, rival) = (take(first).await?, take(second).await?);
        } else {
            (rival, holder) = (take(second).await?, take(first).await?);
        }
        let is_refused = async || {
            let fenced = soon("it ends", rival.fence(&mut pool.begin().await?)).await;
            let message = assert_fails(fenced, ErrorKind::Config);
            assert!(message.contains("prefix"), "{message}");
            Outcome::Ok(())
        };
        let open = book_under(&holder, &pool).await?;
        is_refused().await?;
        open.commit().await?;
        is_refused().await?;
        book_under(&holder, &pool).await?.commit().await?;
    }
    assert_eq!(shop.rows().await, 4);
    Ok(())
}

#[tokio::test]
async fn fences_in_redisson_mode_go_on_after_an_empty_restart() -> Outcome {
    let (shop, mut redis) = (Shop::open().await?, RedisServer::start().await);
    let connect = || Client::builder(redis.url()).redisson_compatible().connect();
    let (pool, client, other) = (shop.server.pool().await, connect().await?, connect().await?);
    let sell_five = async || {
        for _ in 0..5 {
            let guard = client.lock("seat").acquire().await?;
            book_under(&guard, &pool).await?.commit().await?;
            guard.release().await?;
        }
        Outcome::Ok(())
    };
    sell_five().await?;
    let stale = other.lock("seat").ttl(secs(3600)).acquire().await?;
    redis.restart_empty().await;
    eventually("the client is back", async || client.ping().await.is_ok()).await;

    sell_five().await?;
    assert_fails(stale.fence(&mut pool.begin().await?).await, ErrorKind::Lost);
    assert_eq!(shop.rows().await, 10);
    Ok(())
}
