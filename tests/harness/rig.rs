//! The usual set-up of a fault test.

use distlock::{Client, ClientBuilder};

use crate::{Proxy, RedisServer, eventually, lock_key, pass_through};

/// A server with a proxy in front. Its clients use the default prefix.
#[derive(Debug)]
pub struct Rig {
    /// The way to the server that can be made to fail.
    pub proxy: Proxy,
    /// The server.
    pub server: RedisServer,
}

impl Rig {
    /// Starts both.
    pub async fn start() -> Self {
        let server = RedisServer::start().await;
        Self { proxy: Proxy::start(server.address()), server }
    }

    /// A client that goes through the proxy.
    pub async fn proxied_client(&self) -> Client {
        self.proxied_client_with(|builder| builder).await
    }

    /// A client that goes through the proxy, with options. It has taken one lock already, so the
    /// next fault strikes a real call and not a handshake or the loading of a script.
    pub async fn proxied_client_with(
        &self,
        options: impl FnOnce(ClientBuilder) -> ClientBuilder,
    ) -> Client {
        let builder = options(Client::builder(self.proxy.url()));
        let client = builder.connect().await.expect("the client connects");
        pass_through(&client, "warm-up").await;
        client
    }

    /// A client that no fault of the proxy reaches.
    pub async fn direct_client(&self) -> Client {
        Client::connect(self.server.url()).await.expect("the client connects")
    }

    /// Whether Redis has the lock's key.
    pub async fn has_lock(&self, name: &str) -> bool {
        self.server.query(&["EXISTS", &lock_key("distlock", name)]).await
    }

    /// Waits until that many clients have a place in the lock's queue in Redis.
    pub async fn until_queued(&self, name: &str, clients: usize) {
        let observer = self.direct_client().await;
        eventually("the waiters are queued in Redis", async || {
            let lock = observer.inspect(name).await.expect("the server answers");
            lock.map_or(0, |lock| lock.waiting) == clients
        })
        .await;
    }

    /// Waits until the token counter is the only key of distlock's.
    pub async fn until_clean(&self) {
        eventually("no key is left but the token counter", async || {
            self.server.keys("distlock:*").await == ["distlock:token"]
        })
        .await;
    }
}
