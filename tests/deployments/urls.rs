//! The forms of a URL, and URLs that do not fit their server.

use distlock::{Client, ErrorKind};
use distlock_tests::{
    Cluster, Port, RedisServer, Sentinel, assert_fails, connect_plainly, is_taken, lock_key,
    pass_through, soon,
};
use redis::AsyncCommands;

use crate::support::{connect, refusal, steady, use_everything, with_login};

/// `url` names database 3 of `server`.
async fn assert_uses_database_three(url: &str, server: &RedisServer) {
    let _guard = connect(url).await.lock("name").acquire().await.unwrap();
    let mut third = connect_plainly(&format!("{}/3", server.url())).await;
    assert!(third.exists::<_, bool>(lock_key("distlock", "name")).await.unwrap());
    assert!(!is_taken(&connect(&server.url()).await, "name").await);
}

#[tokio::test]
async fn a_database_number_is_used() {
    let server = RedisServer::start().await;
    assert_uses_database_three(&format!("{}/3", server.url()), &server).await;
    refusal(Client::builder(format!("{}/99", server.url()))).await;
}

#[tokio::test]
async fn a_database_number_follows_the_primarys_name() {
    let deployment = Sentinel::start_with(&steady()).await;
    let url = deployment.url();
    assert_uses_database_three(&format!("{url}/3"), &deployment.nodes[0].server).await;
    refusal(Client::builder(format!("{url}/99"))).await;
}

#[tokio::test]
async fn a_unix_socket_works_with_a_user_and_a_database() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("redis.sock").display().to_string();
    let server = RedisServer::start_with(&["--unixsocket", &path]).await;
    use_everything(Client::builder(format!("redis+unix://{path}"))).await;
    server.query::<()>(&["ACL", "SETUSER", "app", "on", ">right", "~*", "&*", "+@all"]).await;
    let url = format!("redis+unix://{path}?db=3&user=app&pass=");
    assert_uses_database_three(&format!("{url}right"), &server).await;
    refusal(Client::builder(format!("{url}wrong"))).await;
}

#[tokio::test]
async fn the_users_own_client_keeps_its_database_and_protocol() {
    let server = RedisServer::start().await;
    let own = redis::Client::open(format!("{}/3?protocol=resp3", server.url())).unwrap();
    use_everything(Client::builder(own)).await;
    assert_eq!(server.keys("*").await, [""; 0]);
}

#[tokio::test]
async fn a_password_is_percent_decoded() {
    let server = RedisServer::start_with(&["--requirepass", "a/b@c,d#?"]).await;
    let url = with_login(&server.url(), ":a%2Fb%40c%2Cd%23%3F");
    pass_through(&connect(&url).await, "name").await;
}

#[tokio::test]
async fn dead_and_silent_seeds_are_passed_over() {
    let setup = steady();
    let (sentinel, cluster) = tokio::join!(Sentinel::start_with(&setup), Cluster::start());
    let dead = Port::reserve();
    // It completes handshakes, and never reads.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let seeds = format!("://{},{},", dead.address(), silent.local_addr().unwrap());
    for url in [sentinel.url(), cluster.url()] {
        pass_through(&connect(&url.replace("://", &seeds)).await, "name").await;
    }
}

#[tokio::test]
async fn only_dead_seeds_are_unavailable() {
    let ports = [Port::reserve(), Port::reserve()];
    let seeds = format!("{},{}", ports[0].address(), ports[1].address());
    for url in [format!("redis+cluster://{seeds}"), format!("redis+sentinel://{seeds}/main")] {
        assert_fails(soon("connecting fails", Client::connect(url)).await, ErrorKind::Unavailable);
    }
}

#[tokio::test]
async fn a_url_for_another_topology_says_what_is_wrong() {
    let setup = steady();
    let (sentinel, cluster) = tokio::join!(Sentinel::start_with(&setup), Cluster::start());
    let (plain, watcher) = (sentinel.nodes[0].address(), sentinel.sentinels[0].address());
    let shard = cluster.nodes[0].address();
    for (url, hint) in [
        (format!("redis://{shard}"), "redis+cluster://"),
        (format!("redis://{watcher}"), "redis+sentinel://"),
        (format!("redis+cluster://{plain}"), "not part of a cluster"),
        (format!("redis+cluster://{shard}/1"), "database"),
        (format!("redis+sentinel://{plain}/main"), "sentinel node"),
        (format!("redis+sentinel://{watcher}"), "name the primary"),
        (format!("redis+sentinel://{watcher}/mian"), "no primary of that name"),
        (format!("redis+cluster://{shard},"), "malformed"),
        (format!("redis+ring://{shard}"), "malformed"),
    ] {
        println!("{url}");
        let message = refusal(Client::builder(&url)).await;
        assert!(message.contains(hint), "{url}: {message}");
    }
}
