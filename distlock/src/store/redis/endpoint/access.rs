//! Opening a connection to one node.

use std::time::Duration;

use redis::io::tcp::{TcpSettings, socket2};
use redis::{AsyncConnectionConfig, ConnectionInfo, RedisResult};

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

pub(super) async fn open(server: &redis::Client) -> RedisResult<redis::aio::MultiplexedConnection> {
    // The crate's own timeouts, 500 ms by default, would override the client's.
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    server.get_multiplexed_async_connection_with_config(&config).await
}

/// The crate's defaults are no keepalive and Nagle's algorithm, which delays small commands.
pub(super) fn tcp_settings(settings: TcpSettings) -> TcpSettings {
    let keepalive = socket2::TcpKeepalive::new().with_time(Duration::from_secs(30));
    let keepalive = settings.keepalive().cloned().unwrap_or(keepalive);
    settings.set_nodelay(true).set_keepalive(keepalive)
}

impl Access {
    pub(super) fn prepare(&self, node: ConnectionInfo) -> RedisResult<redis::Client> {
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
    pub(super) fn certificates(&self) -> Option<redis::TlsCertificates> {
        let (client_tls, root_cert) =
            (self.client_certificate.clone(), self.root_certificate.clone());
        (client_tls.is_some() || root_cert.is_some())
            .then_some(redis::TlsCertificates { client_tls, root_cert })
    }
}
