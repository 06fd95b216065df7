//! A primary and its replicas, watched by three sentinels.

use std::collections::HashMap;

use futures_util::future::join_all;

use super::node::{Node, Setup, Site, hosts};
use crate::{eventually, eventually_within, secs};

/// A Sentinel deployment. Data nodes are named by their index in [`nodes`](Self::nodes).
#[derive(Debug)]
pub struct Sentinel {
    /// The data nodes. The first starts as the primary.
    pub nodes: Vec<Node>,
    /// The sentinels, of which two are a quorum.
    pub sentinels: Vec<Node>,
    scheme: &'static str,
}

impl Sentinel {
    /// The name under which the sentinels know the primary.
    pub const NAME: &str = "main";

    /// Starts a primary, one replica and the sentinels.
    pub async fn start() -> Self {
        Self::start_with(&Setup::default()).await
    }

    /// Starts the processes, and waits until the replicas are in step.
    pub async fn start_with(setup: &Setup) -> Self {
        let start_node = |_| Site::reserve(setup, setup.proxied).start_data(setup, "");
        let nodes = join_all((0..=setup.replicas).map(start_node)).await;
        follow(&nodes, &nodes[0]).await;
        let sites = [(); 3].map(|()| Site::reserve(setup, false));
        let ports = sites.each_ref().map(|site| site.announced().port());
        let sentinels = join_all(sites.into_iter().map(async |site| {
            let config = config(setup, &nodes, &ports, site.announced().port());
            site.start(setup, vec!["--sentinel".into()], Some(&config)).await
        }))
        .await;
        let deployment = Self { nodes, sentinels, scheme: setup.scheme() };
        deployment.settle().await;
        deployment
    }

    /// The `redis+sentinel://` URL.
    pub fn url(&self) -> String {
        format!("{}+sentinel://{}/{}", self.scheme, hosts(&self.sentinels), Self::NAME)
    }

    /// The node that the running sentinels name as the primary, once they agree.
    pub async fn primary(&self) -> usize {
        let mut ports = Vec::new();
        eventually("the sentinels agree", async || {
            ports = join_all(self.running_sentinels().map(async |sentinel| {
                let ask = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Self::NAME];
                sentinel.server.query::<(String, u16)>(&ask).await.1
            }))
            .await;
            ports.dedup();
            ports.len() == 1
        })
        .await;
        let named = self.nodes.iter().position(|node| node.address().port() == ports[0]);
        named.expect("the sentinels name one of the nodes")
    }

    /// Kills the primary, waits until a replica has its place, and returns the dead node.
    pub async fn kill_primary(&mut self) -> usize {
        let old = self.primary().await;
        self.nodes[old].server.stop();
        // A split vote is repeated only after twice the failover timeout.
        eventually_within(secs(60), "a replica is promoted", async || self.primary().await != old)
            .await;
        old
    }

    /// Has a replica promoted by command, and returns the old primary. That goes on taking
    /// writes until [`settle`](Self::settle), or the sentinels some ten seconds later, demote it.
    pub async fn fail_over(&self) -> usize {
        let old = self.primary().await;
        let leader = self.running_sentinels().next().expect("a running sentinel");
        eventually_within(secs(60), "a replica is promoted", async || {
            if self.primary().await != old {
                return true;
            }
            // Refused while one is in progress, and until the sentinel has heard from a replica.
            _ = leader.server.try_query::<()>(&["SENTINEL", "FAILOVER", Self::NAME]).await;
            false
        })
        .await;
        old
    }

    /// Brings a killed node back, without what it had not saved, and then settles. If the
    /// sentinels have not replaced it yet, it is the primary again and its replicas lose data too.
    pub async fn restart(&mut self, node: usize) {
        self.nodes[node].server.restart().await;
        self.settle().await;
    }

    /// Makes every other running node a replica of the primary, and waits until the sentinels
    /// could fail over again. The primary must be running, and the proxies healed.
    pub async fn settle(&self) {
        follow(&self.nodes, &self.nodes[self.primary().await]).await;
        let running = self.nodes.iter().filter(|node| node.server.is_running()).count();
        for sentinel in self.running_sentinels() {
            eventually("the sentinel reaches every running node", async || {
                type Fields = HashMap<String, String>;
                let server = &sentinel.server;
                let primary: Fields = server.query(&["SENTINEL", "MASTER", Self::NAME]).await;
                let replicas: Vec<Fields> =
                    server.query(&["SENTINEL", "REPLICAS", Self::NAME]).await;
                let healthy = replicas.iter().filter(|replica| replica["flags"] == "slave").count();
                primary["flags"] == "master" && healthy + 1 >= running
            })
            .await;
        }
    }

    fn running_sentinels(&self) -> impl Iterator<Item = &Node> {
        self.sentinels.iter().filter(|sentinel| sentinel.server.is_running())
    }
}

async fn follow(nodes: &[Node], primary: &Node) {
    let port = primary.address().port().to_string();
    for node in nodes.iter().filter(|node| node.address() != primary.address()) {
        if node.server.is_running() {
            node.server.query::<()>(&["REPLICAOF", "127.0.0.1", &port]).await;
            eventually("the replica is in step", async || node.replicates(primary).await).await;
        }
    }
}

/// Lists the replicas and the other sentinels, which would otherwise take seconds to discover.
fn config(setup: &Setup, nodes: &[Node], sentinel_ports: &[u16], own_port: u16) -> String {
    let name = Sentinel::NAME;
    let mut lines = vec![
        format!("myid {own_port:040}"),
        format!("monitor {name} 127.0.0.1 {} 2", nodes[0].address().port()),
        format!("down-after-milliseconds {name} {}", setup.detection.as_millis()),
        format!("failover-timeout {name} 3000"),
    ];
    for replica in &nodes[1..] {
        lines.push(format!("known-replica {name} 127.0.0.1 {}", replica.address().port()));
    }
    for port in sentinel_ports.iter().filter(|&&port| port != own_port) {
        lines.push(format!("known-sentinel {name} 127.0.0.1 {port} {port:040}"));
    }
    lines.iter().map(|line| format!("sentinel {line}\n")).collect()
}
