//! The options of `Lock`.

use distlock::{ErrorKind, OnLost};
use distlock_tests::{
    Fixture, admitted, assert_fails, contract, is_taken, line_up, lock_key, millis, pass_through,
    secs, soon, within,
};
use tokio::time::Instant;

contract!(
    a_clients_defaults_hold_where_a_call_sets_nothing,
    wait_ends_in_busy_without_running_the_body,
    a_wait_of_zero_still_takes_a_free_lock,
    wait_forever_outlasts_the_default_wait,
    a_fixed_lease_ends_before_the_next_holder_enters,
    max_hold_stops_renewing_a_hung_holder,
    on_lost_continue_lets_the_body_finish,
    hold_at_least_keeps_the_lock_past_its_release,
    hold_at_least_keeps_out_a_waiter_of_the_same_client,
    hold_at_least_adds_nothing_to_a_longer_hold,
);
contract!(redis: the_ttl_is_the_keys_expiry);

async fn wait_ends_in_busy_without_running_the_body(store: &Fixture) {
    let _guard = store.client().await.lock("name").acquire().await.unwrap();
    let lock = store.client().await.lock("name").wait(millis(500));
    let (began, mut ran) = (Instant::now(), false);
    let outcome = within(secs(5), "the wait ends", lock.run(async { ran = true })).await;
    assert_fails(outcome, ErrorKind::Busy);
    assert!(began.elapsed() >= millis(500));
    assert!(!ran);
}

async fn a_wait_of_zero_still_takes_a_free_lock(store: &Fixture) {
    let _guard = store.client().await.lock("name").wait(secs(0)).acquire().await.unwrap();
    let lock = store.client().await.lock("name").wait(secs(0));
    assert_fails(within(secs(5), "the call ends", lock.acquire()).await, ErrorKind::Busy);
}

async fn wait_forever_outlasts_the_default_wait(store: &Fixture) {
    let guard = store.client().await.lock("name").acquire().await.unwrap();
    let client = store.client().await;
    let patient = line_up(client.lock("name").wait_forever());
    let began = Instant::now();
    assert_fails(soon("the wait ends", client.lock("name").acquire()).await, ErrorKind::Busy);
    assert!(began.elapsed() >= secs(10));
    guard.release().await.unwrap();
    assert!(admitted(patient).await.is_held());
}

async fn a_fixed_lease_ends_before_the_next_holder_enters(store: &Fixture) {
    let (client, rival) = (store.client().await, store.client().await);
    let began = Instant::now();
    let fixed = client.lock("name").ttl(secs(1)).renew(false).acquire().await.unwrap();
    let _next = rival.lock("name").acquire().await.unwrap();
    assert!(!fixed.is_held());
    assert!(began.elapsed() >= millis(800));
}

async fn max_hold_stops_renewing_a_hung_holder(store: &Fixture) {
    let (client, rival) = (store.client().await, store.client().await);
    let began = Instant::now();
    let hung = client.lock("name").ttl(secs(1)).max_hold(secs(2)).acquire().await.unwrap();
    let _next = rival.lock("name").acquire().await.unwrap();
    assert!(!hung.is_held());
    assert!(began.elapsed() >= millis(1800));
}

async fn on_lost_continue_lets_the_body_finish(store: &Fixture) {
    let lock = store.client().await.lock("name").ttl(millis(500)).renew(false);
    let body = async {
        distlock::current().unwrap().lost().await;
        tokio::task::yield_now().await;
        "finished"
    };
    let outcome = soon("the run ends", lock.on_lost(OnLost::Continue).run(body)).await;
    assert_eq!(outcome.unwrap(), "finished");
}

async fn hold_at_least_keeps_the_lock_past_its_release(store: &Fixture) {
    let (node, other_node) = (store.client().await, store.client().await);
    let began = Instant::now();
    // Longer than the TTL, which must not cut it short.
    node.lock("job").ttl(secs(1)).hold_at_least(secs(3)).run(async {}).await.unwrap();
    // With the default wait of ten seconds, this would run the job again.
    let again = other_node.lock("job").hold_at_least(secs(3)).run(async {}).await;
    assert_fails(again, ErrorKind::Busy);
    pass_through(&other_node, "job").await;
    assert!(began.elapsed() >= millis(2900));
}

async fn hold_at_least_keeps_out_a_waiter_of_the_same_client(store: &Fixture) {
    let client = store.client().await;
    let began = Instant::now();
    let guard = client.lock("job").hold_at_least(secs(1)).acquire().await.unwrap();
    let waiter = line_up(client.lock("job"));
    drop(guard);
    admitted(waiter).await.release().await.unwrap();
    assert!(began.elapsed() >= millis(900));
}

async fn hold_at_least_adds_nothing_to_a_longer_hold(store: &Fixture) {
    let (node, other_node) = (store.client().await, store.client().await);
    let job = node.lock("job").hold_at_least(millis(300));
    job.run(async { tokio::time::sleep(millis(400)).await }).await.unwrap();
    assert!(!is_taken(&other_node, "job").await);
}

async fn the_ttl_is_the_keys_expiry(store: &Fixture) {
    let client = store.client().await;
    let key = lock_key(store.prefix(), "name");
    for (lock, ttl) in [(client.lock("name"), 30_000), (client.lock("name").ttl(secs(90)), 90_000)]
    {
        let guard = lock.acquire().await.unwrap();
        let left: u64 = store.server_of(&key).query(&["PTTL", &key]).await;
        assert!((ttl - 10_000..=ttl).contains(&left), "{left} ms left of {ttl}");
        guard.release().await.unwrap();
    }
}

async fn a_clients_defaults_hold_where_a_call_sets_nothing(store: &Fixture) {
    assert_fails(store.builder().default_ttl(millis(1)).connect().await, ErrorKind::Config);
    let builder = store.builder().default_ttl(secs(3600)).default_wait(secs(0));
    let client = builder.connect().await.unwrap();
    let time_left = async |name| client.inspect(name).await.unwrap().unwrap().holders[0].time_left;
    let _default = client.lock("default").acquire().await.unwrap();
    let own = client.lock("own").ttl(secs(60)).acquire().await.unwrap();
    assert!(time_left("default").await > secs(3000) && time_left("own").await <= secs(60));

    let refused = futures_util::FutureExt::now_or_never(client.lock("own").acquire());
    assert_fails(refused.expect("it does not wait"), ErrorKind::Busy);
    let waiter = distlock_tests::line_up(client.lock("own").wait_forever());
    own.release().await.unwrap();
    assert!(distlock_tests::admitted(waiter).await.is_held());

    let once = client.idempotent("scope", "key");
    let claim = once.run(async { once.inspect().await.map(|claim| claim.unwrap().time_left) });
    assert!(claim.await.unwrap() > secs(3000));
}
