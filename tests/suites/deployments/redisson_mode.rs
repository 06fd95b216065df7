//! Redisson mode among Rust clients. `peers/redisson` brings in Redisson itself.

use distlock::{Client, ErrorKind};
use distlock_tests::{
    Fixture, Rig, admitted, assert_fails, contract, eventually, is_taken, line_up, pass_through,
    secs, soon,
};
use futures_util::StreamExt;

contract!(redis:
    a_lock_excludes_is_renewed_and_is_handed_on,
    the_users_data_at_the_bare_name_is_refused_and_left_alone,
    a_forced_release_tells_the_holder,
    hold_at_least_keeps_the_lock_past_its_release,
    a_write_is_refused_under_another_grant_to_the_same_owner,
    a_release_that_lingers_wakes_the_waiters,
);

async fn client(store: &Fixture) -> Client {
    store.builder().redisson_compatible().connect().await.unwrap()
}

async fn a_lock_excludes_is_renewed_and_is_handed_on(store: &Fixture) {
    let (holder, rival) = (client(store).await, client(store).await);
    let guard = holder.lock("name").ttl(secs(2)).acquire().await.unwrap();
    assert_eq!(guard.token(), 1);
    let waiter = line_up(rival.lock("name").wait_forever());
    tokio::time::sleep(secs(3)).await;
    assert!(!waiter.is_finished());
    guard.if_held::<()>(redis::pipe().set("{name}:stock", 1)).await.unwrap();
    guard.release().await.unwrap();
    let guard = admitted(waiter).await;
    assert_eq!(guard.token(), 2);
    store.server_of("name").query::<()>(&["DEL", "name"]).await;
    assert_fails(guard.if_held::<()>(redis::pipe().del("{name}:stock")).await, ErrorKind::Lost);
}

async fn the_users_data_at_the_bare_name_is_refused_and_left_alone(store: &Fixture) {
    let (client, server) = (client(store).await, store.server_of("name"));
    for write in [&["SET", "name", "1"][..], &["HSET", "name", "stock", "1"]] {
        server.query::<()>(write).await;
        let message = assert_fails(client.lock("name").acquire().await, ErrorKind::Config);
        assert!(message.contains("bare name"), "{message}");
        assert_fails(client.force_release("name").await, ErrorKind::Config);
        assert!(server.query::<bool>(&["DEL", "name"]).await);
    }
}

async fn a_forced_release_tells_the_holder(store: &Fixture) {
    let (holder, operator) = (client(store).await, client(store).await);
    let guard = holder.lock("name").ttl(secs(3600)).acquire().await.unwrap();
    assert!(operator.force_release("name").await.unwrap());
    soon("the holder is told", guard.lost()).await;
}

async fn hold_at_least_keeps_the_lock_past_its_release(store: &Fixture) {
    let client = client(store).await;
    client.lock("job").hold_at_least(secs(2)).run(async {}).await.unwrap();
    assert!(is_taken(&client, "job").await);
    eventually("the lock comes free", async || !is_taken(&client, "job").await).await;
}

async fn a_write_is_refused_under_another_grant_to_the_same_owner(store: &Fixture) {
    let (client, server) = (client(store).await, store.server_of("name"));
    let guard = client.lock("name").acquire().await.unwrap();
    // What a late copy of the acquire makes after the release.
    let fields: Vec<String> = server.query(&["HKEYS", "name"]).await;
    server.query::<()>(&["HINCRBY", "name", &fields[0], "1"]).await;
    assert_fails(guard.if_held::<()>(redis::pipe().del("{name}:stock")).await, ErrorKind::Lost);
}

async fn a_release_that_lingers_wakes_the_waiters(store: &Fixture) {
    let server = redis::Client::open(store.server_of("job").url()).unwrap();
    let mut java = server.get_async_pubsub().await.unwrap();
    java.subscribe("redisson_lock__channel:{job}").await.unwrap();
    client(store).await.lock("job").hold_at_least(secs(60)).run(async {}).await.unwrap();
    soon("the release is announced", java.on_message().next()).await.unwrap();
}

#[tokio::test]
async fn a_late_forced_release_spares_the_next_java_holder() {
    let rig = Rig::start().await;
    let client = rig.proxied_client_with(|builder| builder.redisson_compatible()).await;
    let java_locks = async |thread| {
        rig.server.query::<()>(&["HSET", "name", thread, "1"]).await;
        rig.server.query::<()>(&["EXPIRE", "name", "600"]).await;
    };
    java_locks("jvm:1").await;
    rig.proxy.delay_requests(secs(1));
    rig.proxy.reset_commands();
    let hand_over = async {
        eventually("the release is on its way", async || rig.proxy.script_count() == 2).await;
        java_locks("jvm:2").await;
        rig.server.query::<()>(&["HDEL", "name", "jvm:1"]).await;
    };
    let (released, ()) = tokio::join!(client.force_release("name"), hand_over);
    assert!(!released.unwrap());
    assert!(rig.server.query::<bool>(&["HEXISTS", "name", "jvm:2"]).await);
}

#[tokio::test]
async fn in_cluster_a_names_braces_must_form_a_hash_tag() {
    let store = Fixture::cluster().await;
    let client = client(&store).await;
    pass_through(&client, "{user}:1").await;
    for name in ["a{b", "a}b", "{}x"] {
        let message = assert_fails(client.lock(name).acquire().await, ErrorKind::Config);
        assert!(message.contains("hash tag"), "{name}: {message}");
    }
}

#[tokio::test]
async fn a_release_leaves_the_fields_of_javas_read_write_lock() -> Result<(), distlock::Error> {
    let server = distlock_tests::RedisServer::start().await;
    let client = Client::builder(server.url()).redisson_compatible().connect().await?;
    let guard = client.lock("name").acquire().await?;
    server.query::<()>(&["HSET", "name", "mode", "write", "java:1:write", "1"]).await;
    guard.release().await?;
    assert_eq!(server.query::<Vec<String>>(&["HKEYS", "name"]).await, ["mode", "java:1:write"]);
    Ok(())
}
