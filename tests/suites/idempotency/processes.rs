//! Servers in processes of their own, called over sockets, and cut off, paused and killed.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::BoxError;
use axum::body::Body;
use distlock_tests::{
    PATIENCE, Proxy, RedisServer, Rig, Worker, eventually, millis, secs, soon, within,
};
use futures_util::future::join_all;
use futures_util::stream::{self, FuturesUnordered, StreamExt};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::payment_server::{charges, start};
use crate::support::{Reply, keyed};

#[derive(Clone)]
struct Caller {
    http: Client<HttpConnector, Body>,
    address: SocketAddr,
}

impl Caller {
    fn new(address: SocketAddr, http2: bool) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let http = Client::builder(TokioExecutor::new()).http2_only(http2).build(connector);
        Self { http, address }
    }

    async fn pay(&self, key: &str, is_held: bool) -> Result<Reply, BoxError> {
        let head = keyed(key).uri(format!("http://{}/v1/charges", self.address));
        let head = if is_held { head.header("x-hold", "1") } else { head };
        let request = head.header("authorization", "account").body(Body::from("amount=100"))?;
        Reply::read(self.http.request(request).await?).await
    }

    /// Starts a payment, and returns once its handler is waiting for [`let_handlers_end`].
    async fn pay_and_hold(&self, redis: &RedisServer) -> JoinHandle<Result<Reply, BoxError>> {
        let caller = self.clone();
        let payment = tokio::spawn(async move { caller.pay("key", true).await });
        eventually("the handler runs", async || charges(redis).await.len() == 1).await;
        payment
    }

    async fn retry_until_answered(&self) -> Reply {
        let retries = async {
            loop {
                match self.pay("key", false).await.unwrap() {
                    Reply { status: 409, .. } => sleep(millis(20)).await,
                    reply => break reply,
                }
            }
        };
        soon("the key is no longer in progress", retries).await
    }
}

async fn server(redis: &RedisServer, ttl: std::time::Duration) -> (Worker, Caller) {
    let (process, address) = start(&redis.url(), redis, ttl).await;
    (process, Caller::new(address, false))
}

async fn let_handlers_end(redis: &RedisServer) {
    redis.query::<()>(&["SET", "go", "1"]).await;
}

fn receipt(charge: u32, attempt: u32) -> String {
    format!(r#"{{"id":"ch_{charge}","object":"charge","key":"key","attempt":{attempt}}}"#)
}

#[tokio::test]
async fn fifty_duplicates_over_two_processes_run_once() {
    let redis = RedisServer::start().await;
    let servers = [server(&redis, PATIENCE).await, server(&redis, PATIENCE).await];
    let payments = servers.iter().cycle().take(50).map(|(_, caller)| caller.pay("key", true));
    let mut payments: FuturesUnordered<_> = payments.collect();
    for _ in 0..49 {
        let reply = soon("a duplicate is refused", payments.next()).await;
        reply.unwrap().unwrap().assert_problem(409, "in_progress");
    }
    let_handlers_end(&redis).await;
    payments.next().await.unwrap().unwrap().assert_fresh(&receipt(1, 1));
    assert_eq!(charges(&redis).await, ["key"]);
}

#[tokio::test]
async fn a_killed_servers_request_is_taken_over_as_attempt_two() {
    let redis = RedisServer::start().await;
    let (doomed, caller) = server(&redis, secs(2)).await;
    let (_survivor, retrier) = server(&redis, PATIENCE).await;
    let _payment = caller.pay_and_hold(&redis).await;
    doomed.kill().await;
    retrier.retry_until_answered().await.assert_fresh(&receipt(2, 2));
}

#[tokio::test]
async fn a_paused_owner_cannot_touch_its_successors_record() {
    let redis = RedisServer::start().await;
    let (paused, caller) = server(&redis, secs(2)).await;
    let (_successor, retrier) = server(&redis, PATIENCE).await;
    let payment = caller.pay_and_hold(&redis).await;
    paused.pause();
    retrier.retry_until_answered().await.assert_fresh(&receipt(2, 2));

    let_handlers_end(&redis).await;
    paused.resume();
    payment.await.unwrap().unwrap().assert_problem(500, "lost");
    for caller in [caller, retrier] {
        caller.pay("key", false).await.unwrap().assert_replay(&receipt(2, 2));
    }
}

#[tokio::test]
async fn a_hash_map_payload_is_the_same_in_every_process() {
    let redis = RedisServer::start().await;
    let (mut one, mut other) = (server(&redis, PATIENCE).await.0, server(&redis, PATIENCE).await.0);
    let first = one.ask("basket").await;
    assert!(first.starts_with("Ok("), "{first}");
    assert_eq!(other.ask("basket").await, first);
}

#[derive(Debug, Default)]
struct Tally {
    cuts: AtomicUsize,
    broken: AtomicUsize,
    in_progress: AtomicUsize,
    unavailable: AtomicUsize,
    fresh: AtomicUsize,
    replayed: AtomicUsize,
}

impl Tally {
    /// Retries as a client would, and gives the body of the successful answer.
    async fn insist(&self, caller: &Caller, key: &str) -> String {
        loop {
            let failures = match caller.pay(key, false).await {
                Ok(reply) if reply.status == 200 => {
                    if reply.is_replay() { &self.replayed } else { &self.fresh }
                        .fetch_add(1, Relaxed);
                    return reply.text().to_owned();
                }
                Ok(Reply { status: 409, .. }) => &self.in_progress,
                Ok(Reply { status: 503, .. }) => &self.unavailable,
                Ok(reply) => panic!("{reply:?}"),
                Err(_) => &self.broken,
            };
            failures.fetch_add(1, Relaxed);
            sleep(millis(50)).await;
        }
    }

    async fn cut_at_random(&self, proxies: [&Proxy; 3]) {
        loop {
            let cut = self.cuts.fetch_add(1, Relaxed);
            let random = BuildHasherDefault::<DefaultHasher>::new().hash_one(cut);
            sleep(millis(random % 1000)).await;
            proxies[(random >> 32) as usize % proxies.len()].cut_all();
        }
    }
}

#[tokio::test]
async fn a_thousand_keys_sent_twenty_times_through_cut_connections_charge_once_each() {
    let (rig, tally) = (Rig::start().await, Tally::default());
    let url = rig.proxy.url();
    let servers = join_all([(); 2].map(|()| start(&url, &rig.server, secs(30)))).await;
    let proxies = [0, 1].map(|server| Proxy::start(servers[server].1));
    let callers = proxies.each_ref().map(|proxy| Caller::new(proxy.address(), true));

    let payments = stream::iter(0..1000).map(async |key: u32| {
        let key = key.to_string();
        let copies = callers.iter().cycle().take(20).map(|caller| tally.insist(caller, &key));
        let bodies = BTreeSet::from_iter(join_all(copies).await);
        assert_eq!(bodies.len(), 1, "the key {key} got {bodies:?}");
        bodies
    });
    let payments = payments.buffer_unordered(10).concat();
    let receipts = tokio::select! {
        receipts = within(secs(240), "every payment is answered", payments) => receipts,
        () = tally.cut_at_random([&proxies[0], &proxies[1], &rig.proxy]) => unreachable!(),
    };

    let charges = charges(&rig.server).await;
    println!("{} charges, {} different receipts: {tally:?}", charges.len(), receipts.len());
    assert_eq!((charges.len(), BTreeSet::from_iter(&charges).len()), (1000, 1000));
    assert_eq!(receipts.len(), 1000);
    assert!(tally.broken.into_inner() > 0, "no cut struck a request");
}
