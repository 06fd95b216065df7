//! Real Redis processes.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, FromRedisValue};
use tempfile::TempDir;

use crate::{PATIENCE, Port, eventually};

const START_ATTEMPTS: usize = 5;

/// A `redis-server` of the test's own on a loopback port, killed on drop.
///
/// The environment variable `DISTLOCK_TEST_SERVER` names another binary, such as `valkey-server`.
#[derive(Debug)]
pub struct RedisServer {
    process: Option<Child>,
    port: Port,
    directory: TempDir,
    arguments: Vec<String>,
}

impl RedisServer {
    /// Starts an empty server and waits until it accepts connections.
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    /// Like [`start`](Self::start), with more arguments: `&["--requirepass", "secret"]`.
    pub async fn start_with(arguments: &[&str]) -> Self {
        let mut server = Self {
            process: None,
            port: Port::reserve(),
            directory: TempDir::new().expect("a directory for the server"),
            arguments: arguments.iter().map(ToString::to_string).collect(),
        };
        // A program that knows nothing of our reservations can still take the port first.
        for _ in 0..START_ATTEMPTS {
            if server.launch().await {
                return server;
            }
            server.port = Port::reserve();
        }
        panic!("the server did not start:\n{}", server.log());
    }

    /// Where the server listens.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// The server's `redis://` URL.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    /// A plain connection, for a test's own data.
    pub async fn connection(&self) -> MultiplexedConnection {
        connect_plainly(&self.url()).await
    }

    /// Runs one command on a new connection: `server.query::<u64>(&["DBSIZE"])`.
    pub async fn query<T: FromRedisValue>(&self, words: &[&str]) -> T {
        let reply = redis::Cmd::new().arg(words).query_async(&mut self.connection().await).await;
        reply.unwrap_or_else(|error| panic!("{words:?} failed: {error}"))
    }

    /// The keys that match a glob pattern, sorted.
    pub async fn keys(&self, pattern: &str) -> Vec<String> {
        let mut keys: Vec<String> = self.query(&["KEYS", pattern]).await;
        keys.sort();
        keys
    }

    /// Kills the server. Its port stays reserved, and refuses connections.
    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            // Either call fails only if the process is gone already.
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    /// Brings the server back on its port with no data, killing it first if it runs.
    pub async fn restart_empty(&mut self) {
        self.stop();
        self.directory = TempDir::new().expect("a directory for the server");
        self.relaunch().await;
    }

    /// Saves the data, kills the server and brings it back on its port.
    pub async fn restart_with_data(&mut self) {
        self.query::<()>(&["SAVE"]).await;
        self.stop();
        self.relaunch().await;
    }

    /// What the server has logged since it last started.
    pub fn log(&self) -> String {
        fs::read_to_string(self.directory.path().join("log")).expect("the server's log")
    }

    async fn relaunch(&mut self) {
        assert!(self.launch().await, "the server did not come back:\n{}", self.log());
    }

    /// Returns whether the server came up. Its own log decides that, because an answer on the
    /// port could be another program's.
    async fn launch(&mut self) -> bool {
        let binary = std::env::var("DISTLOCK_TEST_SERVER").unwrap_or("redis-server".into());
        let log = File::create(self.directory.path().join("log")).expect("a log file");
        let process = Command::new(&binary)
            .args(["--bind", "127.0.0.1", "--port", &self.address().port().to_string()])
            .args(["--save", ""])
            .args(&self.arguments)
            .current_dir(self.directory.path())
            .stdin(Stdio::null())
            .stderr(log.try_clone().expect("a second handle on the log"))
            .stdout(log)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {binary} (tests/run installs it): {error}"));
        self.process = Some(process);
        eventually("the server is ready or has exited", async || {
            self.has_exited() || self.log().contains("Ready to accept connections")
        })
        .await;
        !self.has_exited()
    }

    fn has_exited(&mut self) -> bool {
        self.process.as_mut().is_none_or(|process| !matches!(process.try_wait(), Ok(None)))
    }
}

impl Drop for RedisServer {
    fn drop(&mut self) {
        self.stop();
    }
}

/// A connection that bypasses distlock, with timeouts that suit a busy machine.
pub async fn connect_plainly(url: &str) -> MultiplexedConnection {
    const TIMEOUT: Option<Duration> = Some(PATIENCE);
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(TIMEOUT).set_response_timeout(TIMEOUT);
    let client = redis::Client::open(url).expect("a Redis URL");
    client.get_multiplexed_async_connection_with_config(&config).await.expect("a connection")
}
