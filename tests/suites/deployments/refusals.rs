//! A refusal that will pass is `Unavailable`, and one that will not is `Config`.

use distlock::{Client, Error, ErrorKind};
use distlock_tests::{Cluster, RedisServer, Setup, Sharded, assert_fails, eventually};
use futures_util::future::try_join_all;

use crate::support::{bare, refusal};

async fn write_under_lock(guard: &distlock::Guard) -> Result<(), Error> {
    guard.if_held(redis::pipe().set("stock", 1).ignore()).await
}

async fn is_redis_6(server: &RedisServer) -> bool {
    server.query::<String>(&["INFO", "server"]).await.contains("redis_version:6.")
}

#[tokio::test]
async fn if_held_is_unavailable_while_too_few_replicas_are_there() -> Result<(), Error> {
    let server = RedisServer::start().await;
    let guard = Client::connect(server.url()).await?.lock("stock").acquire().await?;
    server.query::<()>(&["CONFIG", "SET", "min-replicas-to-write", "1"]).await;
    // Before 7.0, Redis lets a script write however few replicas there are.
    if !is_redis_6(&server).await {
        assert_fails(write_under_lock(&guard).await, ErrorKind::Unavailable);
    }
    server.query::<()>(&["CONFIG", "SET", "min-replicas-to-write", "0"]).await;
    write_under_lock(&guard).await
}

#[tokio::test]
async fn if_held_is_unavailable_while_snapshots_fail() -> Result<(), Error> {
    let server = RedisServer::start_with(&["--save", "3600", "1000000"]).await;
    let guard = Client::connect(server.url()).await?.lock("stock").acquire().await?;
    let (_, folder): (String, String) = server.query(&["CONFIG", "GET", "dir"]).await;
    std::fs::create_dir(format!("{folder}/dump.rdb")).expect("a folder in the snapshot's way");
    server.query::<()>(&["BGSAVE"]).await;
    eventually("writes are refused", async || server.try_query::<()>(&["DEL", "a"]).await.is_err())
        .await;
    assert!(
        assert_fails(write_under_lock(&guard).await, ErrorKind::Unavailable).contains("MISCONF")
    );
    Ok(())
}

#[tokio::test]
async fn a_users_own_words_do_not_change_an_errors_kind() -> Result<(), Error> {
    let server = RedisServer::start().await;
    let guard = Client::connect(server.url()).await?.lock("stock").acquire().await?;
    for word in ["OOM", "READONLY"] {
        let refused =
            guard.if_held::<()>(redis::pipe().cmd("EXPIRE").arg(&["stock", "1", word])).await;
        assert_fails(refused, ErrorKind::Invalid);
    }
    Ok(())
}

#[tokio::test]
async fn if_held_needs_to_know_what_is_behind_the_address() -> Result<(), Error> {
    let proxy = Sharded::stand_in().await;
    let only_its_own = [
        "ACL",
        "SETUSER",
        "default",
        "resetkeys",
        "~distlock:lock:*",
        "~distlock:token",
        "~stock*",
    ];
    for number in 0..100 {
        proxy.server_of(&number.to_string()).query::<()>(&only_its_own).await;
    }
    let guard = Client::connect(proxy.url()).await?.lock("stock").acquire().await?;
    let refused = guard.if_held::<()>(redis::pipe().set("stock_elsewhere", 1)).await;
    assert!(assert_fails(refused, ErrorKind::Config).contains("distlock:probe:*"));
    Ok(())
}

#[tokio::test]
async fn if_held_names_the_command_that_it_needs_to_declare_its_keys() -> Result<(), Error> {
    let server = RedisServer::start_with(&["--rename-command", "COMMAND", ""]).await;
    let guard =
        Client::builder(server.url()).sharded().connect().await?.lock("stock").acquire().await?;
    assert!(assert_fails(write_under_lock(&guard).await, ErrorKind::Config).contains("GETKEYS"));
    Ok(())
}

#[tokio::test]
async fn a_server_whose_scripts_have_no_clock_is_refused_at_connect() {
    let no_time = ["--rename-command", "TIME", ""];
    let setup = Setup { arguments: no_time.map(String::from).into(), ..bare() };
    let (server, cluster) =
        tokio::join!(RedisServer::start_with(&no_time), Cluster::start_with(&setup));
    for url in [server.url(), cluster.url()] {
        assert!(refusal(Client::builder(url)).await.contains("TIME"));
    }
}

#[tokio::test]
async fn nodes_that_do_not_know_their_host_are_all_asked() -> Result<(), Error> {
    let cluster = Cluster::start_with(&bare()).await;
    if is_redis_6(&cluster.nodes[0].server).await {
        return Ok(());
    }
    for node in &cluster.nodes {
        let hide = ["CONFIG", "SET", "cluster-preferred-endpoint-type", "unknown-endpoint"];
        node.server.query::<()>(&hide).await;
    }
    let client = Client::connect(cluster.url()).await?;
    let take = async |number: u32| client.lock(number.to_string()).acquire().await;
    let _guards = try_join_all((0..30).map(take)).await?;
    assert_eq!(client.held().await?.len(), 30);
    for node in &cluster.nodes {
        node.server.query::<()>(&["CONFIG", "SET", "min-replicas-to-write", "1"]).await;
        assert_fails(client.ping().await, ErrorKind::Unavailable);
        node.server.query::<()>(&["CONFIG", "SET", "min-replicas-to-write", "0"]).await;
    }
    Ok(())
}
