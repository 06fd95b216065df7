//! The forms of a URL, and URLs that do not fit their server.

use distlock::{Client, Error, ErrorKind};
use distlock_tests::{
    Cluster, Port, RedisServer, Sentinel, assert_fails, capture_logs, connect_plainly, is_taken,
    lock_key, pass_through, soon,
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

/// Connects, and checks that there is one warning for each of `expected`, and no secret in any log.
async fn assert_warns(url: &str, expected: &[&str]) -> Result<Client, Error> {
    let (client, logs) = capture_logs(Client::connect(url)).await;
    let (client, warnings) = (client?, logs.warnings());
    assert_eq!(warnings.len(), expected.len(), "{url}: {warnings:?}");
    for (warning, text) in warnings.iter().zip(expected) {
        assert!(warning.contains(text), "{url}: {warning}");
    }
    assert!(!logs.mention("secret"), "{url}: {logs:?}");
    Ok(client)
}

#[tokio::test]
async fn a_database_in_the_query_is_not_used_and_says_so() -> Result<(), Error> {
    let server = RedisServer::start().await;
    let url = server.url();
    let client = assert_warns(&format!("{url}?db=3"), &["database 0 is in use"]).await?;
    let _guard = client.lock("name").acquire().await?;
    assert!(is_taken(&connect(&url).await, "name").await);
    assert_warns(&format!("{url}/2?Database=3"), &["database 2 is in use"]).await?;
    Ok(())
}

#[tokio::test]
async fn each_ignored_part_gives_one_warning() -> Result<(), Error> {
    let server = RedisServer::start().await;
    for (end, expected) in [
        ("/3?db=3&protocol=resp3&ssl=false&&#", &[][..]),
        ("?prefix=shop", &["prefix"]),
        ("?prefix=a&timeout=1&prefix=b", &["prefix", "timeout"]),
        ("?Protocol=3", &["Protocol"]),
        ("?protocol=3&protocol=2", &["repeats"]),
        ("?password=my&secret=1", &["password", "ignored"]),
        ("?secret", &["ignored"]),
        ("?secret=1@host", &["ignored"]),
        ("?db=secret", &["database 0 is in use"]),
        ("?ssl=true", &["rediss://"]),
        ("#secret", &["fragment"]),
    ] {
        assert_warns(&format!("{}{end}", server.url()), expected).await?;
    }
    assert_warns(&with_login(&server.url(), "secret"), &["no password"]).await?;
    assert_warns(&format!("valkey://{}?db=3", server.address()), &["database 0"]).await?;
    Ok(())
}

#[tokio::test]
async fn several_hosts_give_one_warning() -> Result<(), Error> {
    let setup = steady();
    let (sentinel, cluster) = tokio::join!(Sentinel::start_with(&setup), Cluster::start());
    for url in [sentinel.url(), cluster.url()] {
        assert_warns(&format!("{url}?db=3&prefix=shop"), &["database 0", "prefix"]).await?;
    }
    assert_warns(&format!("{},password=secret", cluster.url()), &["password"]).await?;
    Ok(())
}

#[tokio::test]
async fn a_socket_url_warns_of_what_only_a_host_takes() -> Result<(), Error> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("redis.sock").display().to_string();
    let server = RedisServer::start_with(&["--unixsocket", &path]).await;
    server.query::<()>(&["ACL", "SETUSER", "app", "on", ">secret", "~*", "&*", "+@all"]).await;
    for (url, expected) in [
        (format!("unix://{path}?db=3&user=app&pass=secret&protocol=3"), &[][..]),
        (format!("unix://{path}?user=app&pass=secret&ssl=true"), &["TLS"]),
        (format!("unix://{path}?user=app&password=secret"), &["no password", "password"]),
        (format!("unix://{path}?db=1&db=2"), &["repeats"]),
        (format!("redis+unix://app:secret@localhost{path}"), &["before the socket's path"]),
    ] {
        assert_warns(&url, expected).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_password_is_not_sent_in_plain_text_where_tls_was_meant() -> std::io::Result<()> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    let host = listener.local_addr()?;
    let ends = [
        "/0?ssl=true",
        "?TLS=1",
        "?ssl",
        "?%73sl=True",
        "?sslmode=require",
        "?ssl_cert_reqs=",
        "?ssl_cert_reqs=none",
        "?useSSL=yes",
        "?tls-ca-cert=ca.pem",
        "?secure=true",
        "?scheme=tls",
        "?ssl=false&tls=true",
        "?db=0;ssl=true",
        "#insecure",
    ];
    let urls = ends.map(|end| format!("redis://:secret@{host}{end}")).into_iter().chain([
        format!("valkey://app:secret@{host}?ssl=true"),
        format!("redis+cluster://:secret@{host},{host}?ssl=true"),
        format!("redis+cluster://:secret@{host},ssl=true"),
        format!("redis+sentinel://:secret@{host}/main?ssl=true"),
    ]);
    let for_sentinels = Client::builder(format!("redis+sentinel://{host}/main?ssl=true"));
    for builder in urls.map(Client::builder).chain([for_sentinels.sentinel_password("secret")]) {
        let message = assert_fails(builder.connect().await, ErrorKind::Config);
        assert!(message.contains("rediss://") && !message.contains("secret"), "{message}");
    }
    listener.set_nonblocking(true)?;
    assert!(listener.accept().is_err(), "something connected");
    Ok(())
}

#[tokio::test]
async fn a_password_is_sent_where_the_url_allows_plain_text() -> Result<(), Error> {
    let server = RedisServer::start_with(&["--requirepass", "secret"]).await;
    for (end, expected) in [
        ("?ssl=False&tls=0&sslmode=disable", &[][..]),
        ("?sslmode=prefer", &["sslmode"]),
        ("?ssl=false&ssl_cert_reqs=none", &["ssl_cert_reqs"]),
        ("?lossless=true", &["lossless"]),
    ] {
        assert_warns(&format!("{}{end}", with_login(&server.url(), ":secret")), expected).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_protocol_is_not_repeated() {
    let port = Port::reserve();
    let url = format!("redis://{}?protocol=3;password=secret", port.address());
    let message = refusal(Client::builder(url)).await;
    assert!(message.contains("protocol") && !message.contains("secret"), "{message}");
}
