//! What an operator can see and do.

use distlock::{Client, ErrorKind};
use distlock_tests::{
    Fixture, PATIENCE, Proxy, Rig, Then, admitted, assert_fails, contract, eventually, is_taken,
    line_up, pass_through, secs, soon,
};
use futures_util::future::try_join_all;

contract!(
    inspect_gives_the_holder_its_token_and_the_time_left,
    the_default_label_is_the_host_and_the_process,
    held_lists_every_held_lock_by_name,
    force_release_tells_the_holder_and_wakes_the_next_waiter,
    force_release_ends_every_readers_hold,
    force_release_ends_a_hold_that_outlasts_its_release,
    ping_answers_until_the_client_is_shut_down,
    a_bad_name_is_invalid,
);
contract!(redis: inspect_counts_waiting_clients_not_tasks, held_keeps_to_its_own_prefix);

/// Too long for a renewal or an expiry to do what a notice must.
const HOUR: std::time::Duration = secs(3600);

async fn held_names(client: &Client) -> Vec<String> {
    client.held().await.unwrap().into_iter().map(|lock| lock.name).collect()
}

async fn inspect_gives_the_holder_its_token_and_the_time_left(store: &Fixture) {
    let client = store.builder().label("web 1").connect().await.unwrap();
    assert_eq!(client.inspect("name").await.unwrap(), None);
    let guard = client.lock("name").ttl(HOUR).acquire().await.unwrap();

    let lock = client.inspect("name").await.unwrap().unwrap();
    let [holder] = &lock.holders[..] else { panic!("not one holder: {lock:?}") };
    assert_eq!((&*lock.name, lock.waiting), ("name", 0));
    assert_eq!((&*holder.label, holder.token), ("web 1", guard.token()));
    assert!((HOUR - PATIENCE..=HOUR).contains(&holder.time_left), "{holder:?}");

    guard.release().await.unwrap();
    assert_eq!(client.inspect("name").await.unwrap(), None);
}

async fn the_default_label_is_the_host_and_the_process(store: &Fixture) {
    let _guard = store.client().await.lock("name").acquire().await.unwrap();
    let lock = store.client().await.inspect("name").await.unwrap().unwrap();
    let (host, process) = lock.holders[0].label.rsplit_once(':').unwrap();
    assert!(!host.is_empty());
    assert_eq!(process, std::process::id().to_string());
}

async fn inspect_counts_waiting_clients_not_tasks(store: &Fixture) {
    let (client, second, third) = tokio::join!(store.client(), store.client(), store.client());
    let _guard = client.lock("name").acquire().await.unwrap();
    let until_waiting = async |clients| {
        let waiting = async || client.inspect("name").await.unwrap().unwrap().waiting == clients;
        eventually("the clients are counted", waiting).await;
    };
    let waiters = [&second, &second, &third].map(|client| line_up(client.lock("name").wait(HOUR)));
    until_waiting(2).await;
    waiters.iter().for_each(|waiter| waiter.abort());
    until_waiting(0).await;
}

async fn held_lists_every_held_lock_by_name(store: &Fixture) {
    let (client, operator) = (store.client().await, store.client().await);
    let mut names: Vec<_> = (0..600).map(|number| format!("name_{number}")).collect();
    names.extend(["{a}b", "}", "a b*", "é"].map(String::from));
    let take = async |name| client.lock(name).acquire().await;
    let _guards = try_join_all(names.iter().map(take)).await.unwrap();
    let _shared = client.lock_all(["read"]).read().acquire().await.unwrap();
    pass_through(&client, "released").await;

    let mut expected = [&names[..], &["read".to_owned()]].concat();
    expected.sort();
    assert_eq!(held_names(&operator).await, expected);
}

async fn held_keeps_to_its_own_prefix(store: &Fixture) {
    let mut guards = Vec::new();
    for prefix in ["shop", "sho?", "sho*", "[s]hop"] {
        let client = store.builder().prefix(prefix).connect().await.unwrap();
        guards.push(client.lock(prefix).acquire().await.unwrap());
        assert_eq!(held_names(&client).await, [prefix]);
    }
}

async fn force_release_tells_the_holder_and_wakes_the_next_waiter(store: &Fixture) {
    let (client, other, operator) = tokio::join!(store.client(), store.client(), store.client());
    for waiting in [&client, &other] {
        assert!(!operator.force_release("name").await.unwrap());
        let stuck = client.lock("name").ttl(HOUR).acquire().await.unwrap();
        let waiter = line_up(waiting.lock("name").wait_forever());

        assert!(operator.force_release("name").await.unwrap());
        soon("the holder is told", stuck.lost()).await;
        let next = admitted(waiter).await;
        assert!(next.token() > stuck.token());
        assert_fails(stuck.release().await, ErrorKind::Lost);
        next.release().await.unwrap();
    }
}

async fn force_release_ends_every_readers_hold(store: &Fixture) {
    let (client, other) = (store.client().await, store.client().await);
    let read = async |client: &Client| client.read_lock("name").ttl(HOUR).acquire().await;
    let readers = try_join_all([&client, &client, &other].map(read)).await.unwrap();
    assert_eq!(other.inspect("name").await.unwrap().unwrap().holders.len(), 3);
    assert!(other.force_release("name").await.unwrap());
    for reader in &readers {
        soon("the reader is told", reader.lost()).await;
    }
    pass_through(&client, "name").await;
}

async fn force_release_ends_a_hold_that_outlasts_its_release(store: &Fixture) {
    let client = store.client().await;
    client.lock("name").hold_at_least(HOUR).run(async {}).await.unwrap();
    assert_eq!(held_names(&client).await, ["name"]);
    assert!(client.force_release("name").await.unwrap());
    assert!(!is_taken(&client, "name").await);
}

async fn ping_answers_until_the_client_is_shut_down(store: &Fixture) {
    let client = store.client().await;
    client.ping().await.unwrap();
    client.shutdown().await;
    assert_fails(client.ping().await, ErrorKind::Unavailable);
}

async fn a_bad_name_is_invalid(store: &Fixture) {
    let client = store.client().await;
    assert_fails(client.inspect("").await, ErrorKind::Invalid);
    assert_fails(client.force_release("x".repeat(1025)).await, ErrorKind::Invalid);
}

#[tokio::test]
async fn ping_fails_during_an_outage_and_recovers() {
    let rig = Rig::start().await;
    let client = rig.proxied_client().await;
    for fail in [Proxy::silence, Proxy::refuse] {
        fail(&rig.proxy);
        assert_fails(soon("ping gives up", client.ping()).await, ErrorKind::Unavailable);
        rig.proxy.heal();
        eventually("ping succeeds", async || client.ping().await.is_ok()).await;
    }
}

#[tokio::test]
async fn a_resent_force_release_spares_the_next_holder() {
    let rig = Rig::start().await;
    let (operator, client) = (rig.proxied_client().await, rig.direct_client().await);
    let _stuck = client.lock("name").acquire().await.unwrap();
    let waiter = line_up(rig.direct_client().await.lock("name").wait_forever());
    rig.until_queued("name", 1).await;

    rig.proxy.drop_reply_to("force_release", Then::Cut);
    assert!(operator.force_release("name").await.unwrap());
    assert_eq!(rig.proxy.dropped_replies(), 1);
    admitted(waiter).await.release().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_holders_age_counts_from_its_grant_through_renewals() -> Result<(), distlock::Error> {
    let client = distlock::TestStore::new().client().await;
    let _guard = client.lock("coupon").acquire().await?;
    tokio::time::sleep(distlock_tests::secs(3600)).await;
    assert_eq!(
        client.held().await?[0].holders[0].age.map(|age| age.as_secs_f64().round()),
        Some(3600.0)
    );
    Ok(())
}

contract!(a_holders_age_is_the_time_since_it_asked);

async fn a_holders_age_is_the_time_since_it_asked(store: &Fixture) {
    let (client, before) = (store.client().await, std::time::Instant::now());
    let _guard = client.lock("coupon").acquire().await.unwrap();
    let age = async || client.inspect("coupon").await.unwrap().unwrap().holders[0].age.unwrap();
    distlock_tests::eventually("it has aged", async || age().await.as_millis() > 50).await;
    assert!(age().await < before.elapsed() + distlock_tests::millis(10));
}
