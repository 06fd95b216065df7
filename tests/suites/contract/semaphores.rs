//! A semaphore has a fixed number of holders at a time.

use std::sync::atomic::{AtomicU32, Ordering};

use distlock::{Client, ErrorKind, Lock};
use distlock_tests::{
    Fixture, PATIENCE, admitted, assert_fails, contract, is_taken, line_up, millis, secs, soon,
};
use futures_util::future::join_all;
use tokio::time::sleep;

contract!(
    a_freed_permit_goes_to_the_first_in_line,
    a_crowd_never_has_more_than_the_permits,
    a_cancelled_waiter_takes_no_permit,
    a_permit_is_renewed_or_lost_like_any_lease,
    callers_who_disagree_on_the_permits_are_refused,
    permits_exclude_a_writer_and_readers_of_the_name,
    a_nested_call_enters_on_the_same_permit,
);

fn exports(client: &Client, permits: u32) -> Lock {
    client.semaphore("exports", permits).wait(PATIENCE)
}

async fn a_freed_permit_goes_to_the_first_in_line(store: &Fixture) {
    let (client, other) = (store.client().await, store.client().await);
    let first = exports(&client, 2).try_acquire().await.unwrap().unwrap();
    let second = exports(&other, 2).try_acquire().await.unwrap().unwrap();
    assert!(exports(&other, 2).try_acquire().await.unwrap().is_none());
    let [third, fourth] = [(); 2].map(|()| line_up(exports(&client, 2)));

    second.release().await.unwrap();
    let third = admitted(third).await;
    assert!(!fourth.is_finished());
    drop(first);
    assert!(admitted(fourth).await.token() > third.token());
}

async fn a_crowd_never_has_more_than_the_permits(store: &Fixture) {
    let clients = [store.client().await, store.client().await];
    let (inside, most) = (AtomicU32::new(0), AtomicU32::new(0));
    let export = async || {
        most.fetch_max(inside.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
        // The first holders stay until every permit is in use.
        while most.load(Ordering::SeqCst) < 3 {
            sleep(millis(1)).await;
        }
        sleep(millis(2)).await;
        inside.fetch_sub(1, Ordering::SeqCst);
    };
    let task = async |client| {
        for _ in 0..8 {
            exports(client, 3).run(export()).await.unwrap();
        }
    };
    join_all(clients.iter().cycle().take(12).map(task)).await;
    assert_eq!(most.into_inner(), 3);
    assert_eq!(clients[0].inspect("exports").await.unwrap(), None);
}

async fn a_cancelled_waiter_takes_no_permit(store: &Fixture) {
    let (client, other) = (store.client().await, store.client().await);
    let _kept = exports(&client, 2).acquire().await.unwrap();
    for _ in 0..10 {
        let guard = exports(&client, 2).acquire().await.unwrap();
        let waiter = line_up(exports(&other, 2));
        guard.release().await.unwrap();
        waiter.abort();
    }
    assert!(exports(&client, 2).acquire().await.unwrap().is_held());
}

async fn a_permit_is_renewed_or_lost_like_any_lease(store: &Fixture) {
    let (client, other) = (store.client().await, store.client().await);
    let renewed = exports(&client, 2).ttl(secs(1)).acquire().await.unwrap();
    let fixed = exports(&client, 2).ttl(secs(1)).renew(false).acquire().await.unwrap();
    let _successor = exports(&other, 2).acquire().await.unwrap();
    assert!(!fixed.is_held());
    assert_fails(fixed.release().await, ErrorKind::Lost);
    assert_fails(exports(&other, 2).wait(millis(500)).acquire().await, ErrorKind::Busy);
    renewed.release().await.unwrap();
}

async fn callers_who_disagree_on_the_permits_are_refused(store: &Fixture) {
    let (client, other) = (store.client().await, store.client().await);
    let guard = exports(&client, 5).acquire().await.unwrap();
    for (client, permits) in [(&client, 3), (&other, 3), (&other, 9)] {
        let outcome = soon("it fails", exports(client, permits).wait_forever().acquire()).await;
        let refusal = assert_fails(outcome, ErrorKind::Config);
        assert!(
            refusal.contains("5 permits") && refusal.contains(&permits.to_string()),
            "{refusal}"
        );
    }
    guard.release().await.unwrap();
    assert!(exports(&other, 3).try_acquire().await.unwrap().is_some());
}

async fn permits_exclude_a_writer_and_readers_of_the_name(store: &Fixture) {
    let (client, other) = (store.client().await, store.client().await);
    let permit = exports(&client, 2).acquire().await.unwrap();
    assert!(is_taken(&other, "exports").await);
    assert!(other.read_lock("exports").try_acquire().await.unwrap().is_none());
    permit.release().await.unwrap();
    let _writing = other.lock("exports").acquire().await.unwrap();
    assert!(exports(&client, 2).try_acquire().await.unwrap().is_none());
}

async fn a_nested_call_enters_on_the_same_permit(store: &Fixture) {
    let client = store.client().await;
    let token = async || distlock::current().unwrap().token();
    let outer = async {
        assert_eq!(exports(&client, 1).run(token()).await.unwrap(), token().await);
        assert_fails(exports(&client, 2).run(token()).await, ErrorKind::Config);
    };
    exports(&client, 1).run(outer).await.unwrap();
}
