//! Bad input gives an error that names the cause, and never runs the body.

use std::time::Duration;

use distlock::{ErrorKind, Lock};
use distlock_tests::{Fixture, assert_fails, contract, lock_key, millis, pass_through, secs, soon};

contract!(
    an_empty_or_oversized_name_is_invalid,
    a_ttl_out_of_range_is_refused,
    the_longest_durations_do_not_overflow,
    no_names_or_too_many_are_invalid,
    zero_permits_are_refused,
);
contract!(redis:
    a_foreign_value_at_the_locks_key_is_reported_and_left_alone,
    redisson_mode_refuses_what_is_not_compatible,
);

/// Asserts that every way to take the lock fails with `kind` and mentions `cause`.
async fn assert_refused(lock: Lock, kind: ErrorKind, cause: &str) {
    let (lock, mut ran) = (lock.wait_forever(), false);
    let messages = [
        assert_fails(soon("acquire fails", lock.acquire()).await, kind),
        assert_fails(soon("try_acquire fails", lock.try_acquire()).await, kind),
        assert_fails(soon("run fails", lock.run(async { ran = true })).await, kind),
    ];
    assert!(!ran);
    for message in messages {
        assert!(message.replace(',', "").contains(cause), "no {cause:?} in: {message}");
    }
}

async fn an_empty_or_oversized_name_is_invalid(store: &Fixture) {
    let client = store.client().await;
    // The limit is in bytes: the last name has 513 characters.
    for name in [String::new(), "x".repeat(1025), "é".repeat(513)] {
        assert_refused(client.lock(name), ErrorKind::Invalid, "1024").await;
    }
}

async fn a_ttl_out_of_range_is_refused(store: &Fixture) {
    let client = store.client().await;
    for ttl in [Duration::ZERO, millis(99), secs(24 * 3600) + millis(1), Duration::MAX] {
        assert_refused(client.lock("name").ttl(ttl), ErrorKind::Config, "24 h").await;
    }
}

async fn the_longest_durations_do_not_overflow(store: &Fixture) {
    let lock = store.client().await.lock("name").ttl(secs(24 * 3600));
    let lock = lock.wait(Duration::MAX).max_hold(Duration::MAX);
    assert_eq!(lock.run(async { 7 }).await.unwrap(), 7);
}

async fn a_foreign_value_at_the_locks_key_is_reported_and_left_alone(store: &Fixture) {
    let client = store.client().await;
    let key = lock_key(store.prefix(), "name");
    let server = store.server_of(&key);
    for write in [&["SET", &key, "mine"][..], &["RPUSH", &key, "mine"], &["HSET", &key, "a", "1"]] {
        server.query::<()>(write).await;
        let before: Vec<u8> = server.query(&["DUMP", &key]).await;
        // Calls that are pending together share a script call, and must not share its failure.
        let refused = assert_refused(client.lock("name"), ErrorKind::Config, "foreign value");
        tokio::join!(refused, pass_through(&client, "other"));
        assert_eq!(server.query::<Vec<u8>>(&["DUMP", &key]).await, before);
        assert_eq!(server.query::<i64>(&["PTTL", &key]).await, -1);
        server.query::<()>(&["DEL", &key]).await;
    }
    pass_through(&client, "name").await;
}

async fn no_names_or_too_many_are_invalid(store: &Fixture) {
    let client = store.client().await;
    let lock_on = |names: u32| client.lock_all((0..names).map(|name| name.to_string()));
    assert_refused(lock_on(0), ErrorKind::Invalid, "1 to 64").await;
    assert_refused(lock_on(65), ErrorKind::Invalid, "1 to 64").await;
    assert_refused(client.lock_all(["name", ""]), ErrorKind::Invalid, "1024").await;
    assert_eq!(lock_on(64).run(client.held()).await.unwrap().unwrap().len(), 64);
}

async fn zero_permits_are_refused(store: &Fixture) {
    let client = store.client().await;
    assert_refused(client.semaphore("name", 0), ErrorKind::Config, "at least 1").await;
    assert_refused(client.semaphore("name", 5).read(), ErrorKind::Config, "not both").await;
    assert!(client.semaphore("name", u32::MAX).try_acquire().await.unwrap().is_some());
}

async fn redisson_mode_refuses_what_is_not_compatible(store: &Fixture) {
    let client = store.builder().redisson_compatible().connect().await.unwrap();
    assert_refused(client.read_lock("name"), ErrorKind::Config, "Redisson").await;
    assert_refused(client.semaphore("name", 2), ErrorKind::Config, "Redisson").await;
    assert_fails(client.held().await, ErrorKind::Config);
    assert_eq!(client.lock_all(["a", "b"]).run(async { 7 }).await.unwrap(), 7);
}
