//! L2, L4, L5 and L9: Redis is silent, down or restarted.

use std::future::pending;

use distlock::ErrorKind;
use distlock_tests::{
    Rig, admitted, assert_fails, eventually, line_up, millis, pass_through, secs, soon, within,
};
use tokio::time::{Instant, sleep, timeout};

#[tokio::test]
async fn a_holder_cut_off_from_redis_stops_before_its_lease_ends_there() {
    let rig = Rig::start().await;
    let client = rig.proxied_client().await;
    // A lease counted from the reply would now outlast the server's.
    rig.proxy.delay_replies(millis(400));
    let guard = client.lock("name").ttl(secs(2)).acquire().await.unwrap();
    rig.proxy.silence();
    eventually("the lease ends in Redis", async || !rig.has_lock("name").await).await;
    assert!(!guard.is_held());
    soon("the holder is told", guard.lost()).await;
}

#[tokio::test]
async fn silence_under_a_body_ends_it_as_lost() {
    let rig = Rig::start().await;
    let lock = rig.proxied_client().await.lock("name").ttl(secs(1));
    let body = async {
        rig.proxy.silence();
        pending::<()>().await;
    };
    assert_fails(soon("the run ends", lock.run(body)).await, ErrorKind::Lost);
}

#[tokio::test]
async fn a_finished_body_keeps_its_value_when_the_release_fails() {
    let rig = Rig::start().await;
    let client = rig.proxied_client_with(|builder| builder.timeout(secs(1))).await;
    let body = async {
        rig.proxy.refuse();
        "finished"
    };
    let lock = client.lock("name").ttl(secs(60));
    assert_eq!(soon("the run ends", lock.run(body)).await.unwrap(), "finished");
    assert!(rig.has_lock("name").await);
    rig.proxy.heal();
    rig.until_clean().await;
}

#[tokio::test]
async fn a_holder_rides_out_an_outage_shorter_than_its_lease() {
    let rig = Rig::start().await;
    let guard = rig.proxied_client().await.lock("name").ttl(secs(6)).acquire().await.unwrap();
    rig.proxy.refuse();
    // The first renewal falls due in here.
    sleep(millis(2300)).await;
    rig.proxy.heal();
    assert!(timeout(secs(5), guard.lost()).await.is_err());
    guard.release().await.unwrap();
}

#[tokio::test]
async fn an_acquire_is_unavailable_when_its_wait_ends_and_the_client_recovers() {
    let mut rig = Rig::start().await;
    let client = rig.direct_client().await;
    rig.server.stop();
    let (began, mut ran) = (Instant::now(), false);
    let lock = client.lock("name").wait(secs(1));
    assert_fails(
        soon("the wait ends", lock.run(async { ran = true })).await,
        ErrorKind::Unavailable,
    );
    assert!(began.elapsed() >= secs(1));
    assert!(!ran);
    assert_fails(soon("the call ends", lock.try_acquire()).await, ErrorKind::Unavailable);

    let waiter = line_up(client.lock("name").wait_forever());
    rig.server.restart_empty().await;
    assert!(admitted(waiter).await.is_held());
}

#[tokio::test]
async fn every_waiter_in_a_line_hears_of_an_outage_as_unavailable() {
    let rig = Rig::start().await;
    let _guard = rig.direct_client().await.lock("name").acquire().await.unwrap();
    let client = rig.proxied_client().await;
    let waiters: Vec<_> = (0..3).map(|_| line_up(client.lock("name").wait(secs(3)))).collect();
    rig.until_queued("name", 1).await;
    rig.proxy.refuse();
    for waiter in waiters {
        assert_fails(soon("the wait ends", waiter).await.unwrap(), ErrorKind::Unavailable);
    }
}

#[tokio::test]
async fn every_call_to_a_silent_server_is_bounded() {
    let rig = Rig::start().await;
    let client = rig.proxied_client_with(|builder| builder.timeout(secs(1))).await;
    let writer = client.lock("writer").acquire().await.unwrap();
    let releaser = client.lock("releaser").acquire().await.unwrap();
    rig.proxy.silence();
    let (lock, mut write) = (client.lock("name").wait(millis(100)), redis::pipe());
    write.set("key", 1);
    let calls = async {
        let write = writer.if_held::<()>(&write);
        tokio::join!(write, lock.acquire(), lock.try_acquire(), releaser.release())
    };
    let (written, acquired, tried, released) = within(secs(8), "the calls end", calls).await;
    assert_fails(written, ErrorKind::Indeterminate);
    assert_fails(acquired, ErrorKind::Unavailable);
    assert_fails(tried, ErrorKind::Unavailable);
    assert!(released.is_err());
    drop(writer);
    soon("the shutdown ends", client.shutdown()).await;
}

#[tokio::test]
async fn a_restart_without_data_ends_the_lease_and_tokens_still_rise() {
    let mut rig = Rig::start().await;
    let client = rig.direct_client().await;
    let before = client.lock("name").ttl(secs(3)).acquire().await.unwrap();
    rig.server.restart_empty().await;
    assert!(pass_through(&rig.direct_client().await, "name").await > before.token());
    soon("the holder is told", before.lost()).await;
    assert!(pass_through(&client, "name").await > before.token());
}

#[tokio::test]
async fn a_restart_with_data_keeps_the_holder_and_its_waiter() {
    let mut rig = Rig::start().await;
    let guard = rig.direct_client().await.lock("name").acquire().await.unwrap();
    let waiter = line_up(rig.direct_client().await.lock("name").wait_forever());
    rig.until_queued("name", 1).await;
    rig.server.restart_with_data().await;
    let kept = rig.direct_client().await.inspect("name").await.unwrap();
    assert_eq!(kept.map(|lock| lock.holders[0].token), Some(guard.token()));
    guard.release().await.unwrap();
    assert!(admitted(waiter).await.is_held());
}

#[tokio::test]
async fn flushed_scripts_are_sent_again() {
    let rig = Rig::start().await;
    let guard = rig.proxied_client().await.lock("name").acquire().await.unwrap();
    for _ in 0..2 {
        guard.if_held::<()>(redis::pipe().incr("sold", 1)).await.unwrap();
        rig.server.query::<()>(&["SCRIPT", "FLUSH"]).await;
    }
    guard.release().await.unwrap();
    assert_eq!(rig.server.query::<u64>(&["GET", "sold"]).await, 2);
}

#[tokio::test]
async fn a_server_out_of_memory_still_renews_and_releases() {
    let rig = Rig::start().await;
    let guard = rig.direct_client().await.lock("name").ttl(secs(3)).acquire().await.unwrap();
    rig.server.query::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await;
    assert!(timeout(secs(4), guard.lost()).await.is_err());
    guard.release().await.unwrap();
    assert!(!rig.has_lock("name").await);
}
