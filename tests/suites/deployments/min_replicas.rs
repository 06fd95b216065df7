//! `min_replicas`: nothing counts until the replicas have it.

use distlock::{Client, Error, ErrorKind};
use distlock_tests::{
    Cluster, Pair, RedisServer, admitted, assert_fails, eventually, line_up, lock_key, millis,
    pass_through, secs, soon, start,
};

use crate::support::{charge, connect, name_on, once_available, steady, until_waiting};

async fn strict_client(pair: &Pair) -> Client {
    Client::builder(pair.primary.url()).min_replicas(1).connect().await.unwrap()
}

async fn until_no_lock_is_left(server: &RedisServer) {
    eventually("no lock is left", async || server.keys("distlock:lock:*").await.is_empty()).await;
}

#[tokio::test]
async fn a_grant_a_claim_and_a_result_are_on_the_replica_when_they_count() {
    let pair = Pair::start().await;
    let client = strict_client(&pair).await;
    pair.link.delay_replies(millis(200));
    let _guard = client.lock("name").acquire().await.unwrap();
    assert!(pair.replica.query::<bool>(&["EXISTS", &lock_key("distlock", "name")]).await);
    let work = async { Ok::<_, Error>(pair.replica.keys("distlock:once:*").await) };
    let records = client.idempotent("charges", "key").run(work).await.unwrap();
    assert_eq!(records.len(), 1);
    assert!(pair.replica.query::<bool>(&["HEXISTS", &records[0], "result"]).await);
}

#[tokio::test]
async fn a_grant_by_a_release_is_waited_for_too() {
    let pair = Pair::start().await;
    let (holder, client) = (connect(&pair.primary.url()).await, strict_client(&pair).await);
    let guard = holder.lock("name").acquire().await.unwrap();
    let waiter = line_up(client.lock("name").wait_forever());
    until_waiting(&holder, "name").await;
    pair.link.silence();
    guard.release().await.unwrap();
    pair.until_a_wait_blocks().await;
    assert!(!waiter.is_finished());
    pair.link.heal();
    admitted(waiter).await.release().await.unwrap();
}

#[tokio::test]
async fn a_wait_that_times_out_is_a_clear_error_and_leaves_nothing() {
    let pair = Pair::start().await;
    let client = strict_client(&pair).await;
    pair.link.silence();
    let (lock, once) = (client.lock("name"), charge(&client, "key", 1));
    let message = assert_fails(lock.try_acquire().await, ErrorKind::Unavailable);
    assert!(message.contains("replicas"), "{message}");
    until_no_lock_is_left(&pair.primary).await;
    let message = assert_fails(once.await, ErrorKind::Unavailable);
    assert!(message.contains("replicas"), "{message}");

    pair.link.heal();
    let retry = client.idempotent("charges", "key").wait(secs(15));
    let attempt = async { Ok::<_, Error>(distlock::attempt().unwrap().number()) };
    assert_eq!(retry.run(attempt).await.unwrap(), 1);
}

#[tokio::test]
async fn a_grant_that_the_replicas_do_not_get_keeps_nobody_out() -> Result<(), Error> {
    let pair = Pair::start().await;
    let client = strict_client(&pair).await;
    pair.link.silence();
    let _trying = line_up(client.lock("name").wait_forever());
    pair.until_a_wait_blocks().await;
    Client::connect(pair.primary.url()).await?.lock("name").run(async {}).await
}

#[tokio::test]
async fn a_slow_replica_and_many_short_leases_still_make_progress() -> Result<(), Error> {
    let pair = Pair::start().await;
    let client = strict_client(&pair).await;
    pair.link.delay_requests(millis(210));
    let take_turns = async |name: u64| {
        tokio::time::sleep(millis(name * 7)).await;
        let lock = client.lock(name.to_string()).ttl(millis(600)).wait(secs(15));
        for _ in 0..3 {
            lock.run(async {}).await?;
        }
        Ok(())
    };
    futures_util::future::try_join_all((0..50).map(take_turns)).await.map(drop)
}

#[tokio::test]
async fn a_wait_that_is_refused_is_a_clear_error_and_leaves_no_lock() {
    let unknown = RedisServer::start_with(&["--rename-command", "WAIT", ""]).await;
    let forbidden = RedisServer::start().await;
    forbidden.query::<()>(&["ACL", "SETUSER", "default", "-wait"]).await;
    for server in [unknown, forbidden] {
        let client = Client::builder(server.url()).min_replicas(1).connect().await.unwrap();
        let refused = soon("it fails", client.lock("name").wait_forever().acquire()).await;
        assert!(assert_fails(refused, ErrorKind::Config).contains("WAIT"));
        until_no_lock_is_left(&server).await;
        assert!(assert_fails(charge(&client, "key", 1).await, ErrorKind::Config).contains("WAIT"));
    }
}

#[tokio::test]
async fn a_primary_that_is_demoted_between_a_write_and_its_wait_is_unavailable() {
    let (pair, successor) = (Pair::start().await, RedisServer::start().await);
    let client = strict_client(&pair).await;
    // A replica that takes writes answers as such a server does: it runs the script, and refuses WAIT.
    pair.primary.query::<()>(&["CONFIG", "SET", "replica-read-only", "no"]).await;
    let port = successor.address().port().to_string();
    pair.primary.query::<()>(&["REPLICAOF", "127.0.0.1", &port]).await;
    assert_fails(client.lock("name").try_acquire().await, ErrorKind::Unavailable);
}

#[tokio::test]
async fn a_wait_holds_up_neither_renewals_nor_other_calls() {
    let pair = Pair::start().await;
    let builder = Client::builder(pair.primary.url()).min_replicas(1).timeout(secs(120));
    let client = builder.connect().await.unwrap();
    let guard = client.lock("held").ttl(secs(2)).acquire().await.unwrap();
    pair.link.silence();
    let lock = client.lock("name").wait_forever();
    let blocked = start(async move { lock.acquire().await });
    pair.until_a_wait_blocks().await;

    tokio::time::sleep(secs(3)).await;
    soon("a write is answered", guard.if_held::<()>(redis::pipe().set("held", 1))).await.unwrap();
    soon("a release is answered", guard.release()).await.unwrap();
    assert!(!blocked.is_finished());
    pair.link.heal();
    admitted(blocked).await.release().await.unwrap();
}

#[tokio::test]
async fn in_cluster_only_the_replicas_of_the_locks_own_shard_count() {
    let mut cluster = Cluster::start_with(&steady()).await;
    let client = Client::builder(cluster.url()).min_replicas(1).connect().await.unwrap();
    let replica = cluster.replica_of(0).await.unwrap();
    cluster.nodes[replica].server.stop();
    pass_through(&client, &name_on(1)).await;
    let refused = client.lock(name_on(0)).try_acquire().await;
    let message = assert_fails(refused, ErrorKind::Unavailable);
    assert!(message.contains("replicas"), "{message}");
    until_no_lock_is_left(&cluster.nodes[0].server).await;
}

#[tokio::test]
async fn a_result_whose_primary_is_demoted_during_the_work_is_replayed() -> Result<(), Error> {
    let mut pair = Pair::start().await;
    let client = Client::builder(pair.endpoint.url()).min_replicas(1).connect().await?;
    let once = client.idempotent("charges", "key").repeatable().wait(secs(15));
    let work = async {
        pair.fail_over().await;
        pair.replicate().await;
        Ok::<_, Error>(1)
    };
    assert_eq!(once.run(work).await?, 1);
    assert_eq!(once_available(async || once.run(async { Ok::<_, Error>(2) }).await).await?, 1);
    Ok(())
}
