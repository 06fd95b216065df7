//! What the loads have in common.

use std::collections::HashMap;
use std::str::FromStr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use distlock::Client;
use distlock::redis::aio::MultiplexedConnection;
use distlock::redis::io::tcp::TcpSettings;
use distlock::redis::{self, AsyncCommands, AsyncConnectionConfig, InfoDict, IntoConnectionInfo};
use futures_util::future::try_join_all;

pub const TTL: Duration = Duration::from_secs(10);
pub const MESSAGE: &str = "order 1234567890 is waiting to be fulfilled";

/// The words of one order.
pub struct Order(std::vec::IntoIter<String>);

impl Order {
    pub fn new(line: &str) -> Self {
        Self(line.split_whitespace().map(str::to_owned).collect::<Vec<_>>().into_iter())
    }

    pub fn next<T: FromStr>(&mut self) -> Result<T> {
        self.0.next().and_then(|word| word.parse().ok()).context("malformed order")
    }

    pub fn millis(&mut self) -> Result<Duration> {
        self.next().map(Duration::from_millis)
    }
}

pub fn url(port: u16) -> String {
    format!("redis://127.0.0.1:{port}")
}

/// Clients by port, kept between orders so that no run pays for connecting.
#[derive(Default)]
pub struct Stores {
    distlock: HashMap<u16, Client>,
    plain: HashMap<u16, MultiplexedConnection>,
    rslock: HashMap<u16, rslock::LockManager>,
}

/// With TCP_NODELAY, as distlock has it, so that a peer is not held back by the crate's default.
pub fn plain_client(port: u16) -> Result<redis::Client> {
    let settings = TcpSettings::default().set_nodelay(true);
    Ok(redis::Client::open(url(port).into_connection_info()?.set_tcp_settings(settings))?)
}

impl Stores {
    pub async fn distlock(&mut self, port: u16) -> Result<Client> {
        if let Some(client) = self.distlock.get(&port) {
            return Ok(client.clone());
        }
        let client = Client::connect(url(port)).await?;
        Ok(self.distlock.entry(port).or_insert(client).clone())
    }

    pub async fn plain(&mut self, port: u16) -> Result<MultiplexedConnection> {
        if let Some(connection) = self.plain.get(&port) {
            return Ok(connection.clone());
        }
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let connection =
            plain_client(port)?.get_multiplexed_async_connection_with_config(&config).await?;
        Ok(self.plain.entry(port).or_insert(connection).clone())
    }

    pub fn rslock(&mut self, port: u16) -> Result<rslock::LockManager> {
        let client = plain_client(port)?;
        Ok(self
            .rslock
            .entry(port)
            .or_insert_with(|| rslock::LockManager::from_clients(vec![client]))
            .clone())
    }
}

pub const SCRIPTS: &[&str] = &["eval", "evalsha"];

/// How often the server has run any of these commands.
pub async fn calls(redis: &mut MultiplexedConnection, commands: &[&str]) -> Result<f64> {
    let stats: InfoDict = redis::cmd("INFO").arg("commandstats").query_async(redis).await?;
    let calls = |command| {
        let line: String = stats.get(&format!("cmdstat_{command}"))?;
        line.strip_prefix("calls=")?.split(',').next()?.parse::<f64>().ok()
    };
    Ok(commands.iter().filter_map(calls).sum())
}

/// The critical section, which loses an update if two run at once.
pub async fn section(data: &mut MultiplexedConnection, key: &str) -> Result<()> {
    let count: Option<u64> = data.get(key).await?;
    Ok(data.set(key, count.unwrap_or(0) + 1).await?)
}

/// One task's count of rounds.
pub struct Turns {
    end: Instant,
    /// With the last, which ran over. It is checked against the data, and left out of the rate.
    pub all: u64,
}

impl Turns {
    pub fn until(end: Instant) -> Self {
        Self { end, all: 0 }
    }

    /// Counts another round, if there is time to start one.
    pub fn another(&mut self) -> bool {
        let has_time = self.all == 0 || Instant::now() < self.end;
        self.all += u64::from(has_time);
        has_time
    }

    pub fn in_time(&self) -> u64 {
        self.all - 1
    }
}

/// Runs each future in its own task.
pub async fn in_tasks<T: Send + 'static>(
    tasks: impl IntoIterator<Item: Future<Output = Result<T>> + Send + 'static>,
) -> Result<Vec<T>> {
    let tasks: Vec<_> = tasks.into_iter().map(tokio::spawn).collect();
    try_join_all(tasks).await?.into_iter().collect()
}

pub fn rate(turns: &[Turns], duration: Duration) -> f64 {
    turns.iter().map(Turns::in_time).sum::<u64>() as f64 / duration.as_secs_f64()
}
