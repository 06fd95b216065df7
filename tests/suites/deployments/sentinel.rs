//! Following a Sentinel failover.

use distlock::{Client, ErrorKind};
use distlock_tests::{
    PATIENCE, Proxy, Sentinel, Setup, admitted, assert_fails, eventually, line_up, lock_key,
    pass_through, secs, soon, start,
};

use crate::support::{charge, connect, once_available, steady, until_notified, until_waiting};

#[tokio::test]
async fn a_replicated_lock_and_result_outlive_the_primary() {
    let mut deployment = Sentinel::start().await;
    let client = Client::builder(deployment.url()).min_replicas(1).connect().await.unwrap();
    let rival = connect(&deployment.url()).await;
    let guard = client.lock("name").ttl(secs(120)).acquire().await.unwrap();
    assert_eq!(charge(&client, "key", 1).await.unwrap(), 1);
    let waiter = line_up(rival.lock("name").wait_forever());
    until_waiting(&client, "name").await;

    let dead = deployment.kill_primary().await;
    eventually("the client finds the new primary", async || client.ping().await.is_ok()).await;
    let newcomer = connect(&deployment.url()).await.lock("name");
    assert!(once_available(async || newcomer.try_acquire().await).await.unwrap().is_none());
    assert_eq!(charge(&rival, "key", 2).await.unwrap(), 1);
    guard.if_held::<()>(redis::pipe().set("stock", 1)).await.unwrap();
    let token = guard.token();
    guard.release().await.unwrap();
    assert!(admitted(waiter).await.token() > token);
    until_notified(&rival, &rival, "other").await;

    deployment.restart(dead).await;
    pass_through(&client, "replicated again").await;
}

#[tokio::test]
async fn a_lock_that_dies_with_the_primary_is_lost_and_tokens_still_rise() {
    let mut deployment = Sentinel::start().await;
    let (client, rival) = (connect(&deployment.url()).await, connect(&deployment.url()).await);
    let guard = client.lock("name").ttl(secs(120)).acquire().await.unwrap();
    // What a replica that lags would have: neither the lock nor the counter.
    let replica = &deployment.nodes[1].server;
    eventually("the lock is replicated", async || replica.keys("*").await.len() == 2).await;
    replica.query::<()>(&["CONFIG", "SET", "replica-read-only", "no"]).await;
    replica.query::<()>(&["FLUSHALL"]).await;

    deployment.kill_primary().await;
    let successor = rival.lock("name").wait(secs(30)).acquire().await.unwrap();
    assert!(successor.token() > guard.token());
    assert_fails(guard.if_held::<()>(redis::pipe().set("stock", 1)).await, ErrorKind::Lost);
    soon("the old holder knows", guard.lost()).await;
}

#[tokio::test]
async fn clients_leave_an_old_primary_that_still_takes_writes() {
    let deployment = Sentinel::start_with(&steady()).await;
    let (client, rival) = (connect(&deployment.url()).await, connect(&deployment.url()).await);
    pass_through(&client, "name").await;
    // Keeps the sentinels from demoting it, or closing its connections.
    let old = &deployment.nodes[0].server;
    old.query::<()>(&["ACL", "SETUSER", "default", "-slaveof", "-replicaof", "-client"]).await;
    deployment.fail_over().await;
    eventually("locks go to the new primary", async || {
        let _guard = client.lock("name").acquire().await.unwrap();
        deployment.nodes[1].server.query(&["EXISTS", &lock_key("distlock", "name")]).await
    })
    .await;
    assert!(deployment.nodes[0].is_primary().await);
    until_notified(&rival, &client, "other").await;
}

#[tokio::test]
async fn a_holder_keeps_its_lock_when_the_old_primary_becomes_a_replica() {
    let deployment = Sentinel::start_with(&steady()).await;
    let client = Client::builder(deployment.url()).min_replicas(1).connect().await.unwrap();
    let guard = client.lock("name").ttl(secs(20)).acquire().await.unwrap();
    deployment.fail_over().await;
    deployment.settle().await;
    let (primary, key) = (&deployment.nodes[1].server, lock_key("distlock", "name"));
    let mut least = i64::MAX;
    eventually("the lease is renewed on the new primary", async || {
        let left = primary.query(&["PTTL", &key]).await;
        left > std::mem::replace(&mut least, left)
    })
    .await;
    guard.release().await.unwrap();
    pass_through(&client, "name").await;
}

#[tokio::test]
async fn locks_go_on_without_the_sentinels_while_connections_last() {
    let mut deployment = Sentinel::start_with(&steady()).await;
    let client = connect(&deployment.url()).await;
    deployment.sentinels.iter_mut().for_each(|sentinel| sentinel.server.stop());
    pass_through(&client, "name").await;
}

#[tokio::test]
async fn a_look_up_has_the_whole_of_the_clients_timeout() {
    let deployment = Sentinel::start_with(&Setup { proxied: true, ..steady() }).await;
    let proxy = deployment.nodes[0].proxy.as_ref().unwrap();
    proxy.silence();
    let connecting = start(Client::builder(deployment.url()).timeout(PATIENCE).connect());
    tokio::time::sleep(secs(2)).await;
    proxy.heal();
    pass_through(&connecting.await.unwrap().unwrap(), "name").await;
}

#[tokio::test]
async fn a_short_lease_is_renewed_though_the_first_sentinel_is_silent() {
    let deployment = Sentinel::start_with(&steady()).await;
    let silent = Proxy::start(deployment.sentinels[0].server.address());
    silent.silence();
    let url = deployment.url().replace("://", &format!("://{},", silent.address()));
    let client = Client::builder(url).timeout(secs(5)).connect().await.unwrap();
    let guard = client.lock("name").ttl(secs(3)).acquire().await.unwrap();
    assert!(tokio::time::timeout(secs(4), guard.lost()).await.is_err());
}
