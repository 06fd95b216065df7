//! L7: waiting is fair.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use distlock::ErrorKind;
use distlock_tests::{
    Fixture, PATIENCE, admitted, assert_fails, contract, is_taken, line_up, millis, pass_through,
    secs,
};
use tokio::task::{JoinSet, yield_now};

contract!(
    a_free_lock_is_granted_at_the_limit_of_waiters,
    waiters_enter_in_the_order_they_came,
    waiters_that_leave_hold_nobody_up,
    a_busy_client_does_not_starve_another,
    try_acquire_does_not_jump_the_line,
    clients_that_loop_take_turns_and_leave_the_lock_free,
    a_lock_that_nobody_waits_for_is_free_when_run_returns,
    a_waiter_does_not_inherit_the_options_of_the_one_before,
    the_waiter_past_the_limit_is_refused,
);

async fn waiters_enter_in_the_order_they_came(store: &Fixture) {
    let guard = store.client().await.lock("name").acquire().await.unwrap();
    let client = store.client().await;
    // Unequal options split the line into batches, which must not reorder it.
    let lock = |place: u64| client.lock("name").ttl(secs(30 + place / 7 % 2)).wait_forever();
    let waiters: Vec<_> = (0..100).map(|place| line_up(lock(place))).collect();
    let mut previous = guard;
    for waiter in waiters {
        let token = previous.token();
        previous.release().await.unwrap();
        previous = admitted(waiter).await;
        assert!(previous.token() > token);
    }
}

async fn waiters_that_leave_hold_nobody_up(store: &Fixture) {
    let guard = store.client().await.lock("name").acquire().await.unwrap();
    let client = store.client().await;
    let impatient = line_up(client.lock("name").wait(millis(200)));
    let cancelled = line_up(client.lock("name"));
    let last = line_up(client.lock("name"));
    assert_fails(impatient.await.unwrap(), ErrorKind::Busy);
    cancelled.abort();
    guard.release().await.unwrap();
    admitted(last).await.release().await.unwrap();
    pass_through(&store.client().await, "name").await;
}

async fn a_busy_client_does_not_starve_another(store: &Fixture) {
    let (busy, modest) = (store.client().await, store.client().await);
    let done = Arc::new(AtomicBool::new(false));
    let guard = busy.lock("name").acquire().await.unwrap();
    let mut tasks = JoinSet::new();
    for _ in 0..20 {
        let (lock, done) = (busy.lock("name").wait_forever(), done.clone());
        tasks.spawn(async move {
            while !done.load(SeqCst) {
                lock.run(yield_now()).await.unwrap();
            }
        });
    }
    guard.release().await.unwrap();
    for _ in 0..20 {
        pass_through(&modest, "name").await;
    }
    done.store(true, SeqCst);
    tasks.join_all().await;
}

async fn try_acquire_does_not_jump_the_line(store: &Fixture) {
    let client = store.client().await;
    let guard = client.lock("name").acquire().await.unwrap();
    let waiter = line_up(client.lock("name"));
    guard.release().await.unwrap();
    assert!(is_taken(&client, "name").await);
    assert!(admitted(waiter).await.is_held());
}

async fn a_waiter_does_not_inherit_the_options_of_the_one_before(store: &Fixture) {
    let client = store.client().await;
    let guard = client.lock("name").acquire().await.unwrap();
    let fixed = line_up(client.lock("name").ttl(secs(1)).renew(false));
    let renewed = line_up(client.lock("name").ttl(secs(1)));
    guard.release().await.unwrap();
    admitted(fixed).await.release().await.unwrap();
    let renewed = admitted(renewed).await;
    let rival = store.client().await.lock("name").wait(secs(2));
    assert_fails(rival.acquire().await, ErrorKind::Busy);
    renewed.release().await.unwrap();
}

async fn the_waiter_past_the_limit_is_refused(store: &Fixture) {
    let client = store.builder().max_waiters(3).connect().await.unwrap();
    let guard = client.lock("name").acquire().await.unwrap();
    let waiters: Vec<_> = (0..3).map(|_| line_up(client.lock("name").wait_forever())).collect();
    let excess = client.lock("name").wait_forever();
    let refused = tokio::time::timeout(PATIENCE, excess.acquire()).await.unwrap();
    assert!(assert_fails(refused, ErrorKind::Busy).contains('3'));
    guard.release().await.unwrap();
    for waiter in waiters {
        admitted(waiter).await.release().await.unwrap();
    }
    pass_through(&client, "name").await;
}

async fn a_free_lock_is_granted_at_the_limit_of_waiters(store: &Fixture) {
    let client = store.builder().max_waiters(1).connect().await.unwrap();
    let _guard = client.lock("held").acquire().await.unwrap();
    let _waiter = line_up(client.lock("held").wait_forever());
    assert!(client.lock("free").try_acquire().await.unwrap().is_some());
    pass_through(&client, "also free").await;
    assert!(client.lock("held").try_acquire().await.unwrap().is_none());
}

async fn clients_that_loop_take_turns_and_leave_the_lock_free(store: &Fixture) {
    let (last_token, mut tasks) = (Arc::new(AtomicU64::new(0)), JoinSet::new());
    for _ in 0..3 {
        let (client, last_token) = (store.client().await, last_token.clone());
        tasks.spawn(async move {
            let section = async || {
                let token = distlock::current().unwrap().token();
                assert!(last_token.swap(token, SeqCst) < token);
                yield_now().await;
                assert_eq!(last_token.load(SeqCst), token);
            };
            for _ in 0..200 {
                client.lock("name").run(section()).await.unwrap();
            }
            client
        });
    }
    for client in tasks.join_all().await {
        // A lock that is kept for its slice ends by itself.
        client.lock("name").wait(secs(5)).run(async {}).await.unwrap();
    }
}

async fn a_lock_that_nobody_waits_for_is_free_when_run_returns(store: &Fixture) {
    let (client, other) = (store.client().await, store.client().await);
    for loops in 1..10 {
        let value = if loops % 2 == 0 { Ok(7) } else { Err("sold out") };
        for _ in 0..loops {
            assert_eq!(client.lock("name").run(async { value }).await.unwrap(), value);
        }
        other
            .lock("name")
            .try_acquire()
            .await
            .unwrap()
            .expect("it is free")
            .release()
            .await
            .unwrap();
    }
}
