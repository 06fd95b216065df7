//! Redis Cluster, through the `redis` crate's client, which follows MOVED, ASK and failovers.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClientBuilder;
use redis::cluster_async::{ClusterConnection, Connect};
use redis::cluster_routing::{Route, RoutingInfo, SingleNodeRoutingInfo, Slot, SlotAddr};
use redis::{
    AsyncConnectionConfig, Cmd, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, Msg, Pipeline,
    ProtocolVersion, PushKind, RedisFuture, RedisResult, Value,
};

use super::access::{Access, tcp_settings};
use super::primary::Primary;
use crate::store::redis::fault::REPLY_LOST;
use crate::store::redis::script::words;

pub(super) type Connection = ClusterConnection<Node>;

pub(super) struct Cluster {
    seeds: Vec<ConnectionInfo>,
    /// The nodes that the cluster last named, so that a new connection does not need a living seed.
    learned: Mutex<BTreeSet<(String, u16)>>,
    #[cfg_attr(not(feature = "tls"), expect(dead_code))]
    access: Access,
    timeout: Duration,
}

impl Cluster {
    pub(super) fn new(seeds: Vec<redis::Client>, access: &Access, timeout: Duration) -> Self {
        let seeds = seeds.iter().map(|seed| seed.get_connection_info().clone()).collect();
        Self { seeds, learned: Mutex::default(), access: access.clone(), timeout }
    }

    fn builder(&self) -> ClusterClientBuilder {
        let mut nodes = self.seeds.clone();
        for (host, port) in self.learned.lock().iter().cloned() {
            let address = match nodes[0].addr().clone() {
                ConnectionAddr::TcpTls { insecure, tls_params, .. } => {
                    ConnectionAddr::TcpTls { host, port, insecure, tls_params }
                }
                _ => ConnectionAddr::Tcp(host, port),
            };
            if nodes.iter().all(|node| *node.addr() != address) {
                nodes.push(nodes[0].clone().set_addr(address));
            }
        }
        let builder = ClusterClientBuilder::new(nodes)
            .tcp_settings(tcp_settings(Default::default()))
            // Every call waits while the client refreshes its map, which connects to each node.
            .connection_timeout(self.timeout / 4)
            .response_timeout(self.timeout)
            // The default is 1.3 s or more after a TRYAGAIN, which a moving slot often gives.
            .min_retry_wait(10)
            .max_retry_wait(50)
            .retries(8);
        #[cfg(feature = "tls")]
        if let Some(certificates) = self.access.certificates() {
            return builder.certs(certificates);
        }
        builder
    }

    pub(super) async fn connect(&self) -> RedisResult<Connection> {
        let mut connection = self.builder().build()?.get_async_generic_connection().await?;
        let nodes = slot_ranges(&mut connection).await?.into_iter().flat_map(|(_, nodes)| nodes);
        *self.learned.lock() = nodes.filter(is_known).collect();
        Ok(connection)
    }

    /// PUBLISH reaches the subscribers of every node, so it does not matter which has ours.
    pub(super) async fn subscriber(
        &self,
    ) -> RedisResult<(ClusterConnection, BoxStream<'static, Msg>)> {
        let (push, mut pushed) = tokio::sync::mpsc::unbounded_channel();
        let builder = self.builder().use_protocol(ProtocolVersion::RESP3).push_sender(push);
        let connection = builder.build()?.get_async_connection().await?;
        let messages = futures_util::stream::poll_fn(move |cx| pushed.poll_recv(cx))
            .take_while(|push| std::future::ready(push.kind != PushKind::Disconnection))
            .filter_map(|push| std::future::ready(Msg::from_push_info(push)));
        Ok((connection, messages.boxed()))
    }
}

/// By address, because a command that is routed by slot goes to some other node while the slot's
/// own is out of reach, and one without a key is not redirected from there.
pub(super) async fn on_primary(
    connection: &mut Connection,
    primary: &Primary,
    command: &Cmd,
) -> RedisResult<Value> {
    let routing = match primary.address.clone() {
        Some((host, port)) => SingleNodeRoutingInfo::ByAddress { host, port },
        None => Slot::new(primary.slot).map(|slot| Route::with_slot(slot, SlotAddr::Master)).into(),
    };
    connection
        .route_command(command.clone(), RoutingInfo::SingleNode(routing))
        .await?
        .extract_error()
}

/// Asks anew, because the client's own map changes only when a command with a key is redirected.
pub(super) async fn primaries(connection: &mut Connection) -> RedisResult<Vec<Primary>> {
    let ranges = slot_ranges(connection).await?.into_iter();
    let by_address: BTreeMap<_, _> =
        ranges.map(|(slot, nodes)| (nodes.into_iter().next(), slot)).collect();
    let primary =
        |(address, slot): (Option<_>, _)| Primary { slot, address: address.filter(is_known) };
    Ok(by_address.into_iter().map(primary).collect())
}

/// A node behind a load balancer may not know its own host.
fn is_known((host, _): &(String, u16)) -> bool {
    !matches!(host.as_str(), "" | "?")
}

/// Each range's first slot and its nodes, the primary first.
async fn slot_ranges(connection: &mut Connection) -> RedisResult<Vec<(u16, Vec<(String, u16)>)>> {
    let routing = RoutingInfo::SingleNode(SingleNodeRoutingInfo::Random);
    let reply =
        connection.route_command(redis::cmd("CLUSTER").arg("SLOTS").take(), routing).await?;
    let address = |node: &Value| {
        let [host, port, ..] = node.as_sequence()? else { return None };
        Some((redis::from_redis_value_ref(host).ok()?, redis::from_redis_value_ref(port).ok()?))
    };
    let range = |range: &Value| {
        let [first, _last, nodes @ ..] = range.as_sequence()? else { return None };
        Some((redis::from_redis_value_ref(first).ok()?, nodes.iter().filter_map(address).collect()))
    };
    Ok(reply.extract_error()?.as_sequence().unwrap_or_default().iter().filter_map(range).collect())
}

/// The cluster client's connection to one node. That client sends a command again when its
/// connection breaks, which would run `if_held` twice, and it stays on a socket that is silent.
/// This reports an unanswered script as an error that is not retried, and then refuses further
/// commands unsent, as broken, which makes the client reconnect.
#[derive(Clone)]
pub(in crate::store::redis) struct Node {
    connection: MultiplexedConnection,
    broken: Arc<AtomicBool>,
}

/// Marks the connection as broken unless its request is answered, also if that is dropped.
struct Unanswered(Option<Arc<AtomicBool>>);

impl Drop for Unanswered {
    fn drop(&mut self) {
        self.0.iter().for_each(|broken| broken.store(true, Ordering::Relaxed));
    }
}

fn is_script(command: &Cmd) -> bool {
    words(command).next().is_some_and(|verb| verb.starts_with(b"EVAL"))
}

fn at_most_once<'a, T: 'a>(
    broken: Arc<AtomicBool>,
    has_script: bool,
    request: RedisFuture<'a, T>,
) -> RedisFuture<'a, T> {
    Box::pin(async move {
        if broken.load(Ordering::Relaxed) {
            return Err(io::Error::from(io::ErrorKind::BrokenPipe).into());
        }
        let mut unanswered = Unanswered(Some(broken));
        match request.await {
            Err(error) if error.code().is_none() && has_script => {
                Err(redis::make_extension_error(REPLY_LOST.into(), Some(error.to_string())))
            }
            Err(error) if error.code().is_none() => Err(error),
            answered => {
                unanswered.0 = None;
                answered
            }
        }
    })
}

impl ConnectionLike for Node {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        at_most_once(
            self.broken.clone(),
            is_script(command),
            self.connection.req_packed_command(command),
        )
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        let request = self.connection.req_packed_commands(pipeline, offset, count);
        at_most_once(self.broken.clone(), pipeline.cmd_iter().any(is_script), request)
    }

    fn get_db(&self) -> i64 {
        self.connection.get_db()
    }
}

impl Connect for Node {
    fn connect_with_config<'a, T>(info: T, config: AsyncConnectionConfig) -> RedisFuture<'a, Self>
    where
        T: IntoConnectionInfo + Send + 'a,
    {
        Box::pin(async move {
            let connection = MultiplexedConnection::connect_with_config(info, config).await?;
            Ok(Self { connection, broken: Arc::default() })
        })
    }
}
