//! Two servers are shut down and replaced in turn, while callers time out and retry.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use axum::body::Body;
use distlock_tests::{RedisServer, Worker, eventually, millis, secs, within};
use futures_util::future::join_all;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use crate::payment_server::charges;
use crate::support::keyed;

const DEPLOYS: usize = 20;
const CALLERS: usize = 24;

async fn server(redis: &RedisServer, options: &[&str]) -> (Worker, String) {
    let mut command = Command::new(Worker::binary("deploy_server"));
    let mut process = Worker::spawn(command.arg(redis.url()).args(options)).await;
    let address = process.ask("address").await;
    (process, address)
}

/// Gives each key's charges as their attempts, and how many keys were blocked.
async fn deploy(options: &[&str]) -> (BTreeMap<String, Vec<u32>>, usize) {
    let redis = RedisServer::start().await;
    let (mut processes, addresses): (Vec<_>, Vec<_>) =
        join_all([(); 2].map(|()| server(&redis, options))).await.into_iter().unzip();
    let (addresses, is_over, blocked) = (RefCell::new(addresses), Cell::new(false), Cell::new(0));
    let http = Client::builder(TokioExecutor::new()).build_http::<Body>();

    // The timeout is shorter than the handler, which so outlives its request and the server.
    let pay = async |key: String, first_server: usize| {
        for turn in first_server.. {
            let head = keyed(&key).uri(format!("http://{}/", addresses.borrow()[turn % 2]));
            let answer = timeout(millis(100), http.request(head.body(Body::empty()).unwrap()));
            match answer.await.ok().and_then(Result::ok).map(|reply| reply.status().as_u16()) {
                Some(200) => return,
                Some(500) => return blocked.update(|count| count + 1),
                _ => sleep(millis(40 + first_server as u64)).await,
            }
        }
    };
    let callers = (0..CALLERS).map(async |caller| {
        for number in (0..).take_while(|_| !is_over.get()) {
            pay(format!("{caller}-{number}"), caller).await;
        }
    });
    let deploys = async {
        for turn in (0..DEPLOYS).map(|deploy| deploy % 2) {
            let count = async || redis.query::<usize>(&["LLEN", "charges"]).await;
            let before = count().await;
            eventually("handlers are running", async || count().await >= before + 10).await;
            let (successor, address) = server(&redis, options).await;
            addresses.borrow_mut()[turn] = address;
            std::mem::replace(&mut processes[turn], successor).finish().await;
        }
        is_over.set(true);
    };
    within(secs(200), "every key is answered", async { tokio::join!(join_all(callers), deploys) })
        .await;

    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    let charges = charges(&redis).await;
    for (key, attempt) in charges.iter().map(|charge| charge.split_once(' ').unwrap()) {
        by_key.entry(key.to_owned()).or_default().push(attempt.parse().unwrap());
    }
    let (keys, charges, blocked) = (by_key.len(), charges.len(), blocked.get());
    println!("{options:?}: {keys} keys, {charges} charges, {blocked} keys blocked");
    (by_key, blocked)
}

#[tokio::test]
async fn with_the_defaults_and_a_busy_lock_no_key_is_charged_twice() {
    let (charges, blocked) = deploy(&["contended"]).await;
    assert_eq!(charges.iter().find(|(_, attempts)| **attempts != [1]), None);
    assert!(blocked > 0, "the lock was never busy");
}

#[tokio::test]
async fn under_repeatable_every_further_charge_knows_its_attempt() {
    let (charges, blocked) = deploy(&["repeatable", "contended"]).await;
    for (key, attempts) in &charges {
        assert!(attempts.iter().copied().eq(1..=attempts.len() as u32), "{key}: {attempts:?}");
    }
    assert!(charges.values().any(|attempts| attempts.len() > 1), "the lock was never busy");
    assert_eq!(blocked, 0);
}

#[tokio::test]
async fn with_the_defaults_and_a_free_lock_shutdowns_charge_nothing_twice() {
    let (charges, blocked) = deploy(&[]).await;
    assert_eq!((charges.iter().find(|(_, attempts)| **attempts != [1]), blocked), (None, 0));
}
