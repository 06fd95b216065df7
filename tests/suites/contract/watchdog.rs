//! L3 and L4: a lease is renewed while it is held, and its holder is told when it ends.

use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use distlock::ErrorKind;
use distlock_tests::{
    Fixture, assert_fails, contract, is_taken, line_up, lock_key, millis, secs, soon,
};
use tokio::task::{spawn_blocking, yield_now};

contract!(
    a_body_that_outlasts_its_ttl_keeps_its_lock,
    a_body_that_blocks_its_runtime_keeps_its_lock,
    a_lost_lease_drops_the_body,
    the_body_is_not_polled_once_the_lease_has_ended,
    a_finished_body_keeps_its_value_though_the_lease_has_ended,
);
contract!(redis: a_deleted_lock_is_reported_lost_and_not_brought_back);

async fn a_body_that_outlasts_its_ttl_keeps_its_lock(store: &Fixture) {
    let guard = store.client().await.lock("name").ttl(secs(2)).acquire().await.unwrap();
    let rival = store.client().await.lock("name").wait(secs(5));
    assert_fails(rival.acquire().await, ErrorKind::Busy);
    assert!(guard.is_held());
    guard.release().await.unwrap();
}

async fn a_body_that_blocks_its_runtime_keeps_its_lock(store: &Fixture) {
    let lock = store.client().await.lock("name").ttl(secs(1));
    let (enter, entered) = tokio::sync::oneshot::channel();
    let (unblock, blocked) = std::sync::mpsc::channel();
    let holder = spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(lock.run(async {
            enter.send(()).unwrap();
            blocked.recv().unwrap();
            yield_now().await;
            "finished"
        }))
    });
    soon("the body starts", entered).await.unwrap();
    let rival = line_up(store.client().await.lock("name").wait(secs(5)));
    assert_fails(rival.await.unwrap(), ErrorKind::Busy);
    unblock.send(()).unwrap();
    assert_eq!(holder.await.unwrap().unwrap(), "finished");
}

async fn a_lost_lease_drops_the_body(store: &Fixture) {
    let lock = store.client().await.lock("name").ttl(millis(500)).renew(false);
    let (owned_by_body, dropped) = tokio::sync::oneshot::channel::<()>();
    let body = async move {
        let _owned = owned_by_body;
        pending::<()>().await;
    };
    assert_fails(soon("the run ends", lock.run(body)).await, ErrorKind::Lost);
    soon("the body is dropped", dropped).await.unwrap_err();
}

async fn the_body_is_not_polled_once_the_lease_has_ended(store: &Fixture) {
    let lock = store.client().await.lock("name").ttl(millis(500)).renew(false);
    let wrote = AtomicBool::new(false);
    let body = async {
        // Blocking leaves no timer a chance to fire before the next poll.
        std::thread::sleep(millis(600));
        yield_now().await;
        wrote.store(true, SeqCst);
    };
    assert_fails(lock.run(body).await, ErrorKind::Lost);
    assert!(!wrote.load(SeqCst));
}

async fn a_finished_body_keeps_its_value_though_the_lease_has_ended(store: &Fixture) {
    let lock = store.client().await.lock("name").ttl(millis(1500)).renew(false);
    let body = async {
        std::thread::sleep(millis(1600));
        distlock::current().unwrap().is_held()
    };
    assert!(!lock.run(body).await.unwrap());
}

async fn a_deleted_lock_is_reported_lost_and_not_brought_back(store: &Fixture) {
    let guard = store.client().await.lock("name").ttl(secs(3)).acquire().await.unwrap();
    let key = lock_key(store.prefix(), "name");
    assert!(store.server_of(&key).query::<bool>(&["DEL", &key]).await);
    soon("the holder is told", guard.lost()).await;
    assert!(!guard.is_held());
    assert!(!is_taken(&store.client().await, "name").await);
    assert_fails(guard.release().await, ErrorKind::Lost);
}
