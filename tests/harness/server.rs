//! Real Redis processes.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, FromRedisValue, RedisResult};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{PATIENCE, Port, eventually};

const START_ATTEMPTS: usize = 5;
const SENTINEL_CONFIG: &str = "sentinel.conf";

/// A `redis-server` of the test's own on a loopback port, killed on drop.
///
/// The environment variable `DISTLOCK_TEST_SERVER` names another binary, such as `valkey-server`.
#[derive(Debug)]
pub struct RedisServer {
    process: Option<Child>,
    undertaker: Option<Child>,
    port: Port,
    directory: TempDir,
    arguments: Vec<String>,
    /// A Kvrocks binary, to run in place of Redis.
    kvrocks: Option<String>,
}

impl RedisServer {
    /// Starts an empty server and waits until it accepts connections.
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    /// Like [`start`](Self::start), with more arguments: `&["--requirepass", "secret"]`.
    pub async fn start_with(arguments: &[&str]) -> Self {
        let mut server =
            Self::new(Port::reserve(), arguments.iter().map(ToString::to_string).collect());
        // A program that knows nothing of our reservations can still take the port first.
        for _ in 0..START_ATTEMPTS {
            if server.launch().await {
                return server;
            }
            server.port = Port::reserve();
        }
        panic!("the server did not start:\n{}", server.log());
    }

    /// A server that looks like one, and refuses a script whose keys are in several slots, as Redis
    /// Enterprise does. It is a cluster of one node that hides INFO.
    pub async fn one_slot() -> Self {
        let arguments = ["--cluster-enabled", "yes", "--rename-command", "INFO", "hidden-info"];
        let server = Self::start_with(&arguments).await;
        let slots: Vec<_> = (0..16384).map(|slot| slot.to_string()).collect();
        let add = ["CLUSTER", "ADDSLOTS"].into_iter().chain(slots.iter().map(String::as_str));
        server.query::<()>(&add.collect::<Vec<_>>()).await;
        eventually("the node serves its slots", async || {
            server.try_query::<()>(&["DEL", "a"]).await.is_ok()
        })
        .await;
        server
    }

    /// Kvrocks, set to refuse a script that touches a key which it has not declared.
    pub async fn kvrocks(binary: String) -> Self {
        let arguments = "--dir . --log-dir stdout --workers 2 --lua-strict-key-accessing yes";
        let mut server = Self::new(Port::reserve(), arguments.split(' ').map(Into::into).collect());
        server.kvrocks = Some(binary);
        server.relaunch().await;
        server
    }

    /// Starts a server, or a sentinel, on a port that others have been told already.
    pub(crate) async fn start_on(
        port: Port,
        arguments: Vec<String>,
        sentinel_config: Option<&str>,
    ) -> Self {
        let mut server = Self::new(port, arguments);
        if let Some(config) = sentinel_config {
            fs::write(server.directory.path().join(SENTINEL_CONFIG), config)
                .expect("a config file");
        }
        server.relaunch().await;
        server
    }

    fn new(port: Port, arguments: Vec<String>) -> Self {
        let directory = TempDir::new().expect("a directory for the server");
        Self { process: None, undertaker: None, port, directory, arguments, kvrocks: None }
    }

    /// Has the server killed and its files removed when this process ends, however it ends. That
    /// is for a server in a `static`, which is never dropped.
    pub(crate) fn end_with_this_process(&mut self) {
        let server = self.process.as_ref().expect("the server runs").id().to_string();
        // `read` returns when the pipe's other end, which only this process has, is closed.
        let undertaker = Command::new("sh")
            .args(["-c", r#"trap '' INT TERM; read -r _; kill -9 "$0"; rm -rf "$1""#, &server])
            .arg(self.directory.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        self.undertaker = Some(undertaker.expect("a shell"));
    }

    /// Whether it has not been stopped.
    pub fn is_running(&self) -> bool {
        self.process.is_some()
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
        self.try_query(words).await.unwrap_or_else(|error| panic!("{words:?} failed: {error}"))
    }

    /// Like [`query`](Self::query), for a command that the server may refuse.
    pub async fn try_query<T: FromRedisValue>(&self, words: &[&str]) -> RedisResult<T> {
        redis::Cmd::new().arg(words).query_async(&mut self.connection().await).await
    }

    /// The keys that match a glob pattern, sorted.
    pub async fn keys(&self, pattern: &str) -> Vec<String> {
        let mut keys: Vec<String> = self.query(&["KEYS", pattern]).await;
        keys.sort();
        keys
    }

    /// Stops the server's process for that long, as a hiccup of its machine would.
    pub async fn stall(&self, duration: Duration) {
        let pid = Pid::from_child(self.process.as_ref().expect("a running server"));
        kill_process(pid, Signal::STOP).expect("SIGSTOP is delivered");
        tokio::time::sleep(duration).await;
        kill_process(pid, Signal::CONT).expect("SIGCONT is delivered");
    }

    /// Kills the server. Its port stays reserved, and refuses connections.
    pub fn stop(&mut self) {
        for mut process in [self.undertaker.take(), self.process.take()].into_iter().flatten() {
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
        self.restart().await;
    }

    /// Brings the server back on its port with the files that it left, killing it first if it runs.
    pub async fn restart(&mut self) {
        self.stop();
        self.relaunch().await;
    }

    /// What the server has logged since it last started.
    pub fn log(&self) -> String {
        fs::read_to_string(self.directory.path().join("log")).expect("the server's log")
    }

    async fn relaunch(&mut self) {
        assert!(self.launch().await, "the server did not come up:\n{}", self.log());
    }

    /// Returns whether the server came up. Its own log decides that, because an answer on the
    /// port could be another program's.
    async fn launch(&mut self) -> bool {
        let binary = std::env::var("DISTLOCK_TEST_SERVER").unwrap_or("redis-server".into());
        let binary = self.kvrocks.clone().unwrap_or(binary);
        let log = File::create(self.directory.path().join("log")).expect("a log file");
        let is_sentinel = self.directory.path().join(SENTINEL_CONFIG).exists();
        let ready = if is_sentinel { "Sentinel ID is" } else { "Ready to accept connections" };
        let process = Command::new(&binary)
            .args(is_sentinel.then_some(SENTINEL_CONFIG))
            .args(["--bind", "127.0.0.1", "--port", &self.address().port().to_string()])
            .args(self.kvrocks.is_none().then_some(["--save", ""]).into_iter().flatten())
            .args(&self.arguments)
            .current_dir(self.directory.path())
            .stdin(Stdio::null())
            .stderr(log.try_clone().expect("a second handle on the log"))
            .stdout(log)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {binary} (tests/run installs it): {error}"));
        self.process = Some(process);
        eventually("the server is ready or has exited", async || {
            self.has_exited() || self.log().contains(ready)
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
