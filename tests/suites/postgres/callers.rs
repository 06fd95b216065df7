//! Callers of two real servers, and the kills and freezes that those go through.

use std::net::SocketAddr;
use std::time::Duration;

use distlock_tests::{Worker, millis};
use fastrand::Rng;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

pub const KILLS_AND_FREEZES: usize = 200;
/// It outlasts the claims' TTL of 700 ms.
pub const LONG_FREEZE: Duration = Duration::from_millis(900);

/// The body of a 200, which ends with a full stop if it is whole. It hangs up after 500 ms.
pub async fn post(server: SocketAddr, path: &str, key: usize) -> Option<String> {
    let exchange = async {
        let mut socket = TcpStream::connect(server).await.ok()?;
        let request = format!("POST {path} HTTP/1.0\r\nIdempotency-Key: {key}\r\n\r\n");
        socket.write_all(request.as_bytes()).await.ok()?;
        let mut response = String::new();
        socket.read_to_string(&mut response).await.ok()?;
        let (head, body) = response.split_once("\r\n\r\n")?;
        (head.contains(" 200 ") && body.ends_with('.')).then(|| body.to_owned())
    };
    timeout(millis(500), exchange).await.ok()?
}

/// Turns to the other server after each failure.
pub async fn insist(servers: [SocketAddr; 2], first: usize, path: &str, key: usize) -> String {
    for (tries, &server) in servers.iter().cycle().skip(first).enumerate() {
        if let Some(body) = post(server, path, key).await {
            return body;
        }
        sleep(millis(30 * tries.min(8) as u64 + 30)).await;
    }
    unreachable!("it cycles")
}

/// One freeze in four is long.
pub async fn kill_or_freeze(
    workers: &mut Vec<Worker>,
    rng: &mut Rng,
    start: impl AsyncFn(usize) -> Worker,
) {
    let index = rng.usize(..2);
    if rng.bool() {
        workers.remove(index).kill().await;
        workers.insert(index, start(index).await);
    } else {
        let length = if rng.u8(..4) == 0 { LONG_FREEZE } else { millis(rng.u64(..100)) };
        freeze(&workers[index], length).await;
    }
}

pub async fn freeze(worker: &Worker, length: Duration) {
    worker.pause();
    sleep(length).await;
    worker.resume();
}
