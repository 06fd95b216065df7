//! L8: re-entry follows the call, not the thread.

use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use distlock::ErrorKind;
use distlock_tests::{Fixture, assert_fails, contract, is_taken, millis, secs, soon};
use tokio::time::{sleep, timeout};

contract!(
    a_nested_run_enters_with_the_same_token_and_does_not_release,
    current_is_the_innermost_lock,
    nested_siblings_take_turns,
    a_cancelled_sibling_gives_up_its_turn,
    acquire_inside_ones_own_run_fails_instead_of_deadlocking,
    a_spawned_task_inherits_nothing,
    a_neighbour_in_the_same_task_does_not_enter,
);
contract!(redis: another_client_does_not_enter);

async fn token() -> u64 {
    distlock::current().expect("a lock is held").token()
}

async fn a_nested_run_enters_with_the_same_token_and_does_not_release(store: &Fixture) {
    let (client, rival) = (store.client().await, store.client().await);
    let (outer, inner) = (client.lock("name"), client.clone().lock("name"));
    let body = async {
        assert_eq!(inner.run(inner.run(token())).await.unwrap().unwrap(), token().await);
        assert!(distlock::current().unwrap().is_held());
        assert!(tokio::spawn(async move { is_taken(&rival, "name").await }).await.unwrap());
    };
    outer.run(body).await.unwrap();
    assert!(!is_taken(&client, "name").await);
}

async fn current_is_the_innermost_lock(store: &Fixture) {
    let client = store.client().await;
    let (outer, inner) = (client.lock("outer"), client.lock("inner"));
    let body = async {
        let outer_token = token().await;
        let middle = async {
            let inner_token = token().await;
            assert_ne!(inner_token, outer_token);
            assert_eq!(outer.run(token()).await.unwrap(), outer_token);
            assert_eq!(token().await, inner_token);
        };
        inner.run(middle).await.unwrap();
        assert_eq!(token().await, outer_token);
    };
    outer.run(body).await.unwrap();
    assert!(distlock::current().is_none());
}

async fn nested_siblings_take_turns(store: &Fixture) {
    let lock = store.client().await.lock("name");
    let occupied = AtomicBool::new(false);
    let sibling = || {
        lock.run(async {
            assert!(!occupied.swap(true, SeqCst), "two siblings are inside");
            lock.run(tokio::task::yield_now()).await.unwrap();
            occupied.store(false, SeqCst);
        })
    };
    let siblings = async { tokio::try_join!(sibling(), sibling(), sibling()) };
    lock.run(siblings).await.unwrap().unwrap();
}

async fn a_cancelled_sibling_gives_up_its_turn(store: &Fixture) {
    let lock = store.client().await.lock("name");
    let body = async {
        let stuck = timeout(millis(20), lock.run(pending::<()>()));
        let (stuck, next) = tokio::join!(biased; stuck, lock.run(token()));
        assert!(stuck.is_err());
        assert_eq!(next.unwrap(), token().await);
    };
    lock.run(body).await.unwrap();
}

async fn acquire_inside_ones_own_run_fails_instead_of_deadlocking(store: &Fixture) {
    let lock = store.client().await.lock("name").wait_forever();
    let nested = soon("the nested call ends", lock.run(lock.acquire())).await.unwrap();
    assert_fails(nested, ErrorKind::Config);
}

async fn a_spawned_task_inherits_nothing(store: &Fixture) {
    let client = store.client().await;
    let inner = client.lock("name").wait(secs(0));
    let task = async move {
        assert!(distlock::current().is_none());
        inner.run(async {}).await
    };
    let outcome = client.lock("name").run(async { tokio::spawn(task).await.unwrap() }).await;
    assert_fails(outcome.unwrap(), ErrorKind::Busy);
}

async fn a_neighbour_in_the_same_task_does_not_enter(store: &Fixture) {
    let lock = store.client().await.lock("name");
    let section = || {
        lock.run(async {
            sleep(millis(10)).await;
            token().await
        })
    };
    let (first, second) = tokio::try_join!(section(), section()).unwrap();
    assert_ne!(first, second);
}

async fn another_client_does_not_enter(store: &Fixture) {
    let outer = store.client().await.lock("name");
    let inner = store.client().await.lock("name").wait(secs(0));
    assert_fails(outer.run(inner.run(async {})).await.unwrap(), ErrorKind::Busy);
}
