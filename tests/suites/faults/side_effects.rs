//! A call that fails, or a notice that is missed, must not leave something else behind.

use std::time::Duration;

use distlock::ErrorKind;
use distlock_tests::{Rig, assert_fails, eventually, lock_key, secs, soon};
use futures_util::future::try_join_all;

#[tokio::test]
async fn a_grant_that_redis_refused_to_store_is_not_announced() {
    let rig = Rig::start().await;
    let holder = rig.direct_client().await.lock("coupon").acquire().await.unwrap();
    let lock = rig.direct_client().await.lock("coupon").wait_forever();
    let waiter = tokio::spawn(async move { lock.acquire().await });
    rig.until_queued("coupon", 1).await;

    rig.server.query::<()>(&["CONFIG", "SET", "min-replicas-to-write", "1"]).await;
    rig.server.query::<()>(&["CONFIG", "RESETSTAT"]).await;
    assert!(assert_fails(holder.release().await, ErrorKind::Unavailable).contains("NOREPLICAS"));
    let calls: String = rig.server.query(&["INFO", "commandstats"]).await;
    assert!(!calls.contains("cmdstat_publish"), "{calls}");

    rig.server.query::<()>(&["CONFIG", "SET", "min-replicas-to-write", "0"]).await;
    let guard = soon("the waiter gets in", waiter).await.unwrap().unwrap();
    guard.if_held::<()>(distlock::redis::pipe().set("stock", 1)).await.unwrap();
}

#[tokio::test]
async fn a_holder_that_missed_its_revocation_learns_of_it_on_reconnecting() {
    let rig = Rig::start().await;
    let lock = rig.proxied_client().await.lock("coupon").ttl(Duration::from_secs(3600));
    let guard = lock.acquire().await.unwrap();
    rig.proxy.refuse_pubsub();
    rig.proxy.cut_pubsub();
    assert!(rig.direct_client().await.force_release("coupon").await.unwrap());

    rig.proxy.heal();
    soon("the holder learns of its loss", guard.lost()).await;
}

#[tokio::test]
async fn acquires_that_were_never_sent_are_not_withdrawn() {
    let mut rig = Rig::start().await;
    let client = rig.direct_client().await;
    rig.server.stop();
    eventually("the client has seen its connection close", async || client.ping().await.is_err())
        .await;
    for name in 0..20 {
        let refused = client.lock(name.to_string()).try_acquire().await;
        assert!(assert_fails(refused, ErrorKind::Unavailable).contains("refused"));
    }

    rig.server.restart_empty().await;
    client.shutdown().await;
    let calls: String = rig.server.query(&["INFO", "commandstats"]).await;
    // A withdrawal reads its lock. The script that begins the new server's pause does not.
    assert!(!calls.contains("cmdstat_get") && !calls.contains("cmdstat_mget"), "{calls}");
}

#[tokio::test]
async fn operations_on_one_lock_that_travel_together_write_it_twice_at_most() {
    let rig = Rig::start().await;
    let semaphore = rig.proxied_client().await.semaphore("exports", 100);
    let permits = try_join_all((0..100).map(|_| semaphore.acquire())).await.unwrap();
    rig.server.query::<()>(&["CONFIG", "RESETSTAT"]).await;

    try_join_all(permits.into_iter().map(|permit| permit.release())).await.unwrap();
    let calls: String = rig.server.query(&["INFO", "commandstats"]).await;
    let count = |command: &str| -> u32 {
        let after = calls.split_once(&format!("cmdstat_{command}:calls="));
        after.map_or(0, |(_, rest)| rest.split(',').next().unwrap().parse().unwrap())
    };
    assert!(count("evalsha") < 50 && count("set") <= 2 * count("evalsha"), "{calls}");
    rig.until_clean().await;
}

#[tokio::test]
async fn a_fixed_lease_on_several_names_is_lost_when_a_write_finds_one_gone() {
    let rig = Rig::start().await;
    let lock = rig.direct_client().await.lock_all(["a", "b"]).ttl(secs(600)).renew(false);
    let guard = lock.acquire().await.unwrap();
    rig.server.query::<()>(&["DEL", &lock_key("distlock", "b")]).await;
    assert_fails(guard.if_held::<()>(redis::pipe().set("stock", 1)).await, ErrorKind::Lost);
    soon("the holder knows", guard.lost()).await;
}

#[tokio::test]
async fn a_foreign_value_at_the_token_counter_is_reported_and_left_alone() {
    const COUNTER: &str = "distlock:token";
    let rig = Rig::start().await;
    let client = rig.direct_client().await;
    for write in [&["SET", COUNTER, "mine"][..], &["HSET", COUNTER, "a", "1"]] {
        rig.server.query::<()>(&["DEL", COUNTER]).await;
        rig.server.query::<()>(write).await;
        let before: Vec<u8> = rig.server.query(&["DUMP", COUNTER]).await;
        assert_fails(client.lock("name").acquire().await, ErrorKind::Config);
        assert_eq!(rig.server.query::<Vec<u8>>(&["DUMP", COUNTER]).await, before);
    }
}

#[tokio::test]
async fn a_refused_release_does_not_fail_the_grant_that_travels_with_it() {
    let rig = Rig::start().await;
    let client = rig.direct_client().await;
    let (first, second) = (client.lock("first").acquire().await.unwrap(), client.lock("second"));
    rig.server.query::<()>(&["ACL", "SETUSER", "default", "-del"]).await;
    for rule_on_newer_servers in ["-delex", "-delifeq"] {
        _ = rig.server.try_query::<()>(&["ACL", "SETUSER", "default", rule_on_newer_servers]).await;
    }
    let (granted, released) = tokio::join!(second.acquire(), first.release());
    assert_fails(released, ErrorKind::Config);
    assert_eq!(rig.server.query::<u64>(&["GET", "distlock:token"]).await, granted.unwrap().token());
}

/// The general path gives the same answers, so only its commands show that it was taken.
#[tokio::test]
async fn a_lock_that_nobody_else_wants_takes_the_quick_path() -> Result<(), distlock::Error> {
    let rig = Rig::start().await;
    let lock = rig.direct_client().await.lock("name");
    rig.server.query::<()>(&["CONFIG", "RESETSTAT"]).await;
    lock.run(async {}).await?;
    let calls: String = rig.server.query(&["INFO", "commandstats"]).await;
    // Of the token counter. The general path also reads the lock.
    assert!(
        calls.contains("cmdstat_time:calls=1,") && calls.contains("cmdstat_get:calls=1,"),
        "{calls}"
    );
    Ok(())
}
