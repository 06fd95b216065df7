//! P4: PgBouncer in transaction mode.

use distlock::{Client, ErrorKind};
use distlock_tests::{PgBouncer, capture_logs, millis, secs, soon};
use futures_util::future::try_join_all;
use sqlx::postgres::PgPool;

use crate::support::{Outcome, Shop, assert_refused, book, once};

#[tokio::test]
async fn a_saturated_pooler_holds_up_no_renewal_release_duplicate_or_replay() -> Outcome {
    let shop = Shop::open().await?;
    let pooler = PgBouncer::start(&shop.server, 2).await;
    for (rows, direct) in [(20, pooler.second_url()), (40, shop.server.url())] {
        let pool = PgPool::connect(&pooler.url()).await?;
        let client = Client::builder(pool.clone())
            .prefix(rows.to_string())
            .direct_url(direct)
            .connect()
            .await?;
        let queue = client.queue::<u8>("unpaid");
        let work = async || {
            queue.within(&mut *distlock::transaction().await?).send(&1).await?;
            client.lock("ledger").run(book()).await?
        };
        for key in 0..20 {
            once(&client, &key.to_string()).run(work()).await?;
        }

        let saturating = try_join_all([pool.begin(), pool.begin()]).await?;
        let guard = client.lock("name").ttl(millis(1500)).acquire().await?;
        let starved = once(&client, "starved");
        let duplicate = async {
            while starved.inspect().await?.is_none() {}
            Ok(assert_refused(starved.run(book()).await, ErrorKind::InProgress))
        };
        let (starved, duplicate): (_, Outcome<_>) = tokio::join!(starved.run(book()), duplicate);
        assert_refused(starved, ErrorKind::Unavailable);
        duplicate?;
        once(&client, "0").run(book()).await?;
        guard.release().await?;
        drop(saturating);
        assert_eq!((shop.rows().await, queue.counts().await?.ready), (rows, 20));
    }
    Ok(())
}

#[tokio::test]
async fn where_listen_does_not_work_there_is_one_warning_and_waiters_poll() -> Outcome {
    let shop = Shop::open().await?;
    let pooler = PgBouncer::start(&shop.server, 2).await;
    let (client, logs) = capture_logs(Client::connect(pooler.url())).await;
    assert!(matches!(logs.warnings()[..], [one] if one.contains("poll")), "{logs:?}");
    let (guard, lock) =
        (shop.client.lock("name").acquire().await?, client?.lock("name").wait(secs(600)));
    let (waited, released) =
        tokio::join!(biased; soon("it gets in", lock.run(async {})), guard.release());
    Ok(waited.and(released)?)
}
