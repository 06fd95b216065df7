//! Where Redis is, and how to connect to it in each topology.

#[cfg(feature = "cluster")]
mod cluster;
mod connection;
mod ignored;
#[cfg(feature = "sentinel")]
mod sentinel;
mod url;

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use redis::io::tcp::{TcpSettings, socket2};
use redis::{AsyncConnectionConfig, ConnectionInfo, Msg, RedisResult};
use tokio::sync::watch;

pub(super) use self::connection::{Connection, Primary, Subscriber};
use self::url::Located;
use crate::error::{Error, Result};

/// What the user gave to say where the store is.
#[derive(Clone)]
pub(crate) enum Address {
    Url(String),
    Client(Box<redis::Client>),
}

/// The secrets that a URL does not carry.
#[derive(Clone, Default)]
pub(crate) struct Access {
    #[cfg(feature = "tls")]
    pub(crate) root_certificate: Option<Vec<u8>>,
    #[cfg(feature = "tls")]
    pub(crate) client_certificate: Option<redis::ClientTlsConfig>,
    #[cfg(feature = "sentinel")]
    pub(crate) sentinel_username: Option<String>,
    #[cfg(feature = "sentinel")]
    pub(crate) sentinel_password: Option<String>,
}

pub(super) struct Endpoint {
    topology: Topology,
    /// Rises when the primary moves, which makes every older connection stale.
    epoch: watch::Sender<u64>,
}

#[allow(clippy::large_enum_variant, reason = "a client has one")]
enum Topology {
    Standalone(redis::Client),
    #[cfg(feature = "sentinel")]
    Sentinel(sentinel::Sentinels),
    #[cfg(feature = "cluster")]
    Cluster(cluster::Cluster),
}

impl Endpoint {
    #[cfg_attr(not(any(feature = "cluster", feature = "sentinel")), expect(unused_variables))]
    pub(super) fn new(address: Address, access: &Access, timeout: Duration) -> Result<Self> {
        let located = match address {
            Address::Url(url) => url::parse(&url, access)?,
            Address::Client(client) => Located::Standalone(client.get_connection_info().clone()),
        };
        let prepare = |node| {
            let unusable = Error::config(
                "the TLS settings cannot be used: certificates must be in PEM, and need a rediss URL",
            );
            access.prepare(node).map_err(|error| unusable.caused_by(error))
        };
        let topology = match located {
            Located::Standalone(node) => Topology::Standalone(prepare(node)?),
            #[cfg(feature = "sentinel")]
            Located::Sentinel { nodes, primary } => {
                let nodes = nodes.into_iter().map(prepare).collect::<Result<_>>()?;
                Topology::Sentinel(sentinel::Sentinels::new(nodes, primary, access, timeout)?)
            }
            #[cfg(feature = "cluster")]
            Located::Cluster(nodes) => {
                let nodes = nodes.into_iter().map(prepare).collect::<Result<_>>()?;
                Topology::Cluster(cluster::Cluster::new(nodes, access, timeout))
            }
        };
        Ok(Self { topology, epoch: watch::Sender::new(0) })
    }

    pub(super) fn is_standalone(&self) -> bool {
        matches!(self.topology, Topology::Standalone(_))
    }

    pub(super) fn is_cluster(&self) -> bool {
        #[cfg(feature = "cluster")]
        if let Topology::Cluster(_) = self.topology {
            return true;
        }
        false
    }

    pub(super) fn epoch(&self) -> u64 {
        *self.epoch.borrow()
    }

    pub(super) async fn moved_since(&self, epoch: u64) {
        _ = self.epoch.subscribe().wait_for(|&now| now != epoch).await;
    }

    /// Runs for the client's life where something must watch for a failover.
    pub(super) async fn follow_topology(self: Arc<Self>) {
        #[cfg(feature = "sentinel")]
        if let Topology::Sentinel(sentinels) = &self.topology {
            sentinels.follow(&self.epoch).await;
        }
    }

    /// The caller bounds this, and each command on the connection.
    pub(super) async fn connect(&self) -> RedisResult<Connection> {
        let server = match &self.topology {
            Topology::Standalone(server) => server.clone(),
            #[cfg(feature = "sentinel")]
            Topology::Sentinel(sentinels) => sentinels.primary(&self.epoch).await?,
            #[cfg(feature = "cluster")]
            Topology::Cluster(cluster) => return cluster.connect().await.map(Connection::Cluster),
        };
        open(&server).await.map(Connection::Single)
    }

    /// The stream ends when the connection does.
    pub(super) async fn subscriber(&self) -> RedisResult<(Subscriber, BoxStream<'static, Msg>)> {
        let server = match &self.topology {
            Topology::Standalone(server) => server.clone(),
            #[cfg(feature = "sentinel")]
            Topology::Sentinel(sentinels) => sentinels.primary(&self.epoch).await?,
            #[cfg(feature = "cluster")]
            Topology::Cluster(cluster) => {
                let (connection, messages) = cluster.subscriber().await?;
                return Ok((Subscriber::Cluster(connection), messages));
            }
        };
        let (sink, messages) = server.get_async_pubsub().await?.split();
        Ok((Subscriber::Single(sink), messages.boxed()))
    }
}

async fn open(server: &redis::Client) -> RedisResult<redis::aio::MultiplexedConnection> {
    // The crate's own timeouts, 500 ms by default, would override the client's.
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    server.get_multiplexed_async_connection_with_config(&config).await
}

/// The crate's defaults are no keepalive and Nagle's algorithm, which delays small commands.
fn tcp_settings(settings: TcpSettings) -> TcpSettings {
    let keepalive = socket2::TcpKeepalive::new().with_time(Duration::from_secs(30));
    let keepalive = settings.keepalive().cloned().unwrap_or(keepalive);
    settings.set_nodelay(true).set_keepalive(keepalive)
}

impl Access {
    fn prepare(&self, node: ConnectionInfo) -> RedisResult<redis::Client> {
        let settings = tcp_settings(node.tcp_settings().clone());
        let node = node.set_tcp_settings(settings);
        #[cfg(feature = "tls")]
        {
            // rustls has no provider unless one is installed. One that the program chose stays.
            #[allow(
                deprecated,
                reason = "ring lacks post-quantum key exchange, but is far quicker to build"
            )]
            if matches!(node.addr(), redis::ConnectionAddr::TcpTls { .. }) {
                _ = rustls::crypto::ring::default_provider().install_default();
            }
            if let Some(certificates) = self.certificates() {
                return redis::Client::build_with_tls(node, certificates);
            }
        }
        redis::Client::open(node)
    }

    #[cfg(feature = "tls")]
    fn certificates(&self) -> Option<redis::TlsCertificates> {
        let (client_tls, root_cert) =
            (self.client_certificate.clone(), self.root_certificate.clone());
        (client_tls.is_some() || root_cert.is_some())
            .then_some(redis::TlsCertificates { client_tls, root_cert })
    }
}
