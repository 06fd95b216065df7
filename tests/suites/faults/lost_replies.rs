//! L2, L6 and L9: calls that reached Redis, and whose reply came late or never.

use distlock::{Client, ErrorKind};
use distlock_tests::{
    Rig, Then, admitted, assert_fails, eventually, line_up, millis, pass_through, secs,
};
use tokio::time::{sleep, timeout};

const BOTH_WAYS: [Then; 2] = [Then::Cut, Then::StaySilent];

async fn quick_to_give_up(rig: &Rig) -> Client {
    rig.proxied_client_with(|builder| builder.timeout(secs(1))).await
}

#[tokio::test]
async fn acquires_cancelled_before_their_reply_leave_no_lock_and_no_renewal() {
    let rig = Rig::start().await;
    let client = rig.proxied_client().await;
    rig.proxy.delay_replies(millis(20));
    rig.proxy.reset_commands();
    // One lock would outlast the test if it leaked, and the other would be seen renewing.
    for (name, ttl) in [("long", secs(60)), ("short", millis(600))] {
        for round in 0..50 {
            let lock = client.lock(format!("{name}_{}", round % 10)).ttl(ttl);
            drop(timeout(millis(5), lock.acquire()).await);
        }
    }
    assert!(rig.proxy.script_count() > 0);
    eventually("the client has fallen quiet", async || {
        rig.proxy.reset_commands();
        sleep(millis(600)).await;
        rig.proxy.script_count() == 0
    })
    .await;
    rig.until_clean().await;
}

#[tokio::test]
async fn an_acquire_cancelled_on_its_way_to_redis_leaves_no_lock() {
    let rig = Rig::start().await;
    let client = rig.proxied_client().await;
    let counter = async || rig.server.query::<u64>(&["GET", "distlock:token"]).await;
    let before = counter().await;
    rig.proxy.reset_commands();
    rig.proxy.delay_requests(millis(300));
    let waiter = line_up(client.lock("name"));
    eventually("the acquire is on its way", async || rig.proxy.script_count() > 0).await;
    // A release on another connection could now overtake the acquire.
    rig.proxy.heal();
    waiter.abort();
    drop(waiter.await);
    eventually("the acquire has arrived", async || counter().await > before).await;
    rig.until_clean().await;
}

#[tokio::test]
async fn an_acquire_whose_reply_is_lost_succeeds_and_one_release_frees_it() {
    for then in BOTH_WAYS {
        let rig = Rig::start().await;
        let client = quick_to_give_up(&rig).await;
        rig.proxy.drop_reply_to("{name}", then);
        let guard = client.lock("name").acquire().await.unwrap();
        assert_eq!(rig.proxy.dropped_replies(), 1);
        assert!(rig.has_lock("name").await);
        guard.release().await.unwrap();
        assert!(!rig.has_lock("name").await);
    }
}

#[tokio::test]
async fn an_acquire_that_gives_up_unanswered_leaves_no_lock() {
    let rig = Rig::start().await;
    let client = quick_to_give_up(&rig).await;
    rig.proxy.delay_replies(secs(60));
    let waiter = line_up(client.lock("name").ttl(secs(60)).wait(millis(100)));
    eventually("Redis has granted the lock", async || rig.has_lock("name").await).await;
    assert_fails(waiter.await.unwrap(), ErrorKind::Unavailable);
    rig.proxy.heal();
    rig.until_clean().await;
}

#[tokio::test]
async fn a_release_whose_reply_is_lost_is_ok_and_spares_the_successor() {
    for then in BOTH_WAYS {
        let rig = Rig::start().await;
        let guard = quick_to_give_up(&rig).await.lock("name").acquire().await.unwrap();
        let waiter = line_up(rig.direct_client().await.lock("name"));
        rig.until_queued("name", 1).await;
        rig.proxy.drop_reply_to("{name}", then);
        guard.release().await.unwrap_or_else(|error| panic!("{then:?}: {error}"));
        assert_eq!(rig.proxy.dropped_replies(), 1);
        admitted(waiter).await.release().await.unwrap();
    }
}

#[tokio::test]
async fn a_renewal_whose_reply_is_lost_is_retried() {
    let rig = Rig::start().await;
    let guard = rig.proxied_client().await.lock("name").ttl(secs(2)).acquire().await.unwrap();
    rig.proxy.drop_reply_to("{name}", Then::Cut);
    assert!(timeout(secs(3), guard.lost()).await.is_err());
    assert_eq!(rig.proxy.dropped_replies(), 1);
    guard.release().await.unwrap();
}

#[tokio::test]
async fn an_if_held_whose_reply_is_lost_is_indeterminate_and_not_sent_again() {
    for then in BOTH_WAYS {
        let rig = Rig::start().await;
        let client = quick_to_give_up(&rig).await;
        let guard = client.lock("name").acquire().await.unwrap();
        guard.if_held::<()>(redis::pipe().set("sold", 0)).await.unwrap();
        rig.proxy.drop_reply_to("sold", then);
        let outcome = guard.if_held::<()>(redis::pipe().incr("sold", 1)).await;
        assert_fails(outcome, ErrorKind::Indeterminate);
        drop(guard);
        pass_through(&client, "name").await;
        assert_eq!(rig.server.query::<u64>(&["GET", "sold"]).await, 1);
    }
}

#[tokio::test]
async fn an_unanswered_if_held_cannot_land_under_the_next_in_its_batch() {
    let rig = Rig::start().await;
    let client = rig.proxied_client().await;
    let sold = async || rig.server.query::<u64>(&["GET", "sold"]).await;
    // A batch is short-lived, so a slow round may miss it: hence several.
    for _ in 0..3 {
        let opener = client.lock("name").acquire().await.unwrap();
        opener.if_held::<()>(redis::pipe().set("sold", 0)).await.unwrap();
        let (first, second) = (line_up(client.lock("name")), line_up(client.lock("name")));
        opener.release().await.unwrap();
        let first = admitted(first).await;

        rig.proxy.reset_commands();
        rig.proxy.delay_requests(millis(300));
        let mut write = redis::pipe();
        write.incr("sold", 1);
        tokio::select! {
            biased;
            () = eventually("the write is on its way", async || rig.proxy.script_count() > 0) => {}
            outcome = first.if_held::<()>(&write) => outcome.unwrap(),
        }
        rig.proxy.heal();
        first.release().await.unwrap();

        let second = admitted(second).await;
        let on_entry = sold().await;
        sleep(millis(500)).await;
        assert_eq!(sold().await, on_entry, "a former holder wrote during this section");
        second.release().await.unwrap();
    }
}
