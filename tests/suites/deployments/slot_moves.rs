//! A Cluster slot that moves while its lock is in use.

use distlock::ErrorKind;
use distlock_tests::{
    Cluster, admitted, assert_fails, eventually, line_up, lock_key, pass_through, secs,
};

use crate::support::{connect, until_waiting};

#[tokio::test]
async fn the_holder_keeps_its_lock_and_the_waiter_gets_it_next() {
    let cluster = Cluster::start().await;
    let (client, rival) = (connect(&cluster.url()).await, connect(&cluster.url()).await);
    let guard = client.lock("name").ttl(secs(3)).acquire().await.unwrap();
    let waiter = line_up(rival.lock("name").wait_forever());
    until_waiting(&client, "name").await;

    let moving = cluster.begin_slot_move("name").await;
    // The lock is now on one node and its counter on the other, for longer than the TTL.
    moving.move_key(&lock_key("distlock", "name")).await;
    tokio::time::sleep(secs(4)).await;
    assert!(guard.is_held() && !waiter.is_finished());
    moving.finish().await;

    guard.if_held::<()>(redis::pipe().set("name", 1)).await.unwrap();
    let token = guard.token();
    guard.release().await.unwrap();
    assert!(admitted(waiter).await.token() > token);
}

#[tokio::test]
async fn if_held_runs_whole_or_not_at_all_while_its_keys_are_apart() {
    let cluster = Cluster::start().await;
    let guard = connect(&cluster.url()).await.lock("name").acquire().await.unwrap();
    let mut both = redis::pipe();
    both.incr("{name}:a", 1).incr("{name}:b", 1);
    guard.if_held::<()>(&both).await.unwrap();

    let moving = cluster.begin_slot_move("name").await;
    moving.move_key("{name}:b").await;
    assert_fails(guard.if_held::<()>(&both).await, ErrorKind::Unavailable);
    moving.move_keys(100).await;
    assert_eq!(guard.if_held::<(u64, u64)>(&both).await.unwrap(), (2, 2));
    moving.finish().await;
    assert_eq!(guard.if_held::<(u64, u64)>(&both).await.unwrap(), (3, 3));
}

#[tokio::test]
async fn an_acquire_and_a_release_wait_for_the_move_to_end() {
    let cluster = Cluster::start().await;
    let client = connect(&cluster.url()).await;
    let before = pass_through(&client, "{tag}:free").await;
    let guard = client.lock("{tag}:held").ttl(secs(120)).acquire().await.unwrap();
    let moving = cluster.begin_slot_move("tag").await;
    let from = &cluster.nodes[moving.from].server;
    moving.move_key(&from.keys("*:token:*").await[0]).await;

    assert_fails(client.lock("{tag}:free").try_acquire().await, ErrorKind::Unavailable);
    let waiter = line_up(client.lock("{tag}:free").wait_forever());
    drop(guard);
    moving.finish().await;
    assert!(admitted(waiter).await.token() > before);
    eventually("the release arrives", async || {
        client.inspect("{tag}:held").await.unwrap().is_none()
    })
    .await;
}
