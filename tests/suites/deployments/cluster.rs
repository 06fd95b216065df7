//! What is particular to Cluster while no node fails over.

use distlock::{Client, ErrorKind};
use distlock_tests::{
    Cluster, Fixture, Setup, Then, assert_fails, eventually, line_up, millis, pass_through, secs,
};

use crate::support::{bare, connect, name_on, until_notified};

async fn proxied() -> Cluster {
    Cluster::start_with(&Setup { proxied: true, ..bare() }).await
}

#[tokio::test]
async fn if_held_takes_keys_in_the_slot_of_the_name_whatever_its_braces() {
    let store = Fixture::cluster().await;
    let client = store.client().await;
    for name in ["plain", "{user}:1", "a}b", "{}x", "a{b", "{{a}}"] {
        let guard = client.lock(name).acquire().await.unwrap();
        guard.if_held::<()>(redis::pipe().set(name, 1)).await.unwrap();
        assert_eq!(store.server_of(name).query::<u64>(&["GET", name]).await, 1, "{name}");
    }
}

#[tokio::test]
async fn if_held_refuses_keys_of_other_slots_before_it_runs_anything() {
    let store = Fixture::cluster().await;
    let client = store.client().await;
    let guard = client.lock("stock").acquire().await.unwrap();
    for node in 0..3 {
        let stray = name_on(node);
        let mut both = redis::pipe();
        both.set("stock", 1).mset(&[("{stock}:a", 1), (&stray, 1)]);
        let message = assert_fails(guard.if_held::<()>(&both).await, ErrorKind::Invalid);
        assert!(message.contains("slot"), "{message}");
    }
    let unknown = guard.if_held::<()>(redis::pipe().set("stock", 1).cmd("NOSUCH").arg(1)).await;
    assert_fails(unknown, ErrorKind::Invalid);
    assert!(!store.server_of("stock").query::<bool>(&["EXISTS", "stock"]).await);

    let apart = client.lock_all([name_on(0), name_on(1)]).acquire().await.unwrap();
    assert_fails(apart.if_held::<()>(redis::pipe().set(name_on(0), 1)).await, ErrorKind::Invalid);
    let together = client.lock_all(["{bank}:1", "{bank}:2"]).acquire().await.unwrap();
    together.if_held::<()>(redis::pipe().decr("{bank}:1", 5).incr("{bank}:2", 5)).await.unwrap();
}

#[tokio::test]
async fn if_held_takes_commands_without_keys() {
    let store = Fixture::cluster().await;
    let guard = store.client().await.lock("stock").acquire().await.unwrap();
    let mut commands = redis::pipe();
    commands.cmd("TIME").ignore().publish("news", "sold").ignore().incr("stock", 1);
    assert_eq!(guard.if_held::<(u64,)>(&commands).await.unwrap(), (1,));
    guard.if_held::<()>(&redis::pipe()).await.unwrap();
}

#[tokio::test]
async fn if_held_is_not_sent_again_when_its_reply_is_lost() {
    let cluster = proxied().await;
    let node = &cluster.nodes[Cluster::first_primary_of("stock")];
    let (proxy, client) = (node.proxy.as_ref().unwrap(), connect(&cluster.url()).await);
    for (round, then) in [(1, Then::Cut), (2, Then::StaySilent)] {
        let guard = client.lock("stock").acquire().await.unwrap();
        let mut sale = redis::pipe();
        sale.incr("stock", 1);
        guard.if_held::<()>(&sale).await.unwrap();
        proxy.drop_reply_to("EVAL", then);
        assert_fails(guard.if_held::<()>(&sale).await, ErrorKind::Indeterminate);
        assert_eq!(proxy.dropped_replies(), round);
        guard.release().await.unwrap();
        assert_eq!(node.server.query::<usize>(&["GET", "stock"]).await, 2 * round);
    }
}

#[tokio::test]
async fn if_held_is_not_spent_on_a_connection_that_was_closed_while_idle() {
    let cluster = proxied().await;
    let guard = connect(&cluster.url()).await.lock("stock").acquire().await.unwrap();
    for expected in 1..=3 {
        cluster.nodes.iter().flat_map(|node| &node.proxy).for_each(|proxy| proxy.cut_all());
        let sold = guard.if_held::<(u64,)>(redis::pipe().incr("stock", 1)).await;
        assert_eq!(sold.unwrap(), (expected,));
    }
}

#[tokio::test]
async fn held_and_ping_ask_every_primary_and_fail_without_one() {
    let mut cluster = Cluster::start().await;
    let client = connect(&cluster.url()).await;
    let mut names = [0, 1, 2].map(name_on);
    names.sort();
    let _guard = client.lock_all(&names).acquire().await.unwrap();
    let held: Vec<_> = client.held().await.unwrap().into_iter().map(|lock| lock.name).collect();
    assert_eq!(held, names);
    client.ping().await.unwrap();

    cluster.nodes[1].server.stop();
    for client in [&client, &client, &connect(&cluster.url()).await] {
        assert_fails(client.ping().await, ErrorKind::Unavailable);
        assert_fails(client.held().await, ErrorKind::Unavailable);
    }
    cluster.restart(1).await;
    eventually("the health check passes again", async || client.ping().await.is_ok()).await;
}

#[tokio::test]
async fn notices_cross_between_nodes() {
    let store = Fixture::cluster().await;
    let (client, other) = (store.client().await, store.client().await);
    for node in 0..3 {
        until_notified(&client, &other, &name_on(node)).await;
    }
}

#[tokio::test]
async fn a_node_that_hangs_up_does_not_make_the_client_reconnect_to_the_others() {
    let cluster = proxied().await;
    let proxies: Vec<_> = cluster.nodes.iter().flat_map(|node| &node.proxy).collect();
    proxies[1].refuse();
    // A seed under another name than the cluster's own is dropped after the first contact.
    let client = connect(&cluster.url().replacen("127.0.0.1", "localhost", 1)).await;
    until_notified(&client, &client, &name_on(0)).await;
    let before = proxies[2].accepted_connections();
    tokio::time::sleep(millis(1500)).await;
    // The one is for the release of the dropped guard, which is sent in the background.
    assert!(proxies[2].accepted_connections() <= before + 1);
}

#[tokio::test]
async fn a_silent_node_costs_only_its_own_locks() {
    let cluster = proxied().await;
    let client = connect(&cluster.url()).await;
    let spared = client.lock(name_on(1)).ttl(secs(3)).acquire().await.unwrap();
    cluster.nodes[0].proxy.as_ref().unwrap().silence();
    let _keeps_asking = line_up(client.lock(name_on(0)).wait_forever());
    tokio::time::sleep(secs(5)).await;
    assert!(spared.is_held());
    pass_through(&client, &name_on(2)).await;
    pass_through(&Client::connect(cluster.url()).await.unwrap(), &name_on(2)).await;
}
