//! F3: with no option set, a server that has forgotten a lock gives it no second holder.

use distlock::{Client, Error, ErrorKind, Guard};
use distlock_tests::{
    Cluster, Pair, Proxy, RedisServer, Rig, Setup, assert_fails, background_errors, capture_logs,
    eventually, secs,
};
use futures_util::future::try_join_all;
use redis::InfoDict;

use crate::support::{bare, name_on, once_available};

async fn hold(client: &Client, names: &[String]) -> Result<Vec<Guard>, Error> {
    try_join_all(names.iter().map(async |name| client.lock(name).acquire().await)).await
}

fn twenty_names() -> Vec<String> {
    (0..20).map(|number| format!("name_{number}")).collect()
}

/// Takes each name, and counts those whose first holder still trusts its lease by then.
async fn second_holders(rival: &Client, names: &[String], first: &[Guard]) -> Result<usize, Error> {
    let overlaps = names.iter().zip(first).map(async |(name, first)| {
        rival.lock(name).run(async { usize::from(first.is_held()) }).await
    });
    Ok(try_join_all(overlaps).await?.into_iter().sum())
}

/// Redis 6.2 has no setting for that, and stays silent while it loads a small snapshot.
async fn start_answering_while_it_loads(settings: &[&str]) -> RedisServer {
    let mut settings = [settings, &["--rdbcompression", "no"]].concat();
    let has_interval = ["CONFIG", "GET", "loading-process-events-interval-bytes"];
    if !RedisServer::start().await.query::<Vec<String>>(&has_interval).await.is_empty() {
        settings.extend(["--loading-process-events-interval-bytes", "1024"]);
    }
    RedisServer::start_with(&settings).await
}

/// Each key takes 10 ms to load, so that all of them outlast a pause.
async fn start_with_a_slow_snapshot() -> RedisServer {
    let server = start_answering_while_it_loads(&["--key-load-delay", "10000"]).await;
    let fill = "for n = 1, 600 do redis.call('SET', n, string.rep('x', 1024)) end";
    server.query::<()>(&["EVAL", fill, "0"]).await;
    server.query::<()>(&["SAVE"]).await;
    server
}

async fn is_loading(url: &str) -> bool {
    let ask = async {
        let mut connection = redis::Client::open(url)?.get_multiplexed_async_connection().await?;
        redis::cmd("INFO").query_async::<InfoDict>(&mut connection).await
    };
    ask.await.is_ok_and(|info| info.get("loading") == Some(1))
}

async fn until_paused(server: &RedisServer) {
    eventually("a client has noticed", async || server.keys("distlock:pause*").await.len() == 1)
        .await;
}

#[tokio::test]
async fn a_holder_whose_socket_is_silent_has_let_go_before_the_next_gets_in() -> Result<(), Error> {
    let (mut rig, names) = (Rig::start().await, twenty_names());
    let (holder, rival) = (Client::connect(rig.proxy.url()).await?, rig.direct_client().await);
    let guards = hold(&holder, &names).await?;
    rig.proxy.strand_all();
    rig.server.restart_empty().await;
    assert_eq!(second_holders(&rival, &names, &guards).await?, 0);
    Ok(())
}

#[tokio::test]
async fn so_has_one_that_does_not_renew_or_has_a_long_timeout() -> Result<(), Error> {
    let (mut rig, names) = (Rig::start().await, twenty_names());
    let holder = rig.proxied_client_with(|builder| builder.timeout(secs(60))).await;
    let rival = rig.direct_client().await;
    let guards = [
        holder.lock(&names[0]).renew(false).acquire().await?,
        holder.lock(&names[1]).ttl(secs(3600)).acquire().await?,
    ];
    rig.proxy.strand_all();
    rig.server.restart_empty().await;
    assert_eq!(second_holders(&rival, &names, &guards).await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_client_that_connects_after_an_idle_one_has_noticed_pauses_too() -> Result<(), Error> {
    let mut server = RedisServer::start().await;
    let _idle = Client::connect(server.url()).await?;
    server.restart_empty().await;
    until_paused(&server).await;
    let newcomer = Client::connect(server.url()).await?;
    let refusal = assert_fails(newcomer.lock("name").try_acquire().await, ErrorKind::Unavailable);
    assert!(refusal.contains("restarted"), "{refusal}");
    newcomer.idempotent("charges", "is not paused").run(async { Ok::<_, Error>(()) }).await?;
    newcomer.lock("name").run(async {}).await
}

#[tokio::test]
async fn a_server_that_no_client_knew_serves_at_once_and_so_does_best_effort() -> Result<(), Error>
{
    let mut server = RedisServer::start().await;
    assert!(Client::connect(server.url()).await?.lock("name").try_acquire().await?.is_some());
    let _careful = Client::connect(server.url()).await?;
    let careless = Client::builder(server.url()).best_effort().connect().await?;
    server.restart_empty().await;
    until_paused(&server).await;
    assert!(careless.lock("name").try_acquire().await?.is_some());
    Ok(())
}

#[tokio::test]
async fn a_holder_keeps_a_lock_that_the_server_has_kept() -> Result<(), Error> {
    let mut server = RedisServer::start().await;
    let (holder, rival) =
        tokio::try_join!(Client::connect(server.url()), Client::connect(server.url()))?;
    let guard = holder.lock("name").acquire().await?;
    server.restart_with_data().await;
    rival.lock("another").run(async {}).await?;
    assert!(rival.lock("name").try_acquire().await?.is_none());
    guard.release().await
}

#[tokio::test]
async fn the_pause_runs_from_when_the_server_has_loaded_its_data() -> Result<(), Error> {
    let mut server = start_with_a_slow_snapshot().await;
    let (holder, rival) =
        tokio::try_join!(Client::connect(server.url()), Client::connect(server.url()))?;
    let names = twenty_names();
    let guards = hold(&holder, &names).await?;
    server.restart().await;
    until_paused(&server).await;
    assert_eq!(second_holders(&rival, &names, &guards).await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_new_client_that_finds_the_server_loading_pauses_by_itself() -> Result<(), Error> {
    let mut server = start_with_a_slow_snapshot().await;
    let url = server.url();
    let connect_during_the_load = async {
        eventually("the server says that it is loading", async || is_loading(&url).await).await;
        Client::builder(url.as_str()).connect_lazy().await
    };
    let ((), newcomer) = tokio::join!(server.restart(), connect_during_the_load);
    let newcomer = newcomer?;
    until_paused(&server).await;
    newcomer.lock("name").run(async {}).await
}

#[tokio::test]
async fn a_holder_leaves_an_old_primary_that_still_answers() -> Result<(), Error> {
    let (mut pair, names) = (Pair::start().await, twenty_names());
    let rivals_way = Proxy::start(pair.endpoint.address());
    let (holder, rival) =
        tokio::try_join!(Client::connect(pair.endpoint.url()), Client::connect(rivals_way.url()))?;
    pair.link.silence();
    let guards = hold(&holder, &names).await?;
    pair.fail_over().await;
    rivals_way.cut_all();
    assert_eq!(second_holders(&rival, &names, &guards).await?, 0);
    Ok(())
}

#[tokio::test]
async fn in_cluster_only_the_shard_that_has_restarted_pauses() -> Result<(), Error> {
    let mut cluster = Cluster::start_with(&Setup { proxied: true, ..bare() }).await;
    let (holder, rival) =
        tokio::try_join!(Client::connect(cluster.url()), Client::connect(cluster.url()))?;
    let names = [name_on(1)];
    let (guards, elsewhere) = (hold(&holder, &names).await?, hold(&holder, &[name_on(0)]).await?);
    cluster.nodes[1].proxy.iter().for_each(Proxy::strand_all);
    cluster.nodes[1].server.restart().await;
    until_paused(&cluster.nodes[1].server).await;
    assert!(rival.lock(name_on(2)).try_acquire().await?.is_some());
    assert_eq!(second_holders(&rival, &names, &guards).await?, 0);
    assert!(elsewhere[0].is_held());
    Ok(())
}

#[tokio::test]
async fn a_restart_with_no_append_only_file_is_logged_as_an_error() -> Result<(), Error> {
    capture_logs(async {}).await;
    let is_logged = async |append_only| {
        // The client looks while the server is still loading, which takes some seconds.
        let settings = ["--appendonly", append_only, "--key-load-delay", "100"];
        let mut server = start_answering_while_it_loads(&settings).await;
        let fill = "for n = 1, 25000 do redis.call('SET', n, 'x') end";
        server.query::<()>(&["EVAL", fill, "0"]).await;
        let client = Client::connect(server.url()).await?;
        server.restart_with_data().await;
        once_available(async || client.lock("name").run(async {}).await).await?;
        let run_id: String =
            server.query::<InfoDict>(&["INFO"]).await.get("run_id").expect("an id");
        let is_ours = |error: &String| error.contains(&run_id) && error.contains("may have lost");
        Ok::<_, Error>(background_errors().0.iter().any(is_ours))
    };
    assert_eq!(tokio::try_join!(is_logged("no"), is_logged("yes"))?, (true, false));
    Ok(())
}
