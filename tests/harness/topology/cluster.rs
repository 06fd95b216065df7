//! A Redis Cluster of three shards.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use redis::InfoDict;

use super::node::{Node, Setup, Site, hosts};
use crate::{eventually, eventually_within, secs};

const SLOTS: usize = 16384;
const SHARDS: usize = 3;
/// How far above its own port a node has its bus.
const BUS: u16 = 10_000;

/// A cluster. Its nodes are named by their index in [`nodes`](Self::nodes).
#[derive(Debug)]
pub struct Cluster {
    /// The first three start as primaries. A node's shard is its index modulo three.
    pub nodes: Vec<Node>,
    pub(super) ids: Vec<String>,
    scheme: &'static str,
}

impl Cluster {
    /// Starts three primaries and no replicas.
    pub async fn start() -> Self {
        Self::start_with(&Setup { replicas: 0, detection: secs(60), ..Setup::default() }).await
    }

    /// Starts the nodes and waits until they serve, which Redis puts off for two seconds.
    pub async fn start_with(setup: &Setup) -> Self {
        let nodes = join_all((0..SHARDS * (1 + setup.replicas)).map(|_| start_node(setup))).await;
        let ids = join_all(nodes.iter().map(|node| node.server.query(&["CLUSTER", "MYID"]))).await;
        let cluster = Self { nodes, ids, scheme: setup.scheme() };
        cluster.assign_slots().await;
        cluster.introduce().await;
        for (index, replica) in cluster.nodes.iter().enumerate().skip(SHARDS) {
            let replicate = ["CLUSTER", "REPLICATE", &cluster.ids[index % SHARDS]];
            eventually("the replica knows its primary", async || {
                replica.server.try_query::<()>(&replicate).await.is_ok()
            })
            .await;
        }
        cluster.settle().await;
        cluster
    }

    /// The `redis+cluster://` URL, which lists every node.
    pub fn url(&self) -> String {
        format!("{}+cluster://{}", self.scheme, hosts(&self.nodes))
    }

    /// The slot that `key` hashes to.
    pub fn slot(key: &str) -> u16 {
        let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}'));
        let hashed = tag.map(|(tag, _)| tag).filter(|tag| !tag.is_empty()).unwrap_or(key);
        crc16::State::<crc16::XMODEM>::calculate(hashed.as_bytes()) % SLOTS as u16
    }

    /// The node that served `key` when the cluster started.
    pub fn first_primary_of(key: &str) -> usize {
        usize::from(Self::slot(key)) * SHARDS / SLOTS
    }

    /// The node that serves `key` now. It waits out a failover.
    pub async fn primary_of(&self, key: &str) -> usize {
        let mut claimants = Vec::new();
        eventually_within(secs(60), "one running node claims the slot", async || {
            claimants.clear();
            for (index, node) in self.running() {
                if own_slots(node).await.any(|range| range.contains(&Self::slot(key))) {
                    claimants.push(index);
                }
            }
            claimants.len() == 1
        })
        .await;
        claimants[0]
    }

    /// The running nodes that take themselves for primaries.
    pub async fn primaries(&self) -> Vec<usize> {
        let mut primaries = Vec::new();
        for (index, node) in self.running() {
            if node.is_primary().await {
                primaries.push(index);
            }
        }
        primaries
    }

    /// A running replica of `primary` that is in step with it.
    pub async fn replica_of(&self, primary: usize) -> Option<usize> {
        for (index, node) in self.running() {
            if node.replicates(&self.nodes[primary]).await {
                return Some(index);
            }
        }
        None
    }

    /// Kills the primary of `key`, waits until a replica has its place, and returns the dead node.
    pub async fn kill_primary_of(&mut self, key: &str) -> usize {
        let old = self.primary_of(key).await;
        self.nodes[old].server.stop();
        self.primary_of(key).await;
        self.settle().await;
        old
    }

    /// Swaps the primary of `key` with its replica, which loses no write. Returns the old primary.
    pub async fn fail_over(&self, key: &str) -> usize {
        let old = self.primary_of(key).await;
        let heir = &self.nodes[self.replica_of(old).await.expect("a replica that is in step")];
        let mut asked = None::<std::time::Instant>;
        eventually_within(secs(60), "the replica is promoted", async || {
            // Redis gives an attempt up after five seconds.
            if asked.is_none_or(|asked| asked.elapsed() > secs(6)) {
                asked = Some(std::time::Instant::now());
                _ = heir.server.try_query::<()>(&["CLUSTER", "FAILOVER"]).await;
            }
            heir.is_primary().await
        })
        .await;
        self.settle().await;
        old
    }

    /// Brings a killed node back, without the data that it had not saved, and then settles. If no
    /// replica has replaced it yet, it is the primary again and its replicas lose data too.
    pub async fn restart(&mut self, node: usize) {
        self.nodes[node].server.restart().await;
        self.settle().await;
    }

    /// Waits until the running nodes serve every slot and agree on who does, and the replicas are
    /// in step. The proxies must be healed.
    pub async fn settle(&self) {
        eventually_within(secs(60), "the cluster is whole", async || self.is_whole().await).await;
    }

    async fn is_whole(&self) -> bool {
        let primaries = self.primaries().await;
        let mut views = BTreeSet::new();
        for (index, node) in self.running() {
            let Ok(info) = node.server.try_query::<InfoDict>(&["CLUSTER", "INFO"]).await else {
                return false;
            };
            let mut has_role = primaries.contains(&index);
            for &primary in &primaries {
                has_role = has_role || node.replicates(&self.nodes[primary]).await;
            }
            let serves = info.get::<String>("cluster_state").as_deref() == Some("ok");
            if !(has_role && serves && info.get("cluster_slots_ok") == Some(SLOTS)) {
                return false;
            }
            // Each node's id, primary and slots.
            let role = |line: &Vec<String>| [&line[..1], &line[3..4], &line[8..]].concat();
            let mut view: Vec<_> = known_nodes(node).await.iter().map(role).collect();
            view.iter_mut().for_each(|role| role.retain(|word| !word.starts_with('[')));
            view.sort();
            views.insert(view);
        }
        views.len() == 1
    }

    async fn assign_slots(&self) {
        for (shard, node) in self.nodes.iter().enumerate().take(SHARDS) {
            let slots = (0..SLOTS).filter(|slot| slot * SHARDS / SLOTS == shard);
            let slots: Vec<_> = slots.map(|slot| slot.to_string()).collect();
            let add = ["CLUSTER", "ADDSLOTS"].into_iter().chain(slots.iter().map(String::as_str));
            node.server.query::<()>(&add.collect::<Vec<_>>()).await;
        }
    }

    /// Every node meets every other, which is quicker than gossip.
    async fn introduce(&self) {
        for (index, node) in self.nodes.iter().enumerate() {
            let epoch = (index + 1).to_string();
            node.server.query::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &epoch]).await;
            for other in &self.nodes[..index] {
                let port = other.address().port().to_string();
                let bus = (other.listening_port() + BUS).to_string();
                node.server.query::<()>(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus]).await;
            }
        }
    }

    fn running(&self) -> impl Iterator<Item = (usize, &Node)> {
        self.nodes.iter().enumerate().filter(|(_, node)| node.server.is_running())
    }
}

async fn start_node(setup: &Setup) -> Node {
    let site = Site::reserve(setup, setup.proxied);
    let (port, bus) = (site.announced().port(), site.listening().port() + BUS);
    let announce = match setup.tls {
        Some(_) => "--tls-cluster yes --cluster-announce-tls-port",
        None => "--cluster-announce-port",
    };
    let options = format!(
        "--cluster-enabled yes --cluster-node-timeout {} --cluster-replica-validity-factor 0 \
         --cluster-allow-replica-migration no --cluster-require-full-coverage no \
         --cluster-announce-ip 127.0.0.1 --cluster-announce-bus-port {bus} {announce} {port}",
        setup.detection.as_millis()
    );
    site.start_data(setup, &options).await
}

/// The words of each line of CLUSTER NODES. A node that is loading its data may list none.
async fn known_nodes(node: &Node) -> Vec<Vec<String>> {
    let table = node.server.try_query::<String>(&["CLUSTER", "NODES"]).await.unwrap_or_default();
    table.lines().map(|line| line.split(' ').map(String::from).collect()).collect()
}

async fn own_slots(node: &Node) -> impl Iterator<Item = std::ops::RangeInclusive<u16>> {
    let own = known_nodes(node).await.into_iter().find(|line| line[2].contains("myself"));
    own.into_iter().flatten().skip(8).filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((&range, &range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    })
}
