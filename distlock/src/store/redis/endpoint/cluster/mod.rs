//! Redis Cluster, through the `redis` crate's client, which follows MOVED, ASK and failovers.

mod node;
mod socket;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::select_ok;
use parking_lot::RwLock;
use redis::aio::MultiplexedConnection;
use redis::cluster::{ClusterClientBuilder, NodeAddress};
use redis::{
    Cmd, ConnectionAddr, ConnectionInfo, Msg, ProtocolVersion, PushKind, RedisError, RedisFuture,
    RedisResult, Value,
};
use tokio::sync::watch;

use self::node::Node;
use super::access::{Access, open, tcp_settings};
use super::connection::{Connection, Subscribed};
use super::primary::Primary;
use super::topology::Topology;
use crate::error::ErrorKind;
use crate::runtime::Runtime;
use crate::store::redis::fault;

type Address = (String, u16);
/// Each range's first slot and its nodes, the primary first.
type Ranges = BTreeMap<u16, Vec<Address>>;

pub(super) struct Cluster {
    seeds: Vec<ConnectionInfo>,
    map: RwLock<Map>,
    access: Access,
    timeout: Duration,
    /// The endpoint's.
    epoch: watch::Sender<u64>,
    runtime: Runtime,
    /// Counts the tries at subscribing, each of which goes to the next node.
    subscriptions: AtomicUsize,
}

/// What the cluster last said of itself.
#[derive(Default)]
struct Map {
    /// It has a node that the connections which are open may not know.
    has_grown: bool,
    /// So that a new connection does not need a living seed.
    nodes: BTreeSet<Address>,
    /// For each range's first slot, the lowest slot of its primary.
    shards: BTreeMap<u16, u16>,
    primaries: Vec<Primary>,
}

impl Topology for Cluster {
    fn connect(&self) -> RedisFuture<'_, Connection> {
        Box::pin(self.connect_to_all())
    }

    fn subscriber(&self, is_sharded: bool) -> RedisFuture<'_, Subscribed> {
        if is_sharded {
            Box::pin(self.sharded_subscriber())
        } else {
            Box::pin(self.subscriber_of_any_node())
        }
    }

    fn is_standalone(&self) -> bool {
        false
    }

    fn is_cluster(&self) -> bool {
        true
    }

    fn shard_of(&self, slot: u16) -> u16 {
        self.map.read().shards.range(..=slot).next_back().map_or(0, |(_, shard)| *shard)
    }

    fn known_primaries(&self) -> Vec<Primary> {
        self.map.read().primaries.clone()
    }

    /// The crate's own map changes only when a command with a key is redirected. This raises the epoch if the
    /// connections that are open cannot reach a new node.
    fn primaries(&self, connection: Connection) -> RedisFuture<'_, Vec<Primary>> {
        Box::pin(async move {
            self.learn(&self.ask_for_ranges(&connection).await?);
            if std::mem::take(&mut self.map.write().has_grown) && self.access.nodes_at_url_host {
                self.epoch.send_modify(|epoch| *epoch += 1);
            }
            Ok(self.known_primaries())
        })
    }

    fn find_primaries(&self, open: Vec<Connection>) -> RedisFuture<'_, ()> {
        Box::pin(self.learn_from_any(open))
    }

    fn connect_to<'a>(&'a self, primary: &'a Primary) -> RedisFuture<'a, Connection> {
        Box::pin(async { self.open(self.reach(&primary.address)).await.map(Connection::new) })
    }
}

impl Cluster {
    pub(super) fn new(
        seeds: Vec<redis::Client>,
        access: Access,
        timeout: Duration,
        epoch: watch::Sender<u64>,
        runtime: Runtime,
    ) -> Self {
        let seeds = seeds.iter().map(|seed| seed.get_connection_info().clone()).collect();
        Self {
            seeds,
            map: RwLock::default(),
            access,
            timeout,
            epoch,
            runtime,
            subscriptions: AtomicUsize::new(0),
        }
    }

    fn learn(&self, ranges: &Ranges) {
        let mut lowest = BTreeMap::new();
        let shard = |(&slot, nodes): (&u16, &'_ Vec<Address>)| {
            (slot, *lowest.entry(nodes.first().cloned()).or_insert(slot))
        };
        let shards = ranges.iter().map(shard).collect();
        let primary = |(address, slot): (Option<_>, _)| Some(Primary { slot, address: address? });
        let primaries = lowest.into_iter().filter_map(primary).collect();
        let nodes: BTreeSet<_> = ranges.values().flatten().cloned().collect();
        let mut map = self.map.write();
        let has_grown = map.has_grown || !(map.nodes.is_empty() || nodes.is_subset(&map.nodes));
        *map = Map { nodes, shards, primaries, has_grown };
    }

    async fn learn_from_any(&self, open: Vec<Connection>) -> RedisResult<()> {
        let ask = |mut node| Box::pin(async move { slots().query_async(&mut node).await });
        if !open.is_empty()
            && let Ok((reply, _)) = select_ok(open.into_iter().map(ask)).await
        {
            self.learn(&read_ranges(&reply, self.url_host()));
            return Ok(());
        }
        self.learn(&self.ask_any_node().await?);
        Ok(())
    }

    fn url_host(&self) -> &str {
        match self.seeds[0].addr() {
            ConnectionAddr::Tcp(host, _) | ConnectionAddr::TcpTls { host, .. } => host,
            _ => "",
        }
    }

    /// The host under which a node that the cluster announces is reached.
    fn host_for(&self, announced: &str) -> String {
        if self.access.nodes_at_url_host { self.url_host() } else { announced }.to_owned()
    }

    fn reach(&self, (host, port): &Address) -> ConnectionInfo {
        let (host, port) = (self.host_for(host), *port);
        self.seeds[0].clone().set_addr(match self.seeds[0].addr().clone() {
            ConnectionAddr::TcpTls { insecure, tls_params, .. } => {
                ConnectionAddr::TcpTls { host, port, insecure, tls_params }
            }
            _ => ConnectionAddr::Tcp(host, port),
        })
    }

    fn nodes(&self) -> Vec<ConnectionInfo> {
        let mut nodes = self.seeds.clone();
        for learned in self.map.read().nodes.iter().map(|node| self.reach(node)) {
            if nodes.iter().all(|node| node.addr() != learned.addr()) {
                nodes.push(learned);
            }
        }
        nodes
    }

    fn builder(&self) -> ClusterClientBuilder {
        let mut builder = ClusterClientBuilder::new(self.nodes())
            .tcp_settings(tcp_settings(Default::default()))
            // Every call waits while the client refreshes its map, which connects to each node.
            .connection_timeout(self.timeout / 4)
            .response_timeout(self.timeout)
            // The default is 1.3 s or more after a TRYAGAIN, which a moving slot often gives.
            .min_retry_wait(10)
            .max_retry_wait(50)
            .retries(8);
        if let Some(credentials) = &self.access.credentials {
            builder = builder.set_credentials_provider(credentials.clone());
        }
        if self.access.nodes_at_url_host {
            let rename = |(host, port): &Address| {
                (
                    NodeAddress::new(host.as_str(), *port),
                    NodeAddress::new(self.host_for(host), *port),
                )
            };
            builder = builder.node_address_map(self.map.read().nodes.iter().map(rename).collect());
        }
        #[cfg(feature = "tls")]
        if let Some(certificates) = self.access.certificates() {
            return builder.certs(certificates);
        }
        builder
    }

    async fn connect_to_all(&self) -> RedisResult<Connection> {
        if self.access.nodes_at_url_host {
            self.learn(&self.ask_any_node().await?);
        }
        let connected = async {
            let client = self.builder().build()?;
            let connection = Connection::new(client.get_async_generic_connection::<Node>().await?);
            self.learn(&self.ask_for_ranges(&connection).await?);
            Ok(connection)
        };
        match connected.await {
            Err(error) if matches!(self.seeds[0].addr(), ConnectionAddr::TcpTls { .. }) => {
                Err(self.refusal_by_announced_node().await.unwrap_or(error))
            }
            connected => connected,
        }
    }

    async fn open(&self, node: ConnectionInfo) -> RedisResult<MultiplexedConnection> {
        open(&redis::Client::open(node)?, self.access.credentials.as_ref()).await
    }

    /// Goes past the crate's client, which needs every node's name before it can ask.
    async fn ask_any_node(&self) -> RedisResult<Ranges> {
        let ask =
            |node| Box::pin(async move { slots().query_async(&mut self.open(node).await?).await });
        let (reply, _) = select_ok(self.nodes().into_iter().map(ask)).await?;
        Ok(read_ranges(&reply, self.url_host()))
    }

    async fn ask_for_ranges(&self, connection: &Connection) -> RedisResult<Ranges> {
        let reply = connection.send_to(None, &slots()).await?;
        Ok(read_ranges(&reply, self.url_host()))
    }

    /// The crate says only that it has no connections, whatever kept it from making them.
    async fn refusal_by_announced_node(&self) -> Option<RedisError> {
        let node = self.ask_any_node().await.ok()?.into_values().flatten().next()?;
        let error = self.open(self.reach(&node)).await.err()?;
        (fault::classify(error.clone()).kind() == ErrorKind::Config).then(|| {
            let advice = "if the nodes' certificates name the URL's host, set `nodes_at_url_host`";
            let detail = format!("{error}; {advice}");
            (redis::ErrorKind::InvalidClientConfig, "a node of the cluster was refused", detail)
                .into()
        })
    }

    /// PUBLISH reaches the subscribers of every node, so one is enough, and the others' closing of
    /// idle connections does not matter.
    async fn subscriber_of_any_node(&self) -> RedisResult<Subscribed> {
        let (nodes, mut failure) = (self.nodes(), fault::timed_out());
        for _ in &nodes {
            let node = &nodes[self.subscriptions.fetch_add(1, Ordering::Relaxed) % nodes.len()];
            match self.runtime.timeout(self.timeout / 4, self.access.subscribe(node)).await {
                Some(Ok(subscriber)) => return Ok(subscriber),
                Some(Err(error)) => failure = error,
                None => {}
            }
        }
        Err(failure)
    }

    async fn sharded_subscriber(&self) -> RedisResult<Subscribed> {
        let (push, mut pushed) = tokio::sync::mpsc::unbounded_channel();
        let builder = self.builder().use_protocol(ProtocolVersion::RESP3).push_sender(push);
        let connection = builder.build()?.get_async_connection().await?;
        let messages = futures_util::stream::poll_fn(move |cx| pushed.poll_recv(cx))
            .take_while(|push| std::future::ready(push.kind != PushKind::Disconnection))
            .filter_map(|push| std::future::ready(Msg::from_push_info(push)));
        Ok((Box::new(connection), messages.boxed()))
    }
}

fn slots() -> Cmd {
    redis::cmd("CLUSTER").arg("SLOTS").take()
}

fn read_ranges(reply: &Value, url_host: &str) -> Ranges {
    let address = |node: &Value| {
        let [host, port, ..] = node.as_sequence()? else { return None };
        let host = match redis::from_redis_value_ref::<Option<String>>(host).ok()?.as_deref() {
            // A node behind a load balancer does not know its host, and is where the others are.
            None | Some("" | "?" | "0.0.0.0" | "::") => url_host.to_owned(),
            Some(host) => host.to_owned(),
        };
        Some((host, redis::from_redis_value_ref(port).ok()?))
    };
    let range = |range: &Value| {
        let [first, _last, nodes @ ..] = range.as_sequence()? else { return None };
        Some((redis::from_redis_value_ref(first).ok()?, nodes.iter().filter_map(address).collect()))
    };
    reply.as_sequence().unwrap_or_default().iter().filter_map(range).collect()
}
