//! C2: one address with something other than one plain server behind it.

use distlock::{Client, Error, ErrorKind, Guard};
use distlock_tests::{
    PATIENCE, Proxy, RedisServer, Sharded, admitted, assert_fails, capture_logs, line_up, secs,
    soon,
};
use futures_util::future::try_join_all;

use crate::support::{charge, until_waiting};

fn names() -> impl Iterator<Item = String> {
    (0..200).map(|number| format!("name_{number}"))
}

async fn take_all_at_once(client: &Client) -> Result<Vec<Guard>, Error> {
    try_join_all(names().map(async |name| client.lock(name).acquire().await)).await
}

/// Two clients meet the same locks and records, though one asks for all at once and the other in turn.
async fn assert_one_holder(first: &Client, second: &Client) -> Result<(), Error> {
    let guards = take_all_at_once(first).await?;
    try_join_all(names().map(async |key| charge(first, &key, 1).await)).await?;
    for name in names() {
        assert!(second.lock(&name).try_acquire().await?.is_none(), "{name} has two holders");
        assert_eq!(charge(second, &name, 2).await?, 1);
    }
    let tokens: Vec<_> = guards.iter().map(|guard| guard.token()).collect();
    try_join_all(guards.into_iter().map(Guard::release)).await?;
    let later = take_all_at_once(second).await?;
    assert!(later.iter().zip(tokens).all(|(guard, token)| guard.token() > token));
    try_join_all(later.into_iter().map(Guard::release)).await?;
    first.ping().await
}

async fn assert_one_holder_at(url: &str) -> Result<Client, Error> {
    let (first, second) = tokio::try_join!(Client::connect(url), Client::connect(url))?;
    assert_one_holder(&first, &second).await.map(|()| first)
}

async fn set_if_held(guard: &Guard, key: &str) -> Result<(), Error> {
    guard.if_held(redis::pipe().set(key, 1).ignore()).await
}

#[tokio::test]
async fn a_proxy_that_routes_by_first_key_gives_one_holder() -> Result<(), Error> {
    let proxy = Sharded::stand_in().await;
    let client = assert_one_holder_at(&proxy.url()).await?;
    for server in &proxy.servers {
        assert_eq!(server.keys("distlock:token*").await, ["distlock:token"]);
        assert_eq!(server.keys("distlock:probe:*").await, [""; 0]);
    }

    let guard = client.lock("coupon").acquire().await?;
    for key in ["coupon", "{coupon}:sold"] {
        set_if_held(&guard, key).await?;
        assert_eq!(proxy.server_of(key).keys(key).await, [key]);
    }
    assert!(assert_fails(set_if_held(&guard, "other").await, ErrorKind::Config).contains("proxy"));
    assert_fails(client.held().await, ErrorKind::Config);

    let queue = client.queue::<u8>("orders");
    queue.send(&1).await?;
    soon("it is delivered", queue.recv()).await?.ack().await
}

#[tokio::test]
async fn a_proxy_that_ignores_hash_tags_has_locks_and_records_only() -> Result<(), Error> {
    let proxy = Sharded::stand_in_without_tags().await;
    let client = assert_one_holder_at(&proxy.url()).await?;
    let (guard, queue) = (client.lock("coupon").acquire().await?, client.queue::<u8>("orders"));
    for refused in [set_if_held(&guard, "coupon").await, queue.send(&1).await.map(drop)] {
        assert!(assert_fails(refused, ErrorKind::Config).contains("hash tags"));
    }
    assert_fails(queue.recv().await, ErrorKind::Config);
    Ok(())
}

#[tokio::test]
async fn a_lazy_clients_first_burst_behind_a_proxy_gives_one_holder() -> Result<(), Error> {
    let proxy = Sharded::stand_in().await;
    let second = Client::connect(proxy.url()).await?;
    assert_one_holder(&Client::builder(proxy.url()).connect_lazy().await?, &second).await
}

#[tokio::test]
async fn a_server_that_refuses_keys_of_several_slots_works() -> Result<(), Error> {
    let server = RedisServer::one_slot().await;
    let client = assert_one_holder_at(&server.url()).await?;
    let guard = client.lock("coupon").acquire().await?;
    set_if_held(&guard, "{coupon}:sold").await?;
    assert!(assert_fails(set_if_held(&guard, "other").await, ErrorKind::Config).contains("slot"));
    Ok(())
}

#[tokio::test]
async fn slots_are_noticed_later_where_the_acl_forbids_the_probe() -> Result<(), Error> {
    let server = RedisServer::one_slot().await;
    let keys = ["resetkeys", "~distlock:lock:*", "~distlock:token*", "~distlock:once:*"];
    server.query::<()>(&[&["ACL", "SETUSER", "default"], &keys[..]].concat()).await;
    assert_one_holder_at(&server.url()).await.map(drop)
}

#[tokio::test]
async fn calls_are_grouped_on_a_server_that_hides_info_unless_it_is_said_to_be_sharded()
-> Result<(), Error> {
    let server = RedisServer::start_with(&["--rename-command", "INFO", "hidden"]).await;
    let proxy = Proxy::start(server.address());
    let plain = Client::connect(proxy.url()).await?;
    let sharded = Client::builder(proxy.url()).sharded().connect().await?;
    for (client, scripts) in [(&plain, 1..100), (&sharded, 200..400)] {
        proxy.reset_commands();
        let guards = take_all_at_once(client).await?;
        assert!(scripts.contains(&proxy.script_count()), "{:?}", proxy.commands());
        try_join_all(guards.into_iter().map(Guard::release)).await?;
    }
    assert_one_holder(&plain, &sharded).await?;
    assert_eq!(server.keys("distlock:token*").await, ["distlock:token"]);
    Ok(())
}

#[tokio::test]
async fn where_a_script_may_not_publish_there_is_one_warning_and_waiters_poll() -> Result<(), Error>
{
    let server = RedisServer::start().await;
    server.query::<()>(&["ACL", "SETUSER", "default", "-publish"]).await;
    let proxy = Proxy::start(server.address());
    let (client, logs) =
        capture_logs(Client::builder(proxy.url()).timeout(PATIENCE).connect()).await;
    assert!(matches!(logs.warnings()[..], [one] if one.contains("PUBLISH")), "{logs:?}");

    let holder = Client::connect(server.url()).await?;
    let guard = holder.lock("name").acquire().await?;
    let lock = client?.lock("name");
    proxy.reset_commands();
    assert_fails(lock.clone().wait(secs(1)).acquire().await, ErrorKind::Busy);
    // One that listens asks twice, and withdraws.
    assert!(proxy.script_count() > 4, "{:?}", proxy.commands());
    let waiter = line_up(lock);
    until_waiting(&holder, "name").await;
    guard.release().await?;
    admitted(waiter).await.release().await
}

#[tokio::test]
#[ignore = "it needs twemproxy"]
async fn twemproxy_is_found_out_under_its_default_hash() -> Result<(), Error> {
    for names in [["node1", "node2"], ["one", "two"]] {
        let proxy = Sharded::twemproxy_with("hash_tag: \"{}\"", names).await;
        assert_one_holder_at(&proxy.url()).await?.queue("orders").send(&1).await?;
    }
    let without_tags = Sharded::twemproxy_with("timeout: 5000", ["one", "two"]).await;
    for _ in 0..20 {
        let queue = Client::connect(without_tags.url()).await?.queue("orders");
        assert_fails(queue.send(&1).await, ErrorKind::Config);
    }
    Ok(())
}
