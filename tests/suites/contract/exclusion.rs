//! L1: one holder per name.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use distlock::{Client, Error, Guard, Lease, Lock};
use distlock_tests::{
    Fixture, admitted, contract, is_taken, line_up, lock_key, pass_through, sum_over_two_workers,
};
use tokio::task::{JoinSet, yield_now};

contract!(
    a_held_lock_keeps_everybody_else_out,
    contended_sections_lose_no_update,
    names_of_any_shape_are_separate_locks,
    a_lock_outlives_its_client_handle_and_can_be_used_again,
);
contract!(redis:
    a_data_key_of_the_same_name_is_untouched,
    another_prefix_is_another_lock,
    two_processes_sell_exactly_the_stock,
);

// What a client hands out can be kept and sent to other tasks.
const _: () = {
    const fn shareable<T: Send + Sync + 'static>() {}
    shareable::<(Client, Lock, Guard, Lease, Error)>();
};

async fn a_held_lock_keeps_everybody_else_out(store: &Fixture) {
    let (holder, rival) = (store.client().await, store.client().await);
    let guard = holder.lock("name").acquire().await.unwrap();
    assert!(guard.is_held());
    assert!(is_taken(&rival, "name").await);
    assert!(is_taken(&holder, "name").await);
    assert!(!is_taken(&rival, "other").await);
    guard.release().await.unwrap();
    assert!(!is_taken(&rival, "name").await);
}

async fn contended_sections_lose_no_update(store: &Fixture) {
    let counter = Arc::new(AtomicU64::new(0));
    let mut tasks = JoinSet::new();
    for _ in 0..3 {
        let client = store.client().await;
        for _ in 0..10 {
            let (lock, counter) = (client.lock("name").wait_forever(), counter.clone());
            tasks.spawn(async move {
                for _ in 0..20 {
                    let section = async {
                        let seen = counter.load(SeqCst);
                        yield_now().await;
                        counter.store(seen + 1, SeqCst);
                    };
                    lock.run(section).await.unwrap();
                }
            });
        }
    }
    tasks.join_all().await;
    assert_eq!(counter.load(SeqCst), 600);
}

async fn names_of_any_shape_are_separate_locks(store: &Fixture) {
    let (holder, rival) = (store.client().await, store.client().await);
    let longest = "x".repeat(1024);
    let names = [
        "a",
        "A",
        "a ",
        " ",
        "a b",
        "{a}",
        "{a",
        "a}",
        "}{",
        "{}",
        "{a}b",
        "a{b}",
        "a}:queue",
        "a:queue",
        "%7Ba%7D",
        "*",
        "a\r\nb",
        "a\0b",
        "优惠券",
        "купон",
        "🎟",
        &longest,
    ];
    let mut guards = Vec::new();
    for name in names {
        let guard = holder.lock(name).try_acquire().await.unwrap();
        guards.push(guard.unwrap_or_else(|| panic!("{name:?} collides with another name")));
    }
    for (name, guard) in names.into_iter().zip(guards) {
        assert!(is_taken(&rival, name).await, "{name:?}");
        let waiter = line_up(rival.lock(name));
        guard.release().await.unwrap();
        admitted(waiter).await.release().await.unwrap();
    }
}

async fn a_lock_outlives_its_client_handle_and_can_be_used_again(store: &Fixture) {
    let lock = store.client().await.lock(String::from("name"));
    assert_eq!(lock.run(async { 1 }).await.unwrap(), 1);
    let _guard = lock.acquire().await.unwrap();
    drop(lock);
    assert!(is_taken(&store.client().await, "name").await);
}

async fn a_data_key_of_the_same_name_is_untouched(store: &Fixture) {
    let server = store.server_of("coupon_100");
    server.query::<()>(&["SET", "coupon_100", "42"]).await;
    let guard = store.client().await.lock("coupon_100").acquire().await.unwrap();
    assert!(server.query::<bool>(&["EXISTS", &lock_key(store.prefix(), "coupon_100")]).await);
    assert_eq!(server.query::<u64>(&["GET", "coupon_100"]).await, 42);
    guard.release().await.unwrap();
    assert_eq!(server.query::<u64>(&["GET", "coupon_100"]).await, 42);
    assert_eq!(server.query::<i64>(&["PTTL", "coupon_100"]).await, -1);
}

async fn another_prefix_is_another_lock(store: &Fixture) {
    let guard = store.client().await.lock("name").acquire().await.unwrap();
    let neighbour = store.builder().prefix("neighbour").connect().await.unwrap();
    pass_through(&neighbour, "name").await;
    guard.release().await.unwrap();
}

async fn two_processes_sell_exactly_the_stock(store: &Fixture) {
    let server = store.server_of("coupon_100");
    server.query::<()>(&["SET", "coupon_100", "1000"]).await;
    let order = format!("sell coupon_100 50 50 {}", server.url());
    let sold = sum_over_two_workers(&store.url(), &order).await;
    assert_eq!(sold, 1000);
    assert_eq!(server.query::<u64>(&["GET", "coupon_100"]).await, 0);
}
