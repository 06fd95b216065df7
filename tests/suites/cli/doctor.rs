//! `distlock doctor` names each broken set-up, and how to mend it.

use distlock_tests::{Pair, Proxy, RedisServer, Sharded, millis};
use serde_json::Value;

use crate::command::Distlock;

/// Each finding that is not fine, as its grade, its check and its text. A fault must fail the command.
async fn troubles(url: &str) -> Vec<String> {
    let ending = Distlock::at(url).answering("", &["doctor", "--json"]).await;
    assert!(!format!("{ending:?}").contains("hunter2"));
    let findings: Vec<Value> = serde_json::from_str(&ending.output).expect("JSON");
    let has_fault = findings.iter().any(|finding| finding["grade"] == "fault");
    assert_eq!(ending.code, Some(has_fault.into()), "{ending:#?}");
    let line =
        |it: &Value| ["grade", "check", "finding"].map(|key| it[key].as_str().unwrap()).join(" ");
    findings.iter().filter(|finding| finding["grade"] != "fine").map(line).collect()
}

async fn assert_names(url: &str, start: &str, remedy: &str) {
    let troubles = troubles(url).await;
    let is_it = |trouble: &&String| trouble.starts_with(start) && trouble.contains(remedy);
    assert_eq!(troubles.iter().filter(is_it).count(), 1, "{troubles:#?}");
}

async fn url_of_user(server: &RedisServer, rules: &[&str]) -> String {
    let user = ["ACL", "SETUSER", "app", "reset", "on", ">hunter2", "~*", "&*", "+@all"];
    server.query::<()>(&[&user, rules].concat()).await;
    format!("redis://app:hunter2@{}", server.address())
}

#[tokio::test]
async fn a_sound_redis_has_no_trouble_and_keeps_nothing_for_good() {
    let pair = Pair::start().await;
    let primary = &pair.primary;
    primary.query::<()>(&["CONFIG", "SET", "appendonly", "yes"]).await;
    // A loaded machine is slow indeed.
    let mut troubles = troubles(&primary.url()).await;
    troubles.retain(|trouble| !trouble.starts_with("warning latency"));
    assert_eq!(troubles, [""; 0]);
    for key in primary.keys("*doctor*").await {
        assert_ne!(primary.query::<i64>(&["TTL", &key]).await, -1, "{key}");
    }
}

#[tokio::test]
async fn eviction_no_persistence_and_no_replica() {
    let redis =
        RedisServer::start_with(&["--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru"]).await;
    assert_names(&redis.url(), "fault eviction", "noeviction").await;
    assert_names(&redis.url(), "warning persistence", "appendonly yes").await;
    assert_names(&redis.url(), "warning replicas", "add a replica").await;
}

#[tokio::test]
async fn a_replicas_address_and_an_acl_without_wait() {
    let pair = Pair::start().await;
    assert_names(&pair.replica.url(), "fault replicas", "primary's address").await;
    assert_names(&url_of_user(&pair.primary, &["-wait"]).await, "fault ACL", "+wait").await;
}

#[tokio::test]
async fn an_acl_that_lacks_something_and_a_wrong_password() {
    let redis = RedisServer::start().await;
    for (lacking, start, remedy) in [
        ("-hset", "fault keys", "ACL"),
        ("-hdel", "fault keys", "ACL"),
        ("-zadd", "fault queues", "ACL"),
        ("-setbit", "fault ACL", "+setbit"),
        ("-scan", "warning ACL", "+scan"),
        ("-info", "warning proxies", "+info"),
        ("resetchannels", "warning notices", "+subscribe"),
        ("off", "fault connection", ""),
    ] {
        assert_names(&url_of_user(&redis, &[lacking]).await, start, remedy).await;
    }
}

#[tokio::test]
async fn a_proxy_with_several_servers() {
    assert_names(&Sharded::stand_in().await.url(), "warning proxies", "connect to one server")
        .await;
}

#[tokio::test]
async fn a_distant_server() {
    let redis = RedisServer::start().await;
    let proxy = Proxy::start(redis.address());
    proxy.delay_replies(millis(60));
    assert_names(&proxy.url(), "warning latency", "nearer").await;
}

mod postgres {
    use distlock_tests::{PgBouncer, Postgres};

    use super::{Distlock, assert_names};

    #[tokio::test]
    #[ignore = "it needs PostgreSQL"]
    async fn no_schema_no_grant_no_fsync_and_a_pooler() {
        let server = Postgres::start_with(&["fsync=off"]).await;
        assert_names(&server.url(), "fault connection", "distlock migrate").await;
        Distlock::at(&server.url()).text(&["migrate"]).await;
        assert_names(&server.url(), "warning persistence", "fsync = on").await;
        assert_names(&PgBouncer::start(&server, 4).await.url(), "warning notices", "direct_url")
            .await;

        server.execute("create database other").await;
        let other = format!("{}?dbname=other", server.url());
        Distlock::at(&other).text(&["migrate"]).await;
        let astray =
            Distlock::at(&server.url()).answering("", &["doctor", "--direct-url", &other]).await;
        assert!(astray.output.contains("another database"), "{astray:#?}");

        server.execute("create role app login password 'hunter2'").await;
        let url = format!("postgres://app:hunter2@{}/postgres", server.address());
        assert_names(&url, "fault connection", "grant usage on schema distlock to app").await;
    }
}
