//! Starts `harness/bin/payment_server.rs`.

use std::net::SocketAddr;
use std::time::Duration;

use distlock_tests::{RedisServer, Worker};
use tokio::process::Command;

/// The process and its address. It keeps its records at `url`, and its charges in `data`.
pub async fn start(url: &str, data: &RedisServer, ttl: Duration) -> (Worker, SocketAddr) {
    let mut command = Command::new(Worker::binary("payment_server"));
    command.args([url, &data.url(), &ttl.as_millis().to_string()]);
    let mut process = Worker::spawn(&mut command).await;
    let address = process.ask("address").await.parse().expect("an address");
    (process, address)
}

/// The key of each charge that was made.
pub async fn charges(data: &RedisServer) -> Vec<String> {
    data.query(&["LRANGE", "charges", "0", "-1"]).await
}
