//! Each option of the attribute reaches the lock.

use std::future::pending;
use std::time::Duration;

use distlock::{Client, Error, ErrorKind, distributed_lock};
use distlock_tests::{Rig, assert_fails, is_taken, lock_key, millis, secs, soon, start};
use tokio::time::{Instant, pause, resume, sleep};

use crate::support::{Gate, held_names, memory};

#[tokio::test]
async fn ttl_is_a_duration_string_or_an_expression() {
    async fn seconds_left(rig: &Rig) -> Result<u64, Error> {
        Ok(rig.server.query(&["TTL", &lock_key("distlock", "name")]).await)
    }

    #[distributed_lock(key = "name", ttl = "1h 30m")]
    async fn written(rig: &Rig) -> Result<u64, Error> {
        seconds_left(rig).await
    }

    #[distributed_lock(key = "name", ttl = ttl * 2)]
    async fn computed(rig: &Rig, ttl: Duration) -> Result<u64, Error> {
        seconds_left(rig).await
    }

    let rig = Rig::start().await;
    let client = rig.direct_client().await;
    assert!((5300..=5400).contains(&client.as_default(written(&rig)).await.unwrap()));
    assert!((500..=600).contains(&client.as_default(computed(&rig, secs(300))).await.unwrap()));
    assert_fails(client.as_default(computed(&rig, millis(1))).await, ErrorKind::Config);
}

#[tokio::test]
async fn wait_ends_with_busy() {
    #[distributed_lock(key = "name", wait = "200ms")]
    async fn impatient() -> Result<(), Error> {
        Ok(())
    }

    let client = memory().await;
    let _taken = client.lock("name").acquire().await.unwrap();
    let started = Instant::now();
    assert_fails(client.as_default(impatient()).await, ErrorKind::Busy);
    assert!((millis(200)..secs(10)).contains(&started.elapsed()));
}

#[tokio::test]
async fn wait_forever_outlasts_the_default_wait() {
    #[distributed_lock(key = "name", wait_forever)]
    async fn patient() -> Result<(), Error> {
        Ok(())
    }

    let client = memory().await;
    let taken = client.lock("name").acquire().await.unwrap();
    let call = start(client.as_default(patient()));
    pause();
    sleep(secs(15)).await;
    resume();
    assert!(!call.is_finished());
    taken.release().await.unwrap();
    soon("the call is let in", call).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_lease_that_is_no_longer_renewed_ends_the_body() {
    #[distributed_lock(key = "fixed", ttl = "500ms", renew = false)]
    async fn fixed() -> Result<(), Error> {
        pending().await
    }

    #[distributed_lock(key = "hung", ttl = "500ms", max_hold = "100ms", on_lost = "cancel")]
    async fn hung() -> Result<(), Error> {
        pending().await
    }

    let client = memory().await;
    assert_fails(soon("the lease ends", client.as_default(fixed())).await, ErrorKind::Lost);
    assert_fails(soon("the lease ends", client.as_default(hung())).await, ErrorKind::Lost);
}

#[tokio::test]
async fn on_lost_continue_lets_the_body_finish() {
    #[distributed_lock(key = "name", on_lost = "continue", client = client)]
    async fn evicted(client: &Client) -> Result<bool, Error> {
        let lease = distlock::current().unwrap();
        client.force_release("name").await?;
        lease.lost().await;
        tokio::task::yield_now().await;
        Ok(lease.is_held())
    }

    assert!(!soon("the body ends", evicted(&memory().await)).await.unwrap());
}

#[tokio::test]
async fn hold_at_least_runs_a_job_once() {
    #[distributed_lock(key = "nightly", hold_at_least = "1h", metric_label = "jobs")]
    async fn job() -> Result<(), Error> {
        Ok(())
    }

    let client = memory().await;
    client.as_default(job()).await.unwrap();
    assert_fails(client.as_default(job()).await, ErrorKind::Busy);
}

#[tokio::test]
async fn several_keys_are_held_together() {
    #[distributed_lock(key = ["account_<from>", "account_<to>"], client = client)]
    async fn transfer(client: &Client, from: u8, to: u8) -> Result<Vec<String>, Error> {
        Ok(held_names(client).await)
    }

    let client = memory().await;
    assert_eq!(transfer(&client, 2, 1).await.unwrap(), ["account_1", "account_2"]);
    assert_eq!(transfer(&client, 1, 1).await.unwrap(), ["account_1"]);
    assert_eq!(held_names(&client).await, [""; 0]);
}

#[tokio::test]
async fn readers_share_and_keep_a_writer_out() {
    #[distributed_lock(key = "catalog", read, wait = "0s")]
    async fn browse(gate: Gate) -> Result<(), Error> {
        gate.pass().await;
        Ok(())
    }

    let client = memory().await;
    for gate in [Gate::default(), Gate::default()] {
        start(client.as_default(browse(gate.clone())));
        gate.until_reached().await;
    }
    assert!(is_taken(&client, "catalog").await);
}

#[tokio::test]
async fn permits_bound_the_holders() {
    #[distributed_lock(key = "exports", permits = 2, wait = "0s")]
    async fn export(gate: Gate) -> Result<(), Error> {
        gate.pass().await;
        Ok(())
    }

    let client = memory().await;
    for gate in [Gate::default(), Gate::default()] {
        start(client.as_default(export(gate.clone())));
        gate.until_reached().await;
    }
    let third = client.as_default(export(Gate::default()));
    assert_fails(soon("the third is refused", third).await, ErrorKind::Busy);
}

#[tokio::test]
async fn a_named_client_wins_over_the_default() {
    #[distributed_lock(key = "name", wait = "0s", client = client.clone())]
    async fn section(client: &Client) -> Result<(), Error> {
        Ok(())
    }

    let (free, taken) = (memory().await, memory().await);
    let _guard = taken.lock("name").acquire().await.unwrap();
    taken.as_default(section(&free)).await.unwrap();
    assert_fails(free.as_default(section(&taken)).await, ErrorKind::Busy);
}
