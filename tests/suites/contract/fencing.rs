//! L5 and L6: tokens, and writes that count only under the lock.

use std::sync::{Arc, Mutex};

use distlock::{Client, ErrorKind, Lease};
use distlock_tests::{
    Fixture, admitted, assert_fails, contract, line_up, lock_key, pass_through, start,
};

contract!(tokens_rise_across_clients_and_within_batches);
contract!(redis:
    if_held_runs_its_commands_and_returns_their_replies,
    if_held_asks_redis_who_owns_the_lock,
    if_held_does_not_roll_back,
    a_released_lease_cannot_write_under_the_next_in_its_batch,
    many_names_leave_no_keys_and_tokens_still_rise,
);

async fn tokens_rise_across_clients_and_within_batches(store: &Fixture) {
    let clients = [store.client().await, store.client().await];
    let tokens = Arc::new(Mutex::new(Vec::new()));
    // More waiters per client than one batch takes.
    let tasks = clients.iter().cycle().take(400).map(|client| {
        let (lock, tokens) = (client.lock("name").wait_forever(), tokens.clone());
        let section = async move {
            tokio::task::yield_now().await;
            tokens.lock().unwrap().push(distlock::current().unwrap().token());
        };
        start(async move { lock.run(section).await.unwrap() })
    });
    futures_util::future::try_join_all(tasks).await.unwrap();
    let tokens = tokens.lock().unwrap();
    assert_eq!(tokens.len(), 400);
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later), "{tokens:?}");
    assert!(tokens[399] < 1 << 53);
}

async fn if_held_runs_its_commands_and_returns_their_replies(store: &Fixture) {
    let guard = store.client().await.lock("stock").acquire().await.unwrap();
    let bytes = vec![0, 255, b'\r', b'\n'];
    let mut commands = redis::pipe();
    commands.set("stock", 42).ignore().decr("stock", 1).get("{stock}:missing");
    commands.set("{stock}:bytes", &bytes).ignore().get("{stock}:bytes");
    let replies: (u64, Option<String>, Vec<u8>) = guard.if_held(&commands).await.unwrap();
    assert_eq!(replies, (41, None, bytes));
    assert_eq!(store.server_of("stock").query::<u64>(&["GET", "stock"]).await, 41);
}

async fn if_held_asks_redis_who_owns_the_lock(store: &Fixture) {
    let server = store.server_of("stock");
    let ousted = store.client().await.lock("stock").acquire().await.unwrap();
    server.query::<()>(&["DEL", &lock_key(store.prefix(), "stock")]).await;
    let successor = store.client().await.lock("stock").acquire().await.unwrap();
    assert_fails(ousted.if_held::<()>(redis::pipe().set("stock", 1)).await, ErrorKind::Lost);
    assert!(!server.query::<bool>(&["EXISTS", "stock"]).await);
    successor.release().await.unwrap();
}

async fn if_held_does_not_roll_back(store: &Fixture) {
    let guard = store.client().await.lock("stock").acquire().await.unwrap();
    let failed = guard.if_held::<()>(redis::pipe().incr("stock", 1).lpush("stock", 1)).await;
    // Any other kind would tell the caller that nothing ran.
    assert!(assert_fails(failed, ErrorKind::Indeterminate).contains("WRONGTYPE"));
    assert_eq!(store.server_of("stock").query::<u64>(&["GET", "stock"]).await, 1);
}

async fn a_released_lease_cannot_write_under_the_next_in_its_batch(store: &Fixture) {
    let client = store.client().await;
    let mut guard = client.lock("stock").acquire().await.unwrap();
    let waiters: Vec<_> = (0..10).map(|_| line_up(client.lock("stock"))).collect();
    for waiter in waiters {
        let released = Lease::clone(&guard);
        guard.release().await.unwrap();
        guard = admitted(waiter).await;
        let stale = released.if_held::<()>(redis::pipe().incr("stock", 100)).await;
        assert_fails(stale, ErrorKind::Lost);
        guard.if_held::<()>(redis::pipe().incr("stock", 1)).await.unwrap();
    }
    assert_eq!(store.server_of("stock").query::<u64>(&["GET", "stock"]).await, 10);
}

async fn many_names_leave_no_keys_and_tokens_still_rise(store: &Fixture) {
    let client = store.client().await;
    let first = pass_through(&client, "name").await;
    for number in 0..2000 {
        pass_through(&client, &format!("name_{number}")).await;
    }
    assert!(pass_through(&client, "name").await > first);
    let keys = store.server_of("name").keys(&format!("{}:*", store.prefix())).await;
    assert!(keys.iter().all(|key| key.contains(":token")), "{keys:?}");
}

#[tokio::test]
async fn if_held_needs_redis() {
    let guard = Client::connect("memory://").await.unwrap().lock("stock").acquire().await.unwrap();
    assert_fails(guard.if_held::<()>(redis::pipe().set("stock", 1)).await, ErrorKind::Config);
}
