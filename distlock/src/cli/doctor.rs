//! `distlock doctor`: it connects, has the store examine its servers, and then tries each part under a name
//! of its own, which it cleans up.

use std::time::Duration;

use super::arguments::Store;
use super::console::{Cell, Console, Row};
use super::failure::{Exit, Outcome};
use crate::error::Result;
use crate::store::Finding;
use crate::store::Grade::{Fault, Fine, Warning};
use crate::{Client, ClientBuilder, Error, ErrorKind, step};

/// Far above a round trip within one region.
const SLOW: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) async fn run(store: &Store, console: Console) -> Outcome {
    let findings = console.while_waiting("examining the store", examine(store.builder()?)).await;
    console.list(findings.iter().map(row).collect(), "")?;
    match findings.iter().filter(|finding| finding.grade == Fault).count() {
        0 => Ok(()),
        1 => Err(Exit::Fault.because("there is a fault")),
        faults => Err(Exit::Fault.because(format!("there are {faults} faults"))),
    }
}

async fn examine(builder: ClientBuilder) -> Vec<Finding> {
    let refusal = match builder.clone().connect().await {
        Ok(client) => return examine_through(&client).await,
        Err(refusal) => refusal,
    };
    // A Redis that is refused for its settings can still be looked at.
    let mut findings = Vec::new();
    if refusal.kind() == ErrorKind::Config
        && let Ok(client) = builder.best_effort().connect().await
    {
        findings = examine_through(&client).await;
    }
    if findings.iter().all(|finding| finding.text != refusal.to_string()) {
        findings.insert(0, Fault.of("connection", refusal));
    }
    findings
}

async fn examine_through(client: &Client) -> Vec<Finding> {
    let examined = client.core().store.locks.examine().await;
    let mut findings = examined.unwrap_or_else(|error| vec![Fault.of("connection", error)]);
    let name = format!("distlock.doctor.{}", client.core().runtime.unique_id());
    findings.extend([
        latency(client).await.unwrap_or_else(|error| Fault.of("latency", error)),
        judge(client, "locks", try_lock(client, &name).await),
        judge(client, "keys", try_key(client, &name).await),
        judge(client, "queues", try_queue(client).await),
    ]);
    findings
}

async fn latency(client: &Client) -> Result<Finding> {
    let (runtime, mut times) = (&client.core().runtime, Vec::new());
    for _ in 0..9 {
        let sent = runtime.now();
        client.ping().await?;
        times.push(runtime.now() - sent);
    }
    times.sort();
    let median = times[times.len() / 2];
    Ok(match median < SLOW {
        true => Fine.of("latency", format!("a call takes {median:.1?}")),
        false => Warning.of(
            "latency",
            format!("a call takes {median:.1?}; run the service nearer to the store, or lighten its load"),
        ),
    })
}

fn judge(client: &Client, part: &'static str, trial: Result<()>) -> Finding {
    let is_redis = client.core().store.postgres.is_none();
    match trial {
        Ok(()) => Fine.of(part, "they work"),
        Err(error) if error.kind() == ErrorKind::Config && is_redis => {
            Fault.of(part, format!("{error}; docs/deployment.md has the rules for an ACL"))
        }
        Err(error) => Fault.of(part, error),
    }
}

async fn try_lock(client: &Client, name: &str) -> Result<()> {
    let guard = client.lock(name).acquire().await?;
    client.inspect(name).await?;
    guard.release().await
}

async fn try_key(client: &Client, name: &str) -> Result<()> {
    let once = client.idempotent(name, name).label("distlock doctor").retain(PATIENCE);
    once.run(step("trial").run(async { Ok::<_, Error>(()) })).await?;
    // A result that could not be stored is no error of its first call.
    let is_stored = once.inspect().await?.is_some_and(|info| info.steps.is_empty());
    if !is_stored {
        return Err(Error::config("a result could not be stored"));
    }
    once.forget().await.map(drop)
}

/// Always the same queue, so that it empties what a trial under a faulty ACL has left.
async fn try_queue(client: &Client) -> Result<()> {
    let queue = client.queue::<()>("distlock.doctor");
    let sent = queue.send(&()).await?;
    let handle = async {
        while queue.counts().await?.ready > 0 {
            queue.recv().await?.ack().await?;
        }
        Ok(())
    };
    let handled = client.core().runtime.timeout(PATIENCE, handle).await;
    _ = queue.cancel(&sent).await;
    handled.unwrap_or_else(|| Err(Error::unavailable("a message that was sent did not arrive")))
}

fn row(finding: &Finding) -> Row {
    let grade = match finding.grade {
        Fine => "fine",
        Warning => "warning",
        Fault => "fault",
    };
    vec![
        ("check", Cell::of(finding.topic)),
        ("grade", Cell::of(grade)),
        ("finding", Cell::of(&*finding.text)),
    ]
}
