//! L2: the lock is released on every exit. The TTL is far longer than any wait here.

use std::future::{pending, poll_fn};
use std::task::Poll;

use distlock::{ErrorKind, Lease};
use distlock_tests::{
    Fixture, admitted, assert_fails, contract, is_taken, line_up, millis, pass_through, soon,
};
use futures_util::FutureExt;
use tokio::sync::oneshot;
use tokio::task::yield_now;

contract!(
    a_dropped_guard_lets_the_next_waiter_in,
    a_panic_lets_the_next_waiter_in,
    a_cancelled_body_lets_the_next_waiter_in,
    cancelling_at_any_await_leaves_no_lock,
    a_guard_is_released_after_its_runtime_has_gone,
    a_released_lease_knows_that_it_has_ended,
    an_expired_holder_cannot_release_its_successor,
);

async fn a_dropped_guard_lets_the_next_waiter_in(store: &Fixture) {
    let guard = store.client().await.lock("name").acquire().await.unwrap();
    let waiter = line_up(store.client().await.lock("name"));
    drop(guard);
    assert!(admitted(waiter).await.is_held());
}

async fn a_panic_lets_the_next_waiter_in(store: &Fixture) {
    let lock = store.client().await.lock("name");
    let ((enter, entered), (fail, failure)) = (oneshot::channel(), oneshot::channel::<&str>());
    let body = async {
        enter.send(()).unwrap();
        assert_eq!(failure.await, Ok("no panic"), "this panic is the test's");
    };
    let holder = tokio::spawn(async move { lock.run(body).await });
    soon("the body starts", entered).await.unwrap();
    let waiter = line_up(store.client().await.lock("name"));
    drop(fail);
    assert!(holder.await.unwrap_err().is_panic());
    assert!(admitted(waiter).await.is_held());
}

async fn a_cancelled_body_lets_the_next_waiter_in(store: &Fixture) {
    let lock = store.client().await.lock("name");
    let (enter, entered) = oneshot::channel();
    let body = async {
        enter.send(()).unwrap();
        pending::<()>().await;
    };
    let holder = tokio::spawn(async move { lock.run(body).await });
    soon("the body starts", entered).await.unwrap();
    let waiter = line_up(store.client().await.lock("name"));
    holder.abort();
    assert!(admitted(waiter).await.is_held());
}

async fn cancelling_at_any_await_leaves_no_lock(store: &Fixture) {
    let (lock, rival) = (store.client().await.lock("name"), store.client().await);
    // Each round drops the call one wake-up later, until a round is late enough to finish.
    for polls in 1.. {
        let mut call = Box::pin(lock.run(yield_now()));
        let mut left = polls;
        let outcome = poll_fn(|context| {
            left -= 1;
            match call.poll_unpin(context) {
                Poll::Pending if left > 0 => Poll::Pending,
                poll => Poll::Ready(poll),
            }
        })
        .await;
        drop(call);
        pass_through(&rival, "name").await;
        if let Poll::Ready(result) = outcome {
            return result.unwrap();
        }
    }
}

async fn a_guard_is_released_after_its_runtime_has_gone(store: &Fixture) {
    let client = store.client().await;
    let lock = client.lock("name");
    let elsewhere = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(lock.acquire()).unwrap()
    });
    let guard = elsewhere.await.unwrap();
    std::thread::spawn(move || drop(guard)).join().unwrap();
    pass_through(&store.client().await, "name").await;
    pass_through(&client, "name").await;
}

async fn a_released_lease_knows_that_it_has_ended(store: &Fixture) {
    let guard = store.client().await.lock("name").acquire().await.unwrap();
    let lease = Lease::clone(&guard);
    assert!(lease.is_held());
    assert!(lease.lost().now_or_never().is_none());
    guard.release().await.unwrap();
    assert!(!lease.is_held());
    soon("the lease says that it has ended", lease.lost()).await;
}

async fn an_expired_holder_cannot_release_its_successor(store: &Fixture) {
    let (client, rival) = (store.client().await, store.client().await);
    // The successor is the same client too, since an owner must be unique per grant.
    for next in [&rival, &client] {
        let expired = client.lock("name").ttl(millis(500)).renew(false).acquire().await.unwrap();
        let successor = next.lock("name").acquire().await.unwrap();
        assert_fails(expired.release().await, ErrorKind::Lost);
        assert!(is_taken(&store.client().await, "name").await);
        successor.release().await.unwrap();
    }
}
