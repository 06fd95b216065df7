//! C3 and I11: more work at once than the store, or the way to it, can take. These want the
//! machine to themselves, so `tests/run --all` runs them one at a time.

use distlock::{Client, Error, Guard};
use distlock_tests::{Cluster, RedisServer, Rig, Setup, millis, pass_through, secs, soon, start};
use futures_util::future::try_join_all;
use redis::InfoDict;
use tokio::task::JoinSet;

const MEGABYTE: usize = 1_000_000;

/// No replicas, and a busy machine cannot pass for a dead node.
fn bare() -> Setup {
    Setup { replicas: 0, detection: secs(600), ..Setup::default() }
}

/// Names that the given primary of a new cluster serves.
fn names_on(node: usize) -> impl Iterator<Item = String> {
    (0..).map(|name: u32| name.to_string()).filter(move |it| Cluster::first_primary_of(it) == node)
}

/// Gives the attempt that made the result.
async fn export(client: Client, key: usize, size: usize) -> Result<u32, Error> {
    let once = client.idempotent("exports", key.to_string()).strict().at_most_once();
    let attempt = || distlock::attempt().expect("this is idempotent work").number();
    let (attempt, text) = once.run(async { Ok::<_, Error>((attempt(), "x".repeat(size))) }).await?;
    assert!(size == 0 || text.len() == size);
    Ok(attempt)
}

async fn replay(client: Client, key: usize) -> Result<usize, Error> {
    let once = client.idempotent("exports", key.to_string());
    let (_, text): (u32, String) =
        once.run(async { panic!("key {key} runs again") as Result<_, Error> }).await?;
    Ok(text.len())
}

async fn in_tasks<T: Send + 'static>(
    work: impl Iterator<Item: Future<Output = Result<T, Error>> + Send + 'static>,
) -> Result<Vec<T>, Error> {
    JoinSet::from_iter(work).join_all().await.into_iter().collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_burst_of_free_locks_in_cluster_is_granted() -> Result<(), Error> {
    let cluster = Cluster::start_with(&bare()).await;
    let client = Client::connect(cluster.url()).await?;
    let locks = (0..10_000).map(|name: u32| client.lock(name.to_string()));
    // With no wait, each has one try.
    let guards = in_tasks(locks.map(async |lock| lock.wait(secs(0)).acquire().await)).await?;
    in_tasks(guards.into_iter().map(Guard::release)).await.map(drop)
}

#[tokio::test]
async fn calls_of_one_slot_share_a_script_and_a_slow_node_holds_up_no_other() -> Result<(), Error> {
    let cluster = Cluster::start_with(&Setup { proxied: true, ..bare() }).await;
    let client = Client::builder(cluster.url()).timeout(secs(600)).connect().await?;
    let [slow, other] = [0, 1].map(|node| names_on(node).next().expect("a name"));
    let proxy = cluster.nodes[0].proxy.as_ref().expect("a proxy");
    let locks = |count| (0..count).map(|number| client.lock(format!("{{{slow}}}:{number}")));
    proxy.reset_commands();
    let guards = try_join_all(locks(1000).map(async |lock| lock.acquire().await)).await?;
    assert!(proxy.script_count() < 500, "{:?}", proxy.commands());
    drop(guards);

    proxy.silence();
    let stuck = names_on(0).take(2000).map(|name| client.lock(name));
    let _stuck: Vec<_> = stuck.map(|lock| start(async move { lock.acquire().await })).collect();
    soon("another node serves", pass_through(&client, &other)).await;
    Ok(())
}

#[tokio::test]
async fn calls_outwait_the_timeout_and_the_ttl_behind_their_own_backlog() -> Result<(), Error> {
    let rig = Rig::start().await;
    let client = rig.proxied_client_with(|it| it.timeout(secs(1)).default_ttl(secs(2))).await;
    // Four groups of 128 pass in each round trip.
    rig.proxy.delay_replies(millis(250));
    let attempts = in_tasks((0..5400).map(|key| export(client.clone(), key, 0))).await?;
    assert!(attempts.iter().all(|&attempt| attempt == 1));
    Ok(())
}

#[tokio::test]
async fn replays_of_a_large_record_share_their_reads() -> Result<(), Error> {
    let server = RedisServer::start().await;
    let client = Client::connect(server.url()).await?;
    export(client.clone(), 0, MEGABYTE).await?;
    let measure =
        async |field| server.query::<InfoDict>(&["INFO"]).await.get::<usize>(field).unwrap();
    let (used, sent) = (measure("used_memory").await, measure("total_net_output_bytes").await);
    let sizes = in_tasks((0..300).map(|_| replay(client.clone(), 0))).await?;
    assert_eq!(sizes, [MEGABYTE; 300]);
    let grown = measure("used_memory_peak").await.saturating_sub(used);
    let sent = measure("total_net_output_bytes").await - sent;
    println!("Redis grew by {grown} bytes, and sent {sent}");
    assert!(grown < 20 * MEGABYTE && sent < 20 * MEGABYTE);
    Ok(())
}

#[tokio::test]
async fn replays_of_many_records_of_every_size_each_get_their_own() -> Result<(), Error> {
    let server = RedisServer::start().await;
    let client = Client::connect(server.url()).await?;
    let sizes = || (0..150).map(|key| key * 1000);
    in_tasks(sizes().enumerate().map(|(key, size)| export(client.clone(), key, size))).await?;
    let replayed = try_join_all((0..300).map(|key| replay(client.clone(), key % 150))).await?;
    assert_eq!(replayed, sizes().chain(sizes()).collect::<Vec<_>>());
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn large_results_over_a_slow_link_leave_no_small_call_behind() -> Result<(), Error> {
    let rig = Rig::start().await;
    let client = rig.proxied_client().await;
    rig.proxy.limit_bandwidth(5_000_000);
    let large = in_tasks((0..22).map(|key| export(client.clone(), key, MEGABYTE)));
    let small = |key: usize| {
        let client = client.clone();
        async move {
            tokio::time::sleep(millis(key as u64 * 7)).await;
            client.lock(key.to_string()).run(export(client.clone(), 100 + key, 0)).await?
        }
    };
    tokio::try_join!(large, in_tasks((0..600).map(small)))?;
    assert_eq!(rig.server.keys("distlock:lock:*").await, [""; 0]);
    rig.proxy.heal();
    in_tasks((0..22).chain(100..700).map(|key| replay(client.clone(), key))).await.map(drop)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_claim_is_kept_while_its_result_waits_to_be_written() -> Result<(), Error> {
    let rig = Rig::start().await;
    let client = rig.proxied_client_with(|it| it.default_ttl(secs(3))).await;
    let rival = rig.direct_client().await;
    rig.proxy.limit_bandwidth(2_000_000);
    let exports =
        start(in_tasks((0..120).map(move |key| export(client.clone(), key, MEGABYTE / 10))));
    let retry = async |key: usize| {
        let once = rival.idempotent("exports", key.to_string()).wait_forever();
        while once.inspect().await?.is_none() {
            tokio::time::sleep(millis(50)).await;
        }
        once.run(async { panic!("key {key} runs again") as Result<(u32, String), Error> }).await
    };
    try_join_all((0..120).map(retry)).await?;
    exports.await.expect("no task panics").map(drop)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_failed_key_is_found_among_a_million_records_while_other_calls_go_on() -> Result<(), Error>
{
    const FILL: &str = "
        for number = ARGV[1] * 10000, ARGV[1] * 10000 + 9999 do
            redis.call('HSET', string.format('distlock:once:%064x', number), 'v', '1', 'fingerprint', '',
                'attempt', '1', 'owner', '0123:1:ended', 'until', '0', 'retain', '86400000', 'result', '=1')
        end";
    let server = RedisServer::start().await;
    for batch in 0..100 {
        server.query::<()>(&["EVAL", FILL, "0", &batch.to_string()]).await;
    }
    let client = Client::connect(server.url()).await?;
    let fail = async { Err::<(), _>(Error::from_kind(distlock::ErrorKind::Busy)) };
    client.idempotent("charges", "7").label("order 7").run(fail).await.unwrap_err();

    let (began, mut times) = (std::time::Instant::now(), Vec::new());
    let small_calls = async {
        for key in 0.. {
            let sent = std::time::Instant::now();
            export(client.clone(), key, 0).await?;
            times.push(sent.elapsed());
            tokio::time::sleep(millis(10)).await;
        }
        unreachable!("it counts for good")
    };
    let failed = tokio::select! {
        failed = client.failed_keys(None) => failed?,
        refused = small_calls => return refused,
    };
    assert_eq!(Vec::from_iter(failed.iter().map(|key| key.label.as_deref())), [Some("order 7")]);
    times.sort();
    let (median, worst) = (times[times.len() / 2], times[times.len() - 1]);
    println!(
        "listed in {:.1?}, beside calls of {median:.1?}, and {worst:.1?} at worst",
        began.elapsed()
    );
    Ok(())
}
