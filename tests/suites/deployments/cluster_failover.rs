//! Following a failover in Cluster.

use distlock::Client;
use distlock_tests::{Cluster, Setup, admitted, eventually, line_up, pass_through, secs};

use crate::support::{charge, connect, once_available, steady, until_notified, until_waiting};

#[tokio::test]
async fn a_replicated_lock_outlives_the_primary_that_was_the_only_seed() {
    let mut cluster = Cluster::start_with(&Setup::default()).await;
    let seed =
        format!("redis+cluster://{}", cluster.nodes[cluster.primary_of("name").await].address());
    let client = Client::builder(&seed).min_replicas(1).connect().await.unwrap();
    let rival = connect(&seed).await;
    let guard = client.lock("name").ttl(secs(120)).acquire().await.unwrap();
    let waiter = line_up(rival.lock("name").wait_forever());
    until_waiting(&client, "name").await;

    let dead = cluster.kill_primary_of("name").await;
    eventually("the client finds the new primary", async || client.ping().await.is_ok()).await;
    let newcomer = connect(&cluster.url()).await.lock("name");
    assert!(once_available(async || newcomer.try_acquire().await).await.unwrap().is_none());
    guard.if_held::<()>(redis::pipe().set("name", 1)).await.unwrap();
    let token = guard.token();
    guard.release().await.unwrap();
    let guard = admitted(waiter).await;
    assert!(guard.token() > token);
    guard.release().await.unwrap();
    until_notified(&rival, &client, "name").await;

    cluster.restart(dead).await;
    pass_through(&client, "name").await;
}

#[tokio::test]
async fn a_planned_failover_loses_nothing() {
    let cluster = Cluster::start_with(&steady()).await;
    let client = Client::builder(cluster.url()).min_replicas(1).connect().await.unwrap();
    let guard = client.lock("name").acquire().await.unwrap();
    assert_eq!(charge(&client, "key", 1).await.unwrap(), 1);
    cluster.fail_over("name").await;
    assert_eq!(client.held().await.unwrap().len(), 1);
    assert_eq!(guard.if_held::<(u64,)>(redis::pipe().incr("name", 1)).await.unwrap(), (1,));
    let token = guard.token();
    guard.release().await.unwrap();
    assert!(pass_through(&client, "name").await > token);
    assert_eq!(charge(&client, "key", 2).await.unwrap(), 1);
}
