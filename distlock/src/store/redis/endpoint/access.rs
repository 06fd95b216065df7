//! Opening a connection to one node.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use redis::aio::MultiplexedConnection;
use redis::io::tcp::{TcpSettings, socket2};
use redis::{
    AsyncConnectionConfig, BasicAuth, ConnectionInfo, RedisConnectionInfo, RedisResult,
    StreamingCredentialsProvider,
};

use super::connection::{Connection, Subscribed};
use crate::store::redis::fault;

/// What a URL does not say about reaching the nodes.
#[derive(Clone, Default)]
pub(crate) struct Access {
    pub(crate) credentials: Option<Credentials>,
    pub(crate) nodes_at_url_host: bool,
    pub(crate) root_certificate: Option<Vec<u8>>,
    /// With its private key.
    pub(crate) client_certificate: Option<(Vec<u8>, Vec<u8>)>,
    pub(crate) sentinel_username: Option<String>,
    pub(crate) sentinel_password: Option<String>,
}

/// The user's provider, which each connection subscribes to.
#[derive(Clone)]
pub(crate) struct Credentials(pub(crate) Arc<dyn StreamingCredentialsProvider>);

impl StreamingCredentialsProvider for Credentials {
    fn subscribe(&self) -> Pin<Box<dyn Stream<Item = RedisResult<BasicAuth>> + Send>> {
        self.0.subscribe()
    }
}

pub(super) async fn open(
    server: &redis::Client,
    credentials: Option<&Credentials>,
) -> RedisResult<MultiplexedConnection> {
    // The crate's own timeouts, 500 ms by default, would override the client's.
    let mut config =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    if let Some(credentials) = credentials {
        config = config.set_credentials_provider(credentials.clone());
    }
    server.get_multiplexed_async_connection_with_config(&config).await
}

/// The crate's defaults are no keepalive and Nagle's algorithm, which delays small commands.
pub(super) fn tcp_settings(settings: TcpSettings) -> TcpSettings {
    let keepalive = socket2::TcpKeepalive::new().with_time(Duration::from_secs(30));
    let keepalive = settings.keepalive().cloned().unwrap_or(keepalive);
    settings.set_nodelay(true).set_keepalive(keepalive)
}

impl Access {
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    pub(crate) fn has_any(&self) -> bool {
        self.credentials.is_some()
            || self.nodes_at_url_host
            || self.root_certificate.is_some()
            || self.client_certificate.is_some()
            || self.sentinel_username.is_some()
            || self.sentinel_password.is_some()
    }

    pub(super) async fn connect(&self, server: &redis::Client) -> RedisResult<Connection> {
        let mut connection = open(server, self.credentials.as_ref()).await?;
        // A server that is full, or has come to want a password, first accepts the connection.
        match redis::cmd("PING").exec_async(&mut connection).await {
            Err(error) if fault::turns_away(&error) => Err(error),
            _ => Ok(Connection::new(connection)),
        }
    }

    /// With the credentials of the moment, for the crate's connections that take no provider.
    pub(super) async fn login(
        &self,
        given: &RedisConnectionInfo,
    ) -> RedisResult<RedisConnectionInfo> {
        let Some(credentials) = &self.credentials else { return Ok(given.clone()) };
        let ended = (redis::ErrorKind::AuthenticationFailed, "the provider gave no credentials");
        let current = credentials.subscribe().next().await.ok_or(ended)??;
        Ok(given.clone().set_username(current.username()).set_password(current.password()))
    }

    /// A subscriber cannot log in anew. If the server ends it for that, the next one does.
    pub(super) async fn subscribe(&self, node: &ConnectionInfo) -> RedisResult<Subscribed> {
        let login = self.login(node.redis_settings()).await?;
        let server = redis::Client::open(node.clone().set_redis_settings(login))?;
        let (sink, messages) = server.get_async_pubsub().await?.split();
        Ok((Box::new(sink), messages.boxed()))
    }

    pub(super) fn prepare(&self, node: ConnectionInfo) -> RedisResult<redis::Client> {
        let settings = tcp_settings(node.tcp_settings().clone());
        let node = node.set_tcp_settings(settings);
        #[cfg(feature = "tls")]
        {
            // The `redis` crate has rustls settle on the process's provider. This is the one that rustls
            // would take, except that it panics if a second is built. One that the program chose stays.
            if matches!(node.addr(), redis::ConnectionAddr::TcpTls { .. }) {
                _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
            }
            if let Some(certificates) = self.certificates() {
                return redis::Client::build_with_tls(node, certificates);
            }
        }
        redis::Client::open(node)
    }

    #[cfg(feature = "tls")]
    pub(super) fn certificates(&self) -> Option<redis::TlsCertificates> {
        let of_client =
            |(client_cert, client_key)| redis::ClientTlsConfig { client_cert, client_key };
        let client_tls = self.client_certificate.clone().map(of_client);
        let root_cert = self.root_certificate.clone();
        (client_tls.is_some() || root_cert.is_some())
            .then_some(redis::TlsCertificates { client_tls, root_cert })
    }
}
