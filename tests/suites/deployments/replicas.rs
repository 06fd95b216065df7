//! F2: with no option set, what is reported is on a replica.

use distlock::{Client, Error, ErrorKind, RecordState};
use distlock_tests::{
    Cluster, Pair, RedisServer, Rig, assert_fails, eventually, millis, pass_through, secs,
};
use redis::InfoDict;

use crate::support::{charge, name_on, once_available, steady};

async fn waits_on(server: &RedisServer) -> u64 {
    let stats: InfoDict = server.query(&["INFO", "commandstats"]).await;
    let stats = stats.get::<String>("cmdstat_wait").unwrap_or("calls=0".into());
    stats.split(['=', ',']).nth(1).and_then(|calls| calls.parse().ok()).expect("a count")
}

#[tokio::test]
async fn a_primary_that_dies_ahead_of_its_replica_loses_nothing_confirmed() -> Result<(), Error> {
    let mut pair = Pair::start().await;
    let client = Client::connect(pair.endpoint.url()).await?;
    let queue = client.queue::<u32>("orders");
    queue.schedule("withdrawn", &0, secs(3600)).await?;
    pair.link.delay_replies(millis(150));
    let work = async { Ok::<_, Error>(pair.replica.keys("distlock:once:*").await.len()) };
    assert_eq!(client.idempotent("charges", "key").run(work).await?, 1, "the claim is there");
    let (sent, set, unset) = tokio::join!(
        queue.send(&1),
        queue.schedule("set", &2, secs(3600)),
        queue.unschedule("withdrawn")
    );
    sent.and(set).and(unset)?;
    pair.primary.stop();
    pair.fail_over().await;

    assert_eq!(once_available(async || charge(&client, "key", 2).await).await?, 1);
    let counts = queue.counts().await?;
    assert_eq!((counts.ready, counts.delayed), (1, 1));
    assert!(queue.unschedule("set").await?);
    Ok(())
}

#[tokio::test]
async fn after_a_failed_wait_each_call_says_what_is_known() -> Result<(), Error> {
    let pair = Pair::start().await;
    let client = Client::connect(pair.primary.url()).await?;
    let work = async {
        pair.link.silence();
        Ok::<_, Error>(1)
    };
    assert_eq!(client.idempotent("charges", "ran").run(work).await?, 1);

    // Only the primary has that result, so a retry must not rely on it either.
    assert_fails(charge(&client, "ran", 2).await, ErrorKind::Unavailable);
    assert_fails(charge(&client, "unstarted", 3).await, ErrorKind::Unavailable);
    let queue = client.queue::<u32>("orders");
    assert_fails(queue.send(&1).await, ErrorKind::Indeterminate);
    assert_eq!(queue.counts().await?.ready, 1);
    pass_through(&client, "a lock waits for no replica").await;

    pair.link.heal();
    assert_eq!(once_available(async || charge(&client, "ran", 4).await).await?, 1);
    let retry = client.idempotent("charges", "unstarted").wait(secs(15));
    assert_eq!(retry.run(async { Ok::<_, Error>(5) }).await?, 5);
    Ok(())
}

#[tokio::test]
async fn a_silent_replica_beside_one_that_answers_fails_nothing() -> Result<(), Error> {
    let pair = Pair::start().await;
    let port = pair.primary.address().port().to_string();
    let second = RedisServer::start_with(&["--replicaof", "127.0.0.1", &port]).await;
    eventually("it is in step", async || second.keys("probe").await.len() == 1).await;
    let client = Client::connect(pair.primary.url()).await?;
    pair.link.silence();
    assert_eq!(charge(&client, "key", 1).await?, 1);
    assert_eq!(second.keys("distlock:once:*").await.len(), 1);
    Ok(())
}

#[tokio::test]
async fn the_wait_follows_a_replica_as_it_comes_and_goes() -> Result<(), Error> {
    let primary = Pair::server().await;
    let client = Client::connect(primary.url()).await?;
    let queue = client.queue::<u32>("orders");
    let mut pair = Pair::around(primary).await;
    pair.link.silence();
    eventually("a send waits", async || queue.send(&1).await.is_err()).await;
    pair.replica.stop();
    pair.link.refuse();
    eventually("a send succeeds", async || queue.send(&1).await.is_ok()).await;
    let waits = waits_on(&pair.primary).await;
    assert_eq!(charge(&client, "key", 1).await?, 1);
    assert_eq!(waits_on(&pair.primary).await, waits);
    Ok(())
}

#[tokio::test]
async fn a_primary_whose_replica_was_promoted_confirms_nothing_more() -> Result<(), Error> {
    let mut pair = Pair::start().await;
    let client = Client::connect(pair.endpoint.url()).await?;
    pass_through(&client, "name").await;
    pair.fail_over().await;
    assert_eq!(once_available(async || charge(&client, "key", 1).await).await?, 1);
    let at_heir = Client::connect(pair.primary.url()).await?.idempotent("charges", "key");
    assert_eq!(at_heir.inspect().await?.map(|record| record.state), Some(RecordState::Done));
    Ok(())
}

#[tokio::test]
async fn a_server_with_no_replica_gets_the_commands_of_the_work_and_a_heartbeat()
-> Result<(), Error> {
    let rig = Rig::start().await;
    let client = Client::connect(rig.proxy.url()).await?;
    rig.proxy.reset_commands();
    let began = std::time::Instant::now();
    for number in 0..100 {
        pass_through(&client, &number.to_string()).await;
        charge(&client, &number.to_string(), 1).await?;
        client.queue::<u32>("orders").send(&1).await?;
    }
    let (commands, seconds) = (rig.proxy.commands(), began.elapsed().as_secs() as usize);
    // A ping every 20 s is a script too.
    assert!(rig.proxy.script_count() <= 500 + seconds / 20, "{commands:?}");
    for by_the_clock in ["INFO", "PING"] {
        let count = commands.get(by_the_clock).copied().unwrap_or(0);
        assert!(count <= 1 + 2 * seconds, "{commands:?}");
    }
    assert_eq!(commands.get("WAIT"), None);
    Ok(())
}

#[tokio::test]
async fn nothing_waits_on_a_server_with_no_wait_or_under_best_effort() -> Result<(), Error> {
    let no_wait = ["--repl-diskless-sync-delay", "0", "--rename-command", "WAIT", ""];
    let (lacking, whole) = tokio::join!(
        async { Pair::around(RedisServer::start_with(&no_wait).await).await },
        Pair::start()
    );
    let builders = [
        Client::builder(lacking.primary.url()),
        Client::builder(whole.primary.url()).best_effort(),
    ];
    lacking.link.silence();
    whole.link.silence();
    for builder in builders {
        let client = builder.connect().await?;
        assert_eq!(charge(&client, "key", 1).await?, 1);
        client.queue::<u32>("orders").send(&1).await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_acl_that_refuses_wait_is_named_before_anything_is_written() -> Result<(), Error> {
    let pair = Pair::start().await;
    pair.primary.query::<()>(&["ACL", "SETUSER", "default", "-wait"]).await;
    let client = Client::connect(pair.primary.url()).await?;
    assert!(assert_fails(charge(&client, "key", 1).await, ErrorKind::Config).contains("+wait"));
    let sent = client.queue::<u32>("orders").send(&1).await;
    assert!(assert_fails(sent, ErrorKind::Config).contains("+wait"));
    assert_eq!(pair.primary.keys("distlock:*").await, [""; 0]);
    pass_through(&client, "name").await;

    pair.primary.query::<()>(&["ACL", "SETUSER", "default", "+wait"]).await;
    eventually("the client notices", async || charge(&client, "key", 1).await.is_ok()).await;
    Ok(())
}

#[tokio::test]
async fn a_lazy_clients_first_call_waits_too() -> Result<(), Error> {
    let pair = Pair::start().await;
    pair.link.silence();
    let client = Client::builder(pair.primary.url()).connect_lazy().await?;
    assert_fails(client.queue::<u32>("orders").send(&1).await, ErrorKind::Indeterminate);
    Ok(())
}

#[tokio::test]
async fn in_cluster_each_shard_waits_for_its_own_replicas() -> Result<(), Error> {
    let mut cluster = Cluster::start_with(&steady()).await;
    let replica = cluster.replica_of(0).await.expect("a replica");
    cluster.nodes[replica].server.stop();
    let (alone, replicated) = (&cluster.nodes[0].server, &cluster.nodes[1].server);
    eventually("the primary has noticed", async || {
        alone.query::<InfoDict>(&["INFO"]).await.get("connected_slaves") == Some(0)
    })
    .await;
    let client = Client::connect(cluster.url()).await?;
    let before = waits_on(replicated).await;
    for _ in 0..50 {
        client.queue::<u32>(name_on(0)).send(&1).await?;
        client.queue::<u32>(name_on(1)).send(&1).await?;
    }
    assert_eq!(waits_on(alone).await, 0);
    assert!(waits_on(replicated).await >= before + 50);
    Ok(())
}
