//! The buyers, who all claim at once and count what they get.

use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::{Request, StatusCode};
use distlock_examples::{Connection, Outcome, Server};
use indicatif::{ProgressBar, ProgressStyle};
use tokio::task::JoinSet;

pub const CLAIMS: usize = 5_000;
pub const CONNECTIONS: usize = CLAIMS.div_ceil(Connection::STREAMS);

/// What the buyers saw of one sale.
#[derive(Default)]
pub struct Tally {
    pub sold: usize,
    /// Why, for each claim that got neither a coupon nor "sold out".
    pub failures: Vec<String>,
    pub elapsed: Duration,
    pub p99: Duration,
}

pub struct Crowd {
    connections: Vec<Connection>,
}

impl Crowd {
    /// Spreads the crowd's connections evenly over the servers.
    pub async fn gather(servers: &[Server]) -> Outcome<Self> {
        let mut connections = Vec::new();
        for server in servers.iter().cycle().take(CONNECTIONS) {
            connections.push(Connection::open(server.address).await?);
        }
        Ok(Self { connections })
    }

    /// Posts every claim to `path` without waiting for any answer, and then collects the answers.
    pub async fn rush(&self, label: &'static str, path: &str) -> Outcome<Tally> {
        let style = ProgressStyle::with_template("{prefix:20} {bar:40} {pos}/{len} claims")?;
        let progress = ProgressBar::new(CLAIMS as u64).with_style(style).with_prefix(label);

        let started = Instant::now();
        let mut claims = JoinSet::new();
        for mut connection in self.connections.iter().cycle().take(CLAIMS).cloned() {
            let request = Request::post(path).body(Body::empty())?;
            let sent = Instant::now();
            claims.spawn(async move {
                (connection.send(request).await.map(|response| response.status()), sent.elapsed())
            });
        }

        let mut tally = Tally::default();
        let mut latencies = Vec::with_capacity(CLAIMS);
        while let Some(claim) = claims.join_next().await {
            let (answer, latency) = claim?;
            match answer {
                Ok(StatusCode::OK) => tally.sold += 1,
                Ok(StatusCode::GONE) => {}
                Ok(status) => tally.failures.push(status.to_string()),
                Err(error) => tally.failures.push(error.to_string()),
            }
            latencies.push(latency);
            progress.inc(1);
        }
        tally.elapsed = started.elapsed();
        tally.p99 = *latencies.select_nth_unstable((CLAIMS * 99).div_ceil(100) - 1).1;
        progress.finish_and_clear();
        Ok(tally)
    }
}
