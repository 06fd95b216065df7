//! One process of a deployment, and the address under which the others know it.

use std::net::SocketAddr;
use std::time::Duration;

use redis::InfoDict;

use crate::{Port, Proxy, RedisServer, secs};

/// How to build a [`Sentinel`](crate::Sentinel) or a [`Cluster`](crate::Cluster).
#[derive(Clone, Debug)]
pub struct Setup {
    /// Replicas for each primary: one by default.
    pub replicas: usize,
    /// Puts a [`Proxy`] in front of each data node. Replication and the sentinels' checks go
    /// through it too; the cluster bus does not.
    pub proxied: bool,
    /// How long a node may be silent before it counts as dead: one second by default.
    pub detection: Duration,
    /// The arguments that name certificates. With them, clients and nodes speak TLS.
    pub tls: Option<Vec<String>>,
    /// More arguments for each data node.
    pub arguments: Vec<String>,
}

impl Default for Setup {
    fn default() -> Self {
        Self { replicas: 1, proxied: false, detection: secs(1), tls: None, arguments: Vec::new() }
    }
}

impl Setup {
    pub(super) fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "rediss" } else { "redis" }
    }
}

/// A data node or a sentinel.
#[derive(Debug)]
pub struct Node {
    /// The process. Its own address is in plain text and behind no proxy.
    pub server: RedisServer,
    /// The way to it, if the deployment is [`proxied`](Setup::proxied).
    pub proxy: Option<Proxy>,
    address: SocketAddr,
    tls_port: Option<Port>,
}

/// A node's addresses, which its peers' settings need before it starts.
pub(super) struct Site {
    port: Port,
    tls_port: Option<Port>,
    proxy: Option<Proxy>,
}

impl Site {
    pub(super) fn reserve(setup: &Setup, proxied: bool) -> Self {
        let tls_port = setup.tls.as_ref().map(|_| Port::reserve());
        let mut site = Self { port: Port::reserve(), tls_port, proxy: None };
        site.proxy = proxied.then(|| Proxy::start(site.listening()));
        site
    }

    pub(super) fn listening(&self) -> SocketAddr {
        self.tls_port.as_ref().unwrap_or(&self.port).address()
    }

    pub(super) fn announced(&self) -> SocketAddr {
        self.proxy.as_ref().map_or(self.listening(), Proxy::address)
    }

    /// Starts a data node, with `options` split at white space.
    pub(super) async fn start_data(self, setup: &Setup, options: &str) -> Node {
        let port = self.announced().port();
        let options = format!(
            "{options} --replica-announce-port {port} --repl-diskless-sync-delay 0 \
             --repl-ping-replica-period 1"
        );
        let mut arguments: Vec<_> = options.split_whitespace().map(String::from).collect();
        arguments.extend(setup.arguments.clone());
        self.start(setup, arguments, None).await
    }

    pub(super) async fn start(
        self,
        setup: &Setup,
        mut arguments: Vec<String>,
        sentinel_config: Option<&str>,
    ) -> Node {
        if let Some(certificates) = &setup.tls {
            let port = self.listening().port().to_string();
            arguments.extend(["--tls-port", &port, "--tls-replication", "yes"].map(String::from));
            arguments.extend(certificates.clone());
        }
        let address = self.announced();
        let server = RedisServer::start_on(self.port, arguments, sentinel_config).await;
        Node { server, proxy: self.proxy, address, tls_port: self.tls_port }
    }
}

impl Node {
    /// One server that speaks TLS at its [`address`](Self::address).
    pub async fn with_tls(certificate_arguments: Vec<String>) -> Self {
        let setup = Setup { tls: Some(certificate_arguments), ..Setup::default() };
        Site::reserve(&setup, false).start_data(&setup, "").await
    }

    /// Where clients and other nodes are told to find it.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Whether it runs, and takes itself for a primary.
    pub async fn is_primary(&self) -> bool {
        self.replication("role").await.as_deref() == Some("master")
    }

    /// Whether it runs, and has a working link to `primary`.
    pub async fn replicates(&self, primary: &Self) -> bool {
        self.replication("master_port").await == Some(primary.address.port().to_string())
            && self.replication("master_link_status").await.as_deref() == Some("up")
    }

    /// The port behind any proxy.
    pub(super) fn listening_port(&self) -> u16 {
        self.tls_port.as_ref().map_or(self.server.address(), Port::address).port()
    }

    async fn replication(&self, field: &str) -> Option<String> {
        if !self.server.is_running() {
            return None;
        }
        self.server.query::<InfoDict>(&["INFO", "replication"]).await.get(field)
    }
}

/// The nodes' addresses as a URL lists them.
pub(super) fn hosts(nodes: &[Node]) -> String {
    nodes.iter().map(|node| node.address.to_string()).collect::<Vec<_>>().join(",")
}
