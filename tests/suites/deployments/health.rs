//! C1 and C4: leases need no new connection, and `ping` says whether they can be renewed.

use distlock::{Client, Error, ErrorKind};
use distlock_tests::{
    Cluster, RedisServer, Rig, Sentinel, assert_fails, eventually, lock_key, millis, pass_through,
    secs,
};
use redis::aio::MultiplexedConnection;

use crate::support::{bare, charge, run_on_each, steady, until_notified};

const NEW_PASSWORD: [&str; 4] = ["CONFIG", "SET", "requirepass", "changed"];

async fn tell(operator: &mut MultiplexedConnection, words: &[&str]) {
    redis::cmd(words[0]).arg(&words[1..]).exec_async(operator).await.unwrap();
}

/// `operator` was connected before new connections were shut out.
async fn assert_leases_are_kept_and_ended(
    client: &Client,
    operator: &mut MultiplexedConnection,
) -> Result<(), Error> {
    let guard = client.lock("name").ttl(millis(1500)).acquire().await?;
    assert!(tokio::time::timeout(secs(3), guard.lost()).await.is_err(), "the lock was lost");
    client.ping().await?;
    guard.release().await?;
    drop(client.lock("name").ttl(secs(3600)).acquire().await?);
    let exists = redis::cmd("EXISTS").arg(lock_key("distlock", "name")).take();
    eventually("the dropped guard is released", async || {
        exists.query_async(operator).await == Ok(0)
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn leases_outlive_a_new_password_and_a_full_house() -> Result<(), Error> {
    let check = async |shut_out: [&str; 4]| {
        let server = RedisServer::start().await;
        let (client, mut operator) =
            (Client::connect(server.url()).await?, server.connection().await);
        tell(&mut operator, &shut_out).await;
        assert_leases_are_kept_and_ended(&client, &mut operator).await
    };
    tokio::try_join!(check(NEW_PASSWORD), check(["CONFIG", "SET", "maxclients", "1"])).map(drop)
}

#[tokio::test]
async fn leases_outlive_a_new_password_under_sentinel_and_in_cluster() -> Result<(), Error> {
    let (steady, bare) = (steady(), bare());
    let (sentinel, cluster) =
        tokio::join!(Sentinel::start_with(&steady), Cluster::start_with(&bare));
    let check = async |url: String, nodes: &[distlock_tests::Node], holder: usize| {
        let (client, mut operator) =
            (Client::connect(url).await?, nodes[holder].server.connection().await);
        run_on_each(nodes, &NEW_PASSWORD).await;
        assert_leases_are_kept_and_ended(&client, &mut operator).await
    };
    let in_cluster = check(cluster.url(), &cluster.nodes, Cluster::first_primary_of("name"));
    tokio::try_join!(check(sentinel.url(), &sentinel.nodes, 0), in_cluster).map(drop)
}

#[tokio::test]
async fn whichever_connection_is_left_serves() -> Result<(), Error> {
    let check = async |killed: usize| {
        let server = RedisServer::start().await;
        let (client, mut operator) =
            (Client::connect(server.url()).await?, server.connection().await);
        let listed: String = redis::cmd("CLIENT")
            .arg("LIST")
            .arg("TYPE")
            .arg("normal")
            .query_async(&mut operator)
            .await
            .unwrap();
        let ours = listed.lines().filter(|line| !line.contains("cmd=client"));
        let ids: Vec<_> = ours.filter_map(|line| line.split([' ', '=']).nth(1)).collect();
        tell(&mut operator, &NEW_PASSWORD).await;
        tell(&mut operator, &["CLIENT", "KILL", "ID", ids[killed]]).await;
        assert_leases_are_kept_and_ended(&client, &mut operator).await
    };
    tokio::try_join!(check(0), check(1)).map(drop)
}

#[tokio::test]
async fn a_stall_does_not_cost_the_last_connections() -> Result<(), Error> {
    let server = RedisServer::start().await;
    let client = Client::builder(server.url()).timeout(millis(500)).connect().await?;
    let mut operator = server.connection().await;
    tell(&mut operator, &NEW_PASSWORD).await;
    let meanwhile = async {
        for _ in 0..2 {
            let (pinged, inspected) = tokio::join!(client.ping(), client.inspect("name"));
            assert!(pinged.is_err() && inspected.is_err());
        }
    };
    tokio::join!(biased; server.stall(secs(3)), meanwhile);
    assert_leases_are_kept_and_ended(&client, &mut operator).await
}

#[tokio::test]
async fn ping_fails_on_a_replica_and_names_the_role() -> Result<(), Error> {
    let primary = RedisServer::start().await;
    let port = primary.address().port().to_string();
    let replica = RedisServer::start_with(&["--replicaof", "127.0.0.1", &port]).await;
    let client = Client::connect(replica.url()).await?;
    assert!(assert_fails(client.ping().await, ErrorKind::Unavailable).contains("replica"));
    replica.query::<()>(&["REPLICAOF", "NO", "ONE"]).await;
    client.ping().await?;
    client.lock("name").acquire().await?.if_held(redis::pipe().set("key", 1).ignore()).await
}

#[tokio::test]
async fn ping_fails_where_no_lease_could_be_renewed() -> Result<(), Error> {
    for (change, kind) in [
        (["CONFIG", "SET", "min-replicas-to-write", "1"], ErrorKind::Unavailable),
        (["ACL", "SETUSER", "default", "-@scripting"], ErrorKind::Config),
        (["ACL", "SETUSER", "default", "-@write"], ErrorKind::Config),
    ] {
        let server = RedisServer::start().await;
        let client = Client::connect(server.url()).await?;
        server.query::<()>(&change).await;
        // Before 7.0, Redis lets a script write however few replicas there are.
        let info: String = server.query(&["INFO", "server"]).await;
        if kind == ErrorKind::Unavailable && info.contains("redis_version:6.") {
            client.lock("name").run(client.ping()).await??;
        } else {
            assert_fails(client.ping().await, kind);
        }
    }
    Ok(())
}

#[tokio::test]
async fn ping_passes_for_a_user_of_queues_only_and_on_a_full_server() -> Result<(), Error> {
    for change in [
        &["ACL", "SETUSER", "default", "resetkeys", "~distlock:queue:*"][..],
        &["ACL", "SETUSER", "default", "resetkeys", "~distlock:queue:*:{orders}"],
        &["CONFIG", "SET", "maxmemory", "1"],
    ] {
        let server = RedisServer::start().await;
        server.query::<()>(change).await;
        let client = Client::connect(server.url()).await?;
        client.ping().await?;
        client.queue::<u8>("orders").counts().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_lazy_client_starts_while_the_server_is_down() -> Result<(), Error> {
    assert_fails(Client::builder("redis:/nowhere").connect_lazy().await, ErrorKind::Config);
    let rig = Rig::start().await;
    rig.proxy.refuse();
    let client = Client::builder(rig.proxy.url()).connect_lazy().await?;
    assert_fails(client.ping().await, ErrorKind::Unavailable);
    assert_fails(charge(&client, "key", 1).await, ErrorKind::Unavailable);
    rig.proxy.heal();
    pass_through(&client, "name").await;
    until_notified(&client, &rig.direct_client().await, "name").await;
    client.ping().await
}

#[tokio::test]
async fn a_lazy_client_refuses_what_connect_would_have() -> Result<(), Error> {
    let cluster = Cluster::start_with(&bare()).await;
    let client = Client::builder(cluster.nodes[0].server.url()).connect_lazy().await?;
    let message = assert_fails(client.lock("name").acquire().await, ErrorKind::Config);
    assert!(message.contains("redis+cluster://"), "{message}");
    Ok(())
}

#[tokio::test]
async fn a_cluster_node_that_closes_its_connections_leaves_the_subscription_alone()
-> Result<(), Error> {
    let cluster = Cluster::start_with(&bare()).await;
    let client = Client::connect(cluster.url()).await?;
    let subscribers = async || {
        let mut found = Vec::new();
        for node in &cluster.nodes {
            let listed: String = node.server.query(&["CLIENT", "LIST", "TYPE", "pubsub"]).await;
            found.extend(listed.split(' ').next().filter(|id| !id.is_empty()).map(str::to_owned));
        }
        found
    };
    let before = subscribers().await;
    run_on_each(&cluster.nodes, &["CLIENT", "KILL", "TYPE", "normal"]).await;
    until_notified(&client, &client, "name").await;
    assert_eq!((before.len(), subscribers().await), (1, before));
    Ok(())
}

#[tokio::test]
async fn a_renewal_does_not_wait_for_sentinels_that_are_silent() -> Result<(), Error> {
    let deployment = Sentinel::start_with(&steady()).await;
    let client = Client::builder(deployment.url()).timeout(secs(30)).connect().await?;
    let (guard, primary) =
        (client.lock("name").ttl(secs(3)).acquire().await?, &deployment.nodes[0].server);
    let listed: String = primary.query(&["CLIENT", "LIST", "TYPE", "normal"]).await;
    // The first is the one for calls, and the second the one for renewals.
    let mut ours = listed.lines().filter(|line| line.contains("cmd=eval"));
    let lifeline =
        ours.nth(1).and_then(|line| line.split([' ', '=']).nth(1)).expect("two connections");
    let stalls = deployment.sentinels.iter().map(|sentinel| sentinel.server.stall(secs(4)));
    tokio::join!(biased; futures_util::future::join_all(stalls), async {
        primary.query::<()>(&["CLIENT", "KILL", "ID", lifeline]).await;
    });
    guard.release().await
}
