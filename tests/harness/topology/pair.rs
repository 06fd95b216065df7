//! A primary and its replica behind an endpoint that moves, as providers run them.

use redis::InfoDict;

use crate::{Proxy, RedisServer, eventually};

/// A primary, and a replica whose link to it can be made to fail.
#[derive(Debug)]
pub struct Pair {
    /// The server that takes writes.
    pub primary: RedisServer,
    /// The other.
    pub replica: RedisServer,
    /// The replica's way to the primary. Writes flow the way that replies do.
    pub link: Proxy,
    /// The clients' way to whichever is the primary.
    pub endpoint: Proxy,
}

impl Pair {
    /// Starts both, and waits until the replica is in step.
    pub async fn start() -> Self {
        Self::around(Self::server().await).await
    }

    /// A server that is quick to serve a replica.
    pub async fn server() -> RedisServer {
        RedisServer::start_with(&["--repl-diskless-sync-delay", "0"]).await
    }

    /// Gives a running server a replica.
    pub async fn around(primary: RedisServer) -> Self {
        let (link, endpoint) = (Proxy::start(primary.address()), Proxy::start(primary.address()));
        let pair = Self { primary, replica: Self::server().await, link, endpoint };
        pair.replicate().await;
        pair
    }

    /// Has the replica follow the primary, and waits until it acknowledges writes.
    pub async fn replicate(&self) {
        self.link.move_to(self.primary.address());
        self.link.heal();
        let port = self.link.address().port().to_string();
        self.replica.query::<()>(&["REPLICAOF", "127.0.0.1", &port]).await;
        eventually("the replica is online", async || {
            self.primary.query::<String>(&["INFO", "replication"]).await.contains("state=online")
        })
        .await;
        eventually("the replica has the primary's writes", async || {
            let mark = fastrand::u64(..).to_string();
            self.primary.query::<()>(&["SET", "probe", &mark]).await;
            tokio::time::sleep(crate::millis(20)).await;
            self.replica.try_query(&["GET", "probe"]).await == Ok(mark)
        })
        .await;
    }

    /// Promotes the replica without what is still on its way there, and moves the endpoint. The old
    /// primary, which is now `replica`, and the connections to it stay as they are.
    pub async fn fail_over(&mut self) {
        self.link.refuse();
        self.replica.query::<()>(&["REPLICAOF", "NO", "ONE"]).await;
        std::mem::swap(&mut self.primary, &mut self.replica);
        self.endpoint.move_to(self.primary.address());
    }

    /// Waits until some client is blocked on the primary.
    pub async fn until_a_wait_blocks(&self) {
        eventually("a WAIT blocks", async || {
            self.primary.query::<InfoDict>(&["INFO"]).await.get("blocked_clients") >= Some(1)
        })
        .await;
    }
}
