//! `ServiceLockLayer`, for services that are not HTTP.

use std::io;
use std::time::Duration;

use distlock::{Client, Error, ErrorKind};
use distlock_tests::{is_taken, pass_through, soon, start};
use distlock_tower::ServiceLockLayer;
use futures_util::FutureExt;
use tower::limit::ConcurrencyLimit;
use tower::util::BoxCloneService;
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};

use crate::support::{Gate, holds, memory};

/// Takes one job at a time. It passes the gate, fails job 0, and says whether it held the lock.
fn worker(client: &Client, gate: &Gate) -> BoxCloneService<u64, bool, BoxError> {
    let gate = gate.clone();
    let work = service_fn(move |job: u64| {
        let gate = gate.clone();
        async move {
            gate.pass().await;
            if job == 0 { Err(io::Error::other("no such job")) } else { Ok(holds("job_1")) }
        }
    });
    let layer = ServiceLockLayer::new(client.clone(), |job: &u64| format!("job_{job}"));
    layer.wait(Duration::ZERO).layer(ConcurrencyLimit::new(work, 1)).boxed_clone()
}

#[tokio::test]
async fn a_call_runs_under_its_lock_once_the_service_is_ready() {
    let (client, gate) = (memory().await, Gate::default());
    gate.open();
    let mut first = worker(&client, &gate);
    let mut second = first.clone();

    first.ready().await.unwrap();
    assert!(second.ready().now_or_never().is_none());
    assert!(first.call(1).await.unwrap());

    assert!(!is_taken(&client, "job_1").await);
    soon("the service is ready again", second.ready()).await.unwrap();
}

#[tokio::test]
async fn both_kinds_of_error_can_be_downcast() {
    let (client, gate) = (memory().await, Gate::default());
    gate.open();
    let _taken = client.lock("job_1").acquire().await.unwrap();

    let busy = worker(&client, &gate).oneshot(1).await.unwrap_err();
    assert_eq!(busy.downcast::<Error>().unwrap().kind(), ErrorKind::Busy);
    assert!(!gate.was_reached());

    assert!(worker(&client, &gate).oneshot(0).await.unwrap_err().is::<io::Error>());
    assert!(!is_taken(&client, "job_0").await);
}

#[tokio::test]
async fn a_dropped_call_does_not_tear_the_critical_section() {
    let (client, gate) = (memory().await, Gate::default());
    let call = start(worker(&client, &gate).oneshot(1));
    gate.until_reached().await;

    call.abort();
    assert!(call.await.unwrap_err().is_cancelled());

    assert!(is_taken(&client, "job_1").await);
    gate.open();
    pass_through(&client, "job_1").await;
    assert!(gate.was_passed());
}
