//! `lock_all` takes several names as one lock.

use std::future::pending;
use std::time::Instant;

use distlock::{Client, ErrorKind};
use distlock_tests::{
    Cluster, Fixture, admitted, assert_fails, contract, eventually, is_taken, line_up, millis,
    pass_through, secs, soon, start,
};
use futures_util::future::try_join_all;
use tokio::time::{sleep, timeout};

contract!(
    every_name_is_held_with_its_own_token,
    opposite_orders_cannot_deadlock,
    repeats_are_ignored,
    a_failure_holds_nothing,
    one_deadline_covers_all_the_names,
    a_cancelled_wait_holds_nothing,
    losing_any_name_loses_the_lock,
    a_name_that_the_call_holds_is_entered_and_kept,
    the_first_name_is_renewed_while_the_last_is_waited_for,
);

async fn until_held(client: &Client, name: &str) {
    eventually("the name is taken", async || client.inspect(name).await.unwrap().is_some()).await;
}

async fn every_name_is_held_with_its_own_token(store: &Fixture) {
    let (client, other) = (store.client().await, store.client().await);
    let names = ["c", "a", "b"];
    assert_eq!(names.map(Cluster::first_primary_of), [1, 2, 0]);
    let before = pass_through(&other, "a").await;

    let guard = client.lock_all(names).acquire().await.unwrap();
    let tokens = names.map(|name| guard.token_of(name).unwrap());
    assert_eq!((guard.token(), guard.token_of("d")), (tokens[0], None));
    assert!(tokens[1] > before);
    for (name, token) in names.into_iter().zip(tokens) {
        assert!(is_taken(&other, name).await);
        assert_eq!(other.inspect(name).await.unwrap().unwrap().holders[0].token, token);
    }
    guard.release().await.unwrap();
    for (name, token) in names.into_iter().zip(tokens) {
        assert!(other.lock(name).try_acquire().await.unwrap().unwrap().token() > token);
    }
}

async fn opposite_orders_cannot_deadlock(store: &Fixture) {
    let clients = [store.client().await, store.client().await];
    let lists = [&["a", "b"][..], &["b", "a"], &["b", "c"], &["c", "a"], &["c", "b", "a"], &["b"]];
    let tasks = lists.into_iter().zip(clients.iter().cycle()).map(|(names, client)| {
        let lock = client.lock_all(names).wait_forever();
        tokio::spawn(async move {
            for _ in 0..40 {
                lock.run(tokio::task::yield_now()).await.unwrap();
            }
        })
    });
    soon("all have run", try_join_all(tasks)).await.unwrap();
}

async fn repeats_are_ignored(store: &Fixture) {
    let client = store.client().await;
    let guard = client.lock_all(["a", "b"].repeat(100)).try_acquire().await.unwrap().unwrap();
    guard.release().await.unwrap();
    assert_eq!(client.held().await.unwrap(), []);
}

async fn a_failure_holds_nothing(store: &Fixture) {
    let (client, other) = (store.client().await, store.client().await);
    let _middle = other.lock("b").acquire().await.unwrap();
    let lock = client.lock_all(["c", "b", "a"]).wait(secs(1)).hold_at_least(secs(60));
    assert_fails(lock.acquire().await, ErrorKind::Busy);
    assert!(!is_taken(&other, "a").await && !is_taken(&other, "c").await);
    assert!(lock.try_acquire().await.unwrap().is_none());
    assert!(!is_taken(&other, "a").await && !is_taken(&other, "c").await);
}

async fn one_deadline_covers_all_the_names(store: &Fixture) {
    let (client, other) = (store.client().await, store.client().await);
    let names = ["a", "b", "c", "d"];
    let mut guards = Vec::new();
    for name in names {
        guards.push(other.lock(name).acquire().await.unwrap());
    }
    // Each name comes free well within a wait of its own, and the last after the common one.
    let release_in_turn = async {
        for guard in guards {
            sleep(millis(400)).await;
            guard.release().await.unwrap();
        }
    };
    let (lock, started) = (client.lock_all(names).wait(millis(800)), Instant::now());
    let wait = async { (lock.acquire().await, started.elapsed()) };
    let ((outcome, waited), ()) = tokio::join!(wait, release_in_turn);
    assert_fails(outcome, ErrorKind::Busy);
    assert!(waited >= millis(800));
}

async fn a_cancelled_wait_holds_nothing(store: &Fixture) {
    let (client, other) = (store.client().await, store.client().await);
    let last = other.lock("b").acquire().await.unwrap();
    let waiter = line_up(client.lock_all(["b", "a"]).wait_forever());
    until_held(&other, "a").await;
    waiter.abort();
    pass_through(&other, "a").await;
    last.release().await.unwrap();
    pass_through(&other, "b").await;
}

async fn losing_any_name_loses_the_lock(store: &Fixture) {
    let (client, operator) = (store.client().await, store.client().await);
    for (lost, kept) in [("a", "b"), ("b", "a")] {
        let lock = client.lock_all(["a", "b"]);
        let guard = lock.acquire().await.unwrap();
        assert!(operator.force_release(lost).await.unwrap());
        soon("the holder is told", guard.lost()).await;
        assert!(!guard.is_held());
        assert_fails(guard.release().await, ErrorKind::Lost);
        assert!(!is_taken(&operator, kept).await);

        let (entered, has_entered) = tokio::sync::oneshot::channel();
        let body = async { (entered.send(()), pending::<()>().await) };
        let work = start(async move { lock.run(body).await });
        has_entered.await.unwrap();
        operator.force_release(lost).await.unwrap();
        assert_fails(soon("the work is dropped", work).await.unwrap(), ErrorKind::Lost);
        pass_through(&operator, kept).await;
    }
}

async fn a_name_that_the_call_holds_is_entered_and_kept(store: &Fixture) {
    let (client, other) = (store.client().await, store.client().await);
    let token = async || distlock::current().unwrap().token_of("a");
    let outer = async {
        assert_eq!(client.lock_all(["b", "a"]).run(token()).await.unwrap(), token().await);
        assert!(client.inspect("a").await.unwrap().is_some());
        assert!(!is_taken(&other, "b").await);
    };
    client.lock("a").run(outer).await.unwrap();
}

async fn the_first_name_is_renewed_while_the_last_is_waited_for(store: &Fixture) {
    let (client, other) = (store.client().await, store.client().await);
    let last = other.lock("b").acquire().await.unwrap();
    let waiter = line_up(client.lock_all(["a", "b"]).ttl(secs(1)).wait_forever());
    until_held(&other, "a").await;
    assert_fails(other.lock("a").wait(millis(1200)).acquire().await, ErrorKind::Busy);
    last.release().await.unwrap();
    let guard = admitted(waiter).await;
    assert!(timeout(millis(1200), guard.lost()).await.is_err());
}
