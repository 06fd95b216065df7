//! Users with no more rights than `docs/deployment.md` gives them.

use std::collections::HashMap;

use distlock::Client;
use distlock_tests::{
    Cluster, RedisServer, Sentinel, admitted, capture_logs, line_up, lock_key, pass_through,
};

use crate::support::{refusal, run_on_each, steady, until_waiting, use_everything, with_login};

const DOCS: &str = include_str!("../../../docs/deployment.md");
const LOGIN: &str = "app:hunter2";
/// What `use_everything` does through `if_held`.
const OWN_DATA: &str = "~stock";

/// Makes the user `app` from rows of the documented table, and from `more` rules.
async fn restrict(server: &RedisServer, rows: &[&str], more: &str) -> Inspector {
    let docs = DOCS.replace(r"\|", "|");
    let rules = rows.iter().flat_map(|row| {
        let line = docs.lines().find(|line| line.starts_with(&format!("| {row} | `")));
        line.expect(row).rsplit('`').nth(1).unwrap().split(' ')
    });
    let mut user = vec!["ACL", "SETUSER", "app", "reset", "resetchannels", "on", ">hunter2"];
    user.extend(rules.chain(more.split_whitespace()));
    server.query::<()>(&user).await;
    Inspector(server.connection().await)
}

struct Inspector(redis::aio::MultiplexedConnection);

impl Inspector {
    async fn assert_nothing_was_denied(mut self) {
        let log: Vec<HashMap<String, redis::Value>> =
            redis::cmd("ACL").arg("LOG").query_async(&mut self.0).await.unwrap();
        let denied = log.iter().map(|entry| redis::from_redis_value_ref(&entry["object"]).unwrap());
        // The `redis` crate tries CLIENT SETINFO, and does not mind a refusal. Nor does a conditional delete.
        let is_optional =
            |name: &str| name.starts_with("client") || ["delex", "delifeq"].contains(&name);
        let denied: Vec<String> = denied.filter(|name: &String| !is_optional(name)).collect();
        assert_eq!(denied, [""; 0]);
    }
}

/// The default user stays, for replication and the sentinels, but cannot run a script.
const NO_SCRIPTS: &[&str] = &["ACL", "SETUSER", "default", "-eval", "-evalsha"];

#[tokio::test]
async fn the_documented_acl_is_enough_for_one_server() {
    let server = RedisServer::start().await;
    let inspector = restrict(&server, &["always", "with a database number"], OWN_DATA).await;
    server.query::<()>(NO_SCRIPTS).await;
    use_everything(Client::builder(with_login(&server.url(), LOGIN) + "/2")).await;
    inspector.assert_nothing_was_denied().await;
}

#[tokio::test]
async fn the_documented_acl_is_enough_for_sentinel() {
    let deployment = Sentinel::start_with(&steady()).await;
    let rows = ["always", "Sentinel", "with replicas"];
    let inspector = restrict(&deployment.nodes[0].server, &rows, OWN_DATA).await;
    run_on_each(&deployment.nodes, NO_SCRIPTS).await;
    use_everything(Client::builder(with_login(&deployment.url(), LOGIN)).min_replicas(1)).await;
    inspector.assert_nothing_was_denied().await;
}

#[tokio::test]
async fn the_documented_acl_is_enough_for_cluster() {
    let cluster = Cluster::start().await;
    let mut inspectors = Vec::new();
    for node in &cluster.nodes {
        inspectors.push(restrict(&node.server, &["always", "Cluster"], OWN_DATA).await);
    }
    run_on_each(&cluster.nodes, NO_SCRIPTS).await;
    let url = with_login(&cluster.url(), LOGIN);
    use_everything(Client::builder(&url)).await;

    let guard = Client::connect(&url).await.unwrap().lock("stock").acquire().await.unwrap();
    let moving = cluster.begin_slot_move("stock").await;
    moving.move_keys(100).await;
    guard.release().await.unwrap();
    moving.finish().await;
    for inspector in inspectors {
        inspector.assert_nothing_was_denied().await;
    }
}

#[tokio::test]
async fn the_documented_acl_is_enough_for_redisson_mode() {
    let server = RedisServer::start().await;
    restrict(&server, &["always", "Redisson mode"], OWN_DATA).await;
    let builder = Client::builder(with_login(&server.url(), LOGIN)).redisson_compatible();
    let client = builder.connect().await.unwrap();
    let guard = client.lock("stock").acquire().await.unwrap();
    assert!(client.inspect("stock").await.unwrap().is_some());
    guard.release().await.unwrap();
    assert!(!server.query::<bool>(&["EXISTS", "stock"]).await);
}

#[tokio::test]
async fn the_sentinels_have_credentials_of_their_own() {
    let deployment = Sentinel::start_with(&steady()).await;
    restrict(&deployment.nodes[0].server, &["always", "Sentinel", "with replicas"], OWN_DATA).await;
    for sentinel in &deployment.sentinels {
        restrict(&sentinel.server, &["on the sentinels"], "<hunter2 >watchword").await;
    }
    run_on_each(&deployment.sentinels, &["ACL", "SETUSER", "default", "resetpass", ">other"]).await;
    let builder = Client::builder(with_login(&deployment.url(), LOGIN));
    let named = builder.clone().sentinel_username("app");
    use_everything(named.clone().sentinel_password("watchword")).await;
    pass_through(&builder.clone().sentinel_password("other").connect().await.unwrap(), "a").await;
    refusal(builder).await;
    refusal(named.sentinel_password("hunter2")).await;
}

#[tokio::test]
async fn bad_credentials_are_a_config_error_that_does_not_show_them() {
    let setup = steady();
    let (sentinel, cluster) = tokio::join!(Sentinel::start_with(&setup), Cluster::start());
    for node in sentinel.nodes[..1].iter().chain(&cluster.nodes) {
        node.server.query::<()>(&["CONFIG", "SET", "requirepass", "hunter2"]).await;
    }
    let (shown, logs) = capture_logs(async {
        let mut shown = String::new();
        for url in [sentinel.url(), cluster.url()] {
            let builder = Client::builder(with_login(&url, ":hunter2"));
            shown += &format!("{builder:?} {:?}", builder.clone().connect().await.unwrap());
            shown += &refusal(Client::builder(&url)).await;
            for login in [":hunter2-wrong", "nobody:hunter2"] {
                shown += &refusal(Client::builder(with_login(&url, login))).await;
            }
            let malformed = with_login(&url, ":hunter2/#?");
            shown += &format!("{:?}", Client::connect(malformed).await.unwrap_err());
        }
        shown
    })
    .await;
    assert!(!shown.contains("hunter2"), "{shown}");
    assert!(!logs.mention("hunter2"), "{logs:?}");
}

#[tokio::test]
async fn a_cluster_user_without_channels_gets_working_locks_and_one_warning() {
    let cluster = Cluster::start().await;
    for node in &cluster.nodes {
        restrict(&node.server, &["always", "Cluster"], "resetchannels").await;
    }
    let url = with_login(&cluster.url(), LOGIN);
    let holder = Client::connect(&url).await.unwrap();
    let ((), logs) = capture_logs(async {
        let guard = holder.lock("name").acquire().await.unwrap();
        let waiter = line_up(Client::connect(&url).await.unwrap().lock("name"));
        until_waiting(&holder, "name").await;
        guard.release().await.unwrap();
        admitted(waiter).await.release().await.unwrap();
    })
    .await;
    assert_eq!(logs.warnings().len(), 1, "{logs:?}");
    let server = &cluster.nodes[Cluster::first_primary_of("name")].server;
    assert!(!server.query::<bool>(&["EXISTS", &lock_key("distlock", "name")]).await);
}
