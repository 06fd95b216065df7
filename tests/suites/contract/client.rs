//! The life of a client.

use distlock::{Client, ErrorKind};
use distlock_tests::{
    Fixture, assert_fails, contract, is_taken, line_up, millis, secs, soon, start,
};

contract!(shutdown_fails_waiters_and_lets_holders_finish);
contract!(redis: shutdown_sends_pending_releases);

async fn shutdown_fails_waiters_and_lets_holders_finish(store: &Fixture) {
    let client = store.client().await;
    let guard = client.lock("name").ttl(secs(1)).acquire().await.unwrap();
    let waiter = line_up(client.lock("name").wait_forever());
    let closing = client.clone();
    let shutdown = start(async move { closing.shutdown().await });
    assert_fails(soon("the waiter fails", waiter).await.unwrap(), ErrorKind::Unavailable);
    assert_fails(client.lock("other").acquire().await, ErrorKind::Unavailable);
    // Past the TTL, so the watchdog has to be at work still.
    tokio::time::sleep(millis(1500)).await;
    assert!(!shutdown.is_finished());
    guard.release().await.unwrap();
    soon("the shutdown ends", shutdown).await.unwrap();
    soon("a second shutdown ends", client.shutdown()).await;
    assert_fails(client.lock("name").try_acquire().await, ErrorKind::Unavailable);
}

async fn shutdown_sends_pending_releases(store: &Fixture) {
    let (client, rival) = (store.client().await, store.client().await);
    drop(client.lock("name").acquire().await.unwrap());
    soon("the shutdown ends", client.shutdown()).await;
    assert!(!is_taken(&rival, "name").await);
}

#[tokio::test]
async fn only_clones_share_a_memory_store() {
    let client = Client::connect("memory://").await.unwrap();
    let _guard = client.lock("name").acquire().await.unwrap();
    assert!(is_taken(&client.clone(), "name").await);
    assert!(!is_taken(&Client::connect("memory://").await.unwrap(), "name").await);
}
