//! A timer that an open transaction has set for the first time, and that nobody else can see yet.

use distlock::ErrorKind;
use distlock_tests::{assert_fails, secs};
use sqlx::Row;

use crate::support::{Outcome, Shop};

#[tokio::test]
async fn unschedule_does_not_miss_it() -> Outcome {
    let shop = Shop::open().await?;
    let (queue, pool) = (shop.client.queue::<u8>("timeouts"), shop.server.pool().await);
    let (mut ordered, mut paid) = (pool.begin().await?, pool.begin().await?);
    queue.within(&mut ordered).schedule("order", &1, secs(600)).await?;
    assert_fails(queue.unschedule("order").await, ErrorKind::Unavailable);

    let mut within_paid = queue.within(&mut paid);
    let (was_there, committed) = tokio::join!(within_paid.unschedule("order"), async {
        shop.until_backend("transactionid").await;
        ordered.commit().await
    });
    committed?;
    assert!(was_there?);
    paid.commit().await?;
    assert_eq!(shop.server.number("select count(*) from distlock.messages").await, 0);
    Ok(())
}

#[tokio::test]
async fn a_process_of_the_release_is_refused_and_does_not_wait_for_it() -> Outcome {
    let shop = Shop::open().await?;
    let (queue, pool) = (shop.client.queue::<u8>("timeouts"), shop.server.pool().await);
    let mut ordered = pool.begin().await?;
    queue.within(&mut ordered).schedule("order", &1, secs(600)).await?;
    let its_call = "
        set local statement_timeout = '20s';
        select distlock.send(
            row('distlock', gen_random_uuid(), ''), 'timeouts', distlock.clock(), 1, 0, 0, 'order', '2'
        )";
    assert_eq!(shop.server.execute(its_call).await[0].get::<Vec<i64>, _>(0), [-1]);
    Ok(())
}
