//! F2 and F3 under load, through restarts and failovers of every kind of deployment.
//!
//! Each test has one takeover. With `DISTLOCK_TEST_TAKEOVERS=100` they have that many restarts in
//! all, and as many failovers.

mod load;
mod site;

use distlock::{Client, Error, RecordState};
use distlock_tests::{eventually_within, millis, secs};
use futures_util::future::try_join_all;
use tokio::task::JoinSet;

use self::load::Ledger;
use self::site::{Kind, Site, TAG};
use crate::support::once_available;

const CLIENTS: usize = 3;
/// A takeover is mostly waiting, so a test with more than this many runs several deployments.
const MAX_ROUNDS: usize = 20;

async fn run(kind: Kind, percent: usize) -> Result<(), Error> {
    let asked = std::env::var("DISTLOCK_TEST_TAKEOVERS").map(|it| it.parse().expect("a number"));
    let count = asked.map_or(1, |all: usize| (all * percent).div_ceil(100));
    let sites = count.div_ceil(MAX_ROUNDS);
    try_join_all((0..sites).map(|_| run_site(kind, count.div_ceil(sites)))).await.map(drop)
}

async fn run_site(kind: Kind, rounds: usize) -> Result<(), Error> {
    let (mut site, ledger, mut tasks) =
        (Site::start(kind).await, Ledger::default(), JoinSet::new());
    for number in 0..CLIENTS {
        ledger.start(number, &Client::connect(site.url(number)).await?, &mut tasks);
    }
    let (mut results, mut messages) = (0, 0);
    for round in 0..rounds {
        // Clients learn of a replica within a second.
        tokio::time::sleep(millis(1500)).await;
        until_each_client_holds_again(&ledger).await;
        site.take_over(round % 2 == 0).await;
        tokio::time::sleep(secs(2)).await;
        until_each_client_holds_again(&ledger).await;
        assert_eq!(ledger.notes().second_holders, [""; 0], "{kind:?}, round {round}");
        assert_eq!(ledger.notes().unexpected, [""; 0], "{kind:?}, round {round}");
        if kind.is_failover() {
            results += assert_results_are_there(&site, &ledger).await?;
            messages += assert_messages_are_there(&site, &ledger).await;
        }
        site.mend().await;
    }
    let notes = ledger.notes();
    let (holds, lost) = (notes.holds.values().sum::<usize>(), notes.lost_leases);
    println!(
        "{kind:?}: {rounds} takeovers, {holds} holds, {lost} leases lost, {results} results, {messages} messages"
    );
    assert_eq!(notes.second_holders, [""; 0], "{kind:?}");
    Ok(())
}

async fn until_each_client_holds_again(ledger: &Ledger) {
    let before = ledger.notes().holds.clone();
    eventually_within(secs(60), "each client takes locks", async || {
        let holds = &ledger.notes().holds;
        (0..CLIENTS).all(|client| holds.get(&client) > before.get(&client))
    })
    .await;
}

async fn assert_results_are_there(site: &Site, ledger: &Ledger) -> Result<usize, Error> {
    let keys = std::mem::take(&mut ledger.notes().keys);
    let observer = once_available(async || Client::connect(site.url(1)).await).await?;
    for key in &keys {
        let record = once_available(async || observer.idempotent("charges", key).inspect().await);
        assert_eq!(record.await?.map(|record| record.state), Some(RecordState::Done), "{key}");
    }
    Ok(keys.len())
}

async fn assert_messages_are_there(site: &Site, ledger: &Ledger) -> usize {
    let sent = std::mem::take(&mut ledger.notes().messages);
    let waiting = format!("distlock:queue:waiting:{{{TAG}}}");
    let stored: Vec<String> = site.primary().await.query(&["ZRANGE", &waiting, "0", "-1"]).await;
    let stored: std::collections::HashSet<_> = stored.into_iter().collect();
    let lost: Vec<_> = sent.iter().filter(|id| !stored.contains(&id.to_string())).collect();
    assert!(lost.is_empty(), "{lost:?} are lost, of {}", sent.len());
    sent.len()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_server_restarts() -> Result<(), Error> {
    run(Kind::Restart, 80).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_node_of_a_cluster_restarts() -> Result<(), Error> {
    run(Kind::RestartInCluster, 20).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_endpoint_moves() -> Result<(), Error> {
    run(Kind::MovingEndpoint, 60).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_sentinels_fail_over() -> Result<(), Error> {
    run(Kind::Sentinel, 20).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_cluster_fails_over() -> Result<(), Error> {
    run(Kind::Cluster, 20).await
}
