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

/// Checks that `url` is refused with `advice`, and that no secret is shown.
async fn assert_refused(url: &str, advice: &str) {
    println!("{url}");
    let (message, logs) = capture_logs(refusal(Client::builder(url))).await;
    assert!(message.contains(advice), "{message}");
    assert!(!message.contains("secret") && !logs.mention("secret"), "{message} {logs:?}");
}

async fn assert_connects_in_silence(url: &str) {
    println!("{url}");
    let (_, logs) = capture_logs(connect(url)).await;
    assert!(logs.warnings().is_empty() && !logs.mention("secret"), "{logs:?}");
}

#[tokio::test]
async fn a_database_in_the_query_must_agree_with_the_path() {
    let server = RedisServer::start().await;
    let url = server.url();
    let advice = "deleting it keeps the data, which distlock 0.1 put in database";
    assert_refused(&format!("{url}?db=3"), &format!("{advice} 0")).await;
    assert_refused(&format!("{url}/2?Database=3"), &format!("{advice} 2")).await;
    assert_uses_database_three(&format!("{url}/3?db=3"), &server).await;
}

#[tokio::test]
async fn a_part_that_would_not_be_honoured_is_refused() {
    let server = RedisServer::start().await;
    for (end, advice) in [
        ("?db=secret", "database 0"),
        ("?keyPrefix=secret", "`prefix`"),
        ("?namespace=secret", "`prefix`"),
        ("?password=my&secret=1", "before the host"),
        ("?username=secret", "before the host"),
        ("?ssl=true", "rediss://"),
        ("?timeout=1&tenant=secret", "parameter 2"),
        ("?timeout=1?db=3", "parameter 1"),
        ("?timeout=1;ssl=true", "parameter 1"),
        ("?scheme=tls", "TLS"),
        ("?secret", "parameter 1"),
        ("?secret=1@host", "parameter 1"),
        ("#secret", "percent-encode"),
    ] {
        assert_refused(&format!("{}{end}", server.url()), advice).await;
    }
    assert_refused(&with_login(&server.url(), "secret"), "no password").await;
    assert_refused(&format!("valkey://{}?db=3", server.address()), "database 0").await;
    assert_refused(&format!("rediss://{}?ssl=false", server.address()), "rediss://").await;
    assert_refused(&format!("'{}'", server.url()), "quotes").await;
}

#[tokio::test]
async fn tuning_for_other_drivers_is_passed_over() {
    let server = RedisServer::start_with(&["--requirepass", "secret"]).await;
    for end in [
        "?db=0&protocol=resp3&ssl=False&tls=0&&#",
        "?family=0",
        "?socket_timeout=5&health_check_interval=30&decode_responses=True&max_connections=9",
        "?dial_timeout=3s&pool_size=10&max_retries=2&client_name=secret",
        "?abortConnect=false&connectTimeout=5000&keepAlive=60",
    ] {
        assert_connects_in_silence(&format!("{}{end}", with_login(&server.url(), ":secret"))).await;
    }
}

#[tokio::test]
async fn tls_options_that_agree_with_the_scheme_are_passed_over() -> Result<(), Error> {
    let port = Port::reserve();
    for end in ["?ssl=true", "?ssl_cert_reqs=required", "?ssl_cert_reqs=none#insecure"] {
        Client::builder(format!("rediss://{}{end}", port.address())).connect_lazy().await?;
    }
    Ok(())
}

#[tokio::test]
async fn several_hosts_follow_the_same_rule() {
    let setup = steady();
    let (sentinel, cluster) = tokio::join!(Sentinel::start_with(&setup), Cluster::start());
    for url in [sentinel.url(), cluster.url()] {
        assert_refused(&format!("{url}?db=3"), "database 0").await;
        assert_connects_in_silence(&format!("{url}?db=0&timeout=5")).await;
    }
    assert_refused(&format!("{},password=secret", cluster.url()), "before the host").await;
    assert_connects_in_silence(&format!("{},abortConnect=false", cluster.url())).await;
}

#[tokio::test]
async fn a_socket_takes_its_login_from_the_query_only() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("redis.sock").display().to_string();
    let server = RedisServer::start_with(&["--unixsocket", &path]).await;
    server.query::<()>(&["ACL", "SETUSER", "app", "on", ">secret", "~*", "&*", "+@all"]).await;
    assert_connects_in_silence(&format!("unix://{path}?db=3&user=app&pass=secret")).await;
    for (url, advice) in [
        (format!("unix://{path}?user=app&pass=secret&ssl=true"), "TLS"),
        (format!("unix://{path}?user=app&password=secret"), "pass=.."),
        (format!("unix://{path}?user=app"), "no password"),
        (format!("unix://{path}?db=1&db=2"), "database 2"),
        (format!("redis+unix://app:secret@localhost{path}"), "pass=.."),
    ] {
        assert_refused(&url, advice).await;
    }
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
        "?ssl=false&tls=true",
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
async fn a_bad_protocol_is_not_repeated() {
    let port = Port::reserve();
    let url = format!("redis://{}?protocol=3;password=secret", port.address());
    let message = refusal(Client::builder(url)).await;
    assert!(message.contains("protocol") && !message.contains("secret"), "{message}");
}
