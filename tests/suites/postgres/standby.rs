//! P1: nobody is told of what a failover could lose.

use distlock::ErrorKind;
use distlock_tests::{eventually, secs};

use crate::support::{Outcome, Shop, assert_refused, book, once};

#[tokio::test]
async fn a_commit_that_the_standby_lacks_is_neither_reported_nor_replayed() -> Outcome {
    for end_its_wait in ["pg_terminate_backend", "pg_cancel_backend"] {
        let mut shop = Shop::open().await?;
        let (standby, link) = shop.server.add_standby().await;
        let (guard, once) =
            (shop.client.lock("name").ttl(secs(3600)).acquire().await?, once(&shop.client, "key"));
        let first = once.run(async {
            link.refuse();
            book().await
        });
        let operator = async {
            let end = format!(
                "select count({end_its_wait}(pid)) from pg_stat_activity \
                 where query = 'COMMIT' and wait_event = 'SyncRep'"
            );
            eventually("the commit waits", async || shop.server.number(&end).await > 0).await;
        };
        assert_refused(tokio::join!(first, operator).0, ErrorKind::Indeterminate);
        // Lets go of the calls that wait behind the standby, so that the replay is what is tested.
        shop.server.execute("select pg_terminate_backend(pid) from pg_stat_activity where wait_event = 'SyncRep'").await;
        assert_eq!(shop.rows().await, 1);
        assert_refused(once.run(book()).await, ErrorKind::Unavailable);

        shop.server.fail_over_to(standby).await;
        assert_eq!(shop.rows().await, 0);
        eventually("the client is back", async || shop.client.ping().await.is_ok()).await;
        shop.server.execute("update distlock.claims set until = 0, retain = 1e18").await;
        once.run(book()).await?;
        assert_eq!(shop.rows().await, 1);
        assert_eq!(
            shop.client.inspect("name").await?.map(|it| it.holders[0].token),
            Some(guard.token())
        );
    }
    Ok(())
}
