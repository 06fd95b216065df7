//! L7: clients take turns through Redis, and notifications are only hints.

use distlock::Client;
use distlock_tests::{Rig, admitted, capture_logs, eventually, line_up, millis, secs, within};
use tokio::time::Instant;

#[tokio::test]
async fn clients_enter_in_the_order_they_queued() {
    let rig = Rig::start().await;
    let mut guard = rig.direct_client().await.lock("name").acquire().await.unwrap();
    let mut waiters = Vec::new();
    for queued in 1..=5 {
        waiters.push(line_up(rig.direct_client().await.lock("name").wait_forever()));
        rig.until_queued("name", queued).await;
    }
    for waiter in waiters {
        guard.release().await.unwrap();
        guard = admitted(waiter).await;
    }
    guard.release().await.unwrap();
    rig.until_clean().await;
}

/// Hands the lock to and fro, each time to a client that has only just queued.
async fn assert_woken_by_notification(rig: &Rig, clients: [Client; 2]) {
    let mut guard = clients[1].lock("name").acquire().await.unwrap();
    let mut delays = Vec::new();
    for client in clients.iter().cycle().take(10) {
        let waiter = line_up(client.lock("name"));
        rig.until_queued("name", 1).await;
        let dropped = Instant::now();
        drop(guard);
        guard = admitted(waiter).await;
        delays.push(dropped.elapsed());
    }
    // A waiter that had to find out for itself would take most of a second, every time.
    assert!(delays.iter().filter(|&&delay| delay < millis(400)).count() > 5, "{delays:?}");
}

#[tokio::test]
async fn a_release_while_notifications_are_cut_is_found_and_they_come_back() {
    let rig = Rig::start().await;
    let (holder, client) = (rig.direct_client().await, rig.proxied_client().await);
    let channels = async || rig.server.query::<Vec<String>>(&["PUBSUB", "CHANNELS"]).await.len();
    let guard = holder.lock("name").acquire().await.unwrap();
    let waiter = line_up(client.lock("name"));
    rig.until_queued("name", 1).await;
    eventually("both clients listen", async || channels().await == 2).await;
    rig.proxy.refuse_pubsub();
    eventually("the waiter is deaf", async || channels().await == 1).await;
    guard.release().await.unwrap();
    within(secs(8), "the waiter is in", admitted(waiter)).await.release().await.unwrap();

    rig.proxy.heal();
    eventually("the waiter listens again", async || channels().await == 2).await;
    assert_woken_by_notification(&rig, [holder, client]).await;
}

#[tokio::test]
async fn a_user_without_channels_gets_working_locks_and_one_warning() {
    let rig = Rig::start().await;
    let user = ["ACL", "SETUSER", "deaf", "on", ">secret", "~*", "+@all", "resetchannels"];
    rig.server.query::<()>(&user).await;
    let url = format!("redis://deaf:secret@{}", rig.server.address());
    let (holder, logs) = capture_logs(Client::connect(url.as_str())).await;
    assert_eq!(logs.warnings().len(), 1, "{logs:?}");
    let guard = holder.unwrap().lock("name").acquire().await.unwrap();
    let waiter = line_up(Client::connect(url.as_str()).await.unwrap().lock("name"));
    rig.until_queued("name", 1).await;
    guard.release().await.unwrap();
    assert!(within(secs(8), "the waiter is in", admitted(waiter)).await.is_held());
}

#[tokio::test]
async fn a_direct_grant_is_extended_to_the_whole_ttl() {
    let rig = Rig::start().await;
    let guard = rig.direct_client().await.lock("name").acquire().await.unwrap();
    let waiter = line_up(rig.direct_client().await.lock("name"));
    rig.until_queued("name", 1).await;
    guard.release().await.unwrap();
    let granted = admitted(waiter).await;
    // Longer than the place in the queue on which the grant rested.
    assert!(tokio::time::timeout(secs(3), granted.lost()).await.is_err());
    granted.release().await.unwrap();
}

#[tokio::test]
async fn a_grant_that_arrives_after_it_has_expired_is_not_believed() {
    let rig = Rig::start().await;
    let rival = rig.direct_client().await;
    let guard = rival.lock("name").acquire().await.unwrap();
    let waiter = line_up(rig.proxied_client().await.lock("name").wait_forever());
    rig.until_queued("name", 1).await;
    rig.proxy.silence();
    guard.release().await.unwrap();
    let guard = rival.lock("name").acquire().await.unwrap();
    rig.proxy.heal();
    rig.until_queued("name", 1).await;
    assert!(!waiter.is_finished());
    let token = guard.token();
    guard.release().await.unwrap();
    assert!(admitted(waiter).await.token() > token);
}

#[tokio::test]
async fn a_waiter_with_a_short_ttl_that_is_slow_to_ask_keeps_its_turn()
-> Result<(), distlock::Error> {
    let rig = Rig::start().await;
    let (slow, other) = (rig.proxied_client().await, rig.direct_client().await);
    let guard = rig.direct_client().await.lock("name").acquire().await?;
    let first = line_up(slow.lock("name").ttl(millis(100)).wait_forever());
    rig.until_queued("name", 1).await;
    let second = line_up(other.lock("name").wait_forever());
    rig.until_queued("name", 2).await;

    rig.proxy.silence();
    guard.release().await?;
    assert_eq!(other.inspect("name").await?, None, "a waiter is no holder");
    // Longer than its TTL, and than the other's pause between two asks.
    tokio::time::sleep(millis(900)).await;
    rig.proxy.heal();
    let first = admitted(first).await.token();
    assert!(first < admitted(second).await.token());
    Ok(())
}
