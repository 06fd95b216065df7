//! A short life of a service, in which everything that distlock reports happens.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::LazyLock;

use axum::Router;
use axum::body::Body;
use axum::http::Request;
use axum::routing::get;
use distlock::{Client, Error, ErrorKind, Queue, distributed_lock, step};
use distlock_tests::{PATIENCE, Proxy, RedisServer, assert_fails, eventually, millis, secs, soon};
use distlock_tower::LockLayer;
use metrics_util::debugging::{DebugValue, DebuggingRecorder, Snapshotter};
use tempfile::NamedTempFile;
use tower::ServiceExt;
use tracing::Level;
use tracing_subscriber::fmt::format::FmtSpan;

/// A part of the password and of every payload, result and idempotency key.
pub const SECRET: &str = "hunter2";

pub struct Observed {
    /// Each series' count: a counter's value, or a histogram's number of samples.
    pub metrics: BTreeMap<String, u64>,
    /// From every thread, at every level.
    pub log: String,
}

pub static OBSERVED: LazyLock<Observed> = LazyLock::new(|| {
    let (recorder, log) = (DebuggingRecorder::new(), NamedTempFile::new().unwrap());
    let snapshotter = recorder.snapshotter();
    recorder.install().unwrap();
    tracing_subscriber::fmt()
        .with_max_level(Level::TRACE)
        .with_span_events(FmtSpan::CLOSE)
        .with_writer(log.reopen().unwrap())
        .init();
    tokio::runtime::Runtime::new().unwrap().block_on(run());
    Observed { metrics: counts(&snapshotter), log: std::fs::read_to_string(log).unwrap() }
});

fn counts(snapshotter: &Snapshotter) -> BTreeMap<String, u64> {
    let series = snapshotter.snapshot().into_vec().into_iter().map(|(key, _, _, value)| {
        let labels = key.key().labels().map(|label| format!("{}={}", label.key(), label.value()));
        let count = match value {
            DebugValue::Counter(count) => count,
            DebugValue::Histogram(samples) => samples.len() as u64,
            other => panic!("an unknown kind of metric: {other:?}"),
        };
        (format!("{}{{{}}}", key.key().name(), labels.collect::<Vec<_>>().join(",")), count)
    });
    series.collect()
}

async fn run() {
    let server = RedisServer::start_with(&["--requirepass", SECRET]).await;
    let proxy = Proxy::start(server.address());
    let url = format!("redis://:{SECRET}@{}", proxy.address());
    let client = Client::builder(url).timeout(PATIENCE).connect().await.unwrap();
    let queue = client.queue("orders_7").metric_label("orders").max_attempts(2);
    take_locks(&client).await;
    call_idempotently(&client).await;
    fail_a_workflow(&client).await;
    deliver(&client, &queue).await;
    lose_leases(&client, queue, &proxy).await;
}

async fn take_locks(client: &Client) {
    #[distributed_lock(key = "coupon_<id>", wait = "0s", client = client)]
    async fn claim(client: &Client, id: u64) -> Result<(), Error> {
        Ok(())
    }

    let layer = LockLayer::path::<u64>(client.clone(), "seat_<id>").unwrap();
    let seats = Router::new().route("/{id}", get(async || ()).route_layer(layer));
    for id in 0..20 {
        claim(client, id).await.unwrap();
        let request = Request::get(format!("/{id}")).body(Body::empty()).unwrap();
        assert_eq!(seats.clone().oneshot(request).await.unwrap().status(), 200);
    }
    let guard = client.lock("coupon_7").acquire().await.unwrap();
    assert_fails(claim(client, 7).await, ErrorKind::Busy);
    guard.release().await.unwrap();
}

async fn call_idempotently(client: &Client) {
    let work = async || Ok::<_, Error>(SECRET.to_owned());
    let charge = |amount: u32| client.idempotent("charges", SECRET).payload(&(SECRET, amount));
    charge(100).run(work()).await.unwrap();
    charge(100).run(work()).await.unwrap();
    assert_fails(charge(999).run(work()).await, ErrorKind::Mismatch);
    client.idempotent("exports", SECRET).max_result_size(1).run(work()).await.unwrap();
    let payout = client.idempotent("payouts", SECRET).repeatable();
    payout.run(async { Err::<String, axum::BoxError>(SECRET.into()) }).await.unwrap_err();
    payout.run(work()).await.unwrap();
}

async fn fail_a_workflow(client: &Client) {
    let checkouts = client.workflow("checkout", async |order: String| {
        step("reserve").run(async { Ok::<_, Error>(order) }).await?;
        Err::<(), axum::BoxError>(SECRET.into())
    });
    let checkouts = checkouts.max_attempts(2).backoff(millis(1), millis(1));
    checkouts.run(SECRET, &SECRET.to_owned()).await.unwrap_err();
    let tickets = client.queue::<()>("distlock.workflow.checkout");
    let has_failed = async || tickets.counts().await.unwrap() == Default::default();
    checkouts.recover(1, eventually("it has failed", has_failed)).await.unwrap();
}

async fn deliver(client: &Client, queue: &Queue<String>) {
    client.queue("orders_7").send(&[SECRET]).await.unwrap();
    queue.send(&SECRET.to_owned()).await.unwrap();
    queue.recv().await.unwrap().retry_after(secs(0)).await.unwrap();
    queue.recv().await.unwrap().fail(SECRET).await.unwrap();
    queue.send(&SECRET.to_owned()).await.unwrap();
    queue.recv().await.unwrap().ack().await.unwrap();
}

async fn lose_leases(client: &Client, queue: Queue<String>, proxy: &Proxy) {
    let ttl = secs(2);
    queue.send(&SECRET.to_owned()).await.unwrap();
    let delivery = queue.ttl(ttl).recv().await.unwrap();
    let stuck = client.lock("stuck").ttl(ttl).acquire().await.unwrap();
    let unreleased = client.lock("unreleased").acquire().await.unwrap();
    let cut_off = async {
        proxy.refuse();
        pending::<Result<(), Error>>().await
    };
    let refund = client.idempotent("refunds", SECRET).ttl(ttl);
    assert_fails(soon("the claim is lost", refund.run(cut_off)).await, ErrorKind::Lost);
    soon("the others are too", async { tokio::join!(stuck.lost(), delivery.lost()) }).await;

    assert_fails(delivery.ack().await, ErrorKind::Lost);
    assert_fails(stuck.release().await, ErrorKind::Lost);
    assert_fails(unreleased.release().await, ErrorKind::Unavailable);
}
