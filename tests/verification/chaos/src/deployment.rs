//! The servers of a run, behind proxies, and the ways to take a primary away.

use std::collections::HashMap;
use std::time::Duration;

use distlock_history::{Loss, Message, Name, Time};
use distlock_tests::{
    Cluster, Node, Postgres, Proxy, RedisServer, Sentinel, Setup, eventually, millis, secs,
};
use futures_util::future::join_all;
use redis::InfoDict;
use tokio::time::sleep;

use crate::busy::BusyPostgres;
use crate::recorder::now;
use crate::workload::{LOCKS, QUEUE, lock_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Topology {
    Standalone,
    Sentinel,
    Cluster,
    Postgres,
    /// Locked tables, a connection limit and other loads, but no outage
    BusyPostgres,
}

/// A `key` below picks the shard, where there are several.
pub enum Deployment {
    Standalone(RedisServer, Proxy),
    Sentinel(Sentinel),
    Cluster(Cluster),
    /// The primary, the way to it, and its synchronous standby with that one's way to it.
    Postgres(Postgres, Proxy, Option<(Postgres, Proxy)>),
    BusyPostgres(BusyPostgres),
}

impl Deployment {
    pub async fn start(topology: Topology) -> Self {
        // The run orders each failover itself. One that a busy machine set off would lose data
        // with no fault on record, so the servers are slow to suspect each other.
        let setup = |detection| Setup {
            proxied: true,
            detection,
            arguments: ["--repl-backlog-size", "32mb"].map(String::from).into(),
            ..Setup::default()
        };
        match topology {
            Topology::Standalone => {
                // A write reaches the file before its reply is sent, so a kill loses nothing.
                let durable = "--appendonly yes --appendfsync no --auto-aof-rewrite-min-size 16mb";
                let server = RedisServer::start_with(&durable.split(' ').collect::<Vec<_>>()).await;
                let proxy = Proxy::start(server.address());
                Self::Standalone(server, proxy)
            }
            Topology::Sentinel => Self::Sentinel(Sentinel::start_with(&setup(secs(30))).await),
            Topology::Cluster => Self::Cluster(Cluster::start_with(&setup(secs(10))).await),
            Topology::Postgres => {
                let server = Postgres::start().await;
                server
                    .execute("create table registers (name text primary key, value bigint)")
                    .await;
                let (proxy, standby) = (Proxy::start(server.address()), server.add_standby().await);
                Self::Postgres(server, proxy, Some(standby))
            }
            Topology::BusyPostgres => Self::BusyPostgres(BusyPostgres::start().await),
        }
    }

    pub fn url(&self) -> String {
        match self {
            Self::Standalone(_, proxy) => proxy.url(),
            Self::Sentinel(sentinel) => sentinel.url(),
            Self::Cluster(cluster) => cluster.url(),
            Self::Postgres(_, proxy, _) => Postgres::url_at(proxy.address()),
            Self::BusyPostgres(server) => server.url(),
        }
    }

    pub fn busy(&mut self) -> &mut BusyPostgres {
        let Self::BusyPostgres(server) = self else { unreachable!("a fault of a busy PostgreSQL") };
        server
    }

    /// The way to the primary.
    pub async fn proxy(&self, key: &str) -> &Proxy {
        match self {
            Self::Postgres(_, proxy, _) => proxy,
            _ => self.primary(key).await.1,
        }
    }

    /// Text that is in most requests.
    pub fn common_request(&self) -> &'static str {
        if let Self::Postgres(..) = self { "lock" } else { "EVAL" }
    }

    /// Cuts the standby off, ends the backends whose commits then wait for it, which makes those
    /// visible, and promotes the standby without them.
    pub async fn lose_unconfirmed_commits(&mut self, lasting: Duration) {
        let Self::Postgres(server, _, standby) = self else {
            unreachable!("a fault of PostgreSQL")
        };
        let (heir, link) = standby.take().expect("a standby");
        link.refuse();
        let end = "select count(pg_terminate_backend(pid)) from pg_stat_activity where wait_event = 'SyncRep'";
        eventually("a commit waits", async || server.number(end).await > 0).await;
        sleep(lasting).await;
        server.fail_over_to(heir).await;
        *standby = Some(server.add_standby().await);
    }

    /// Redis's primary, and the way to it.
    pub async fn primary(&self, key: &str) -> (&RedisServer, &Proxy) {
        let node = match self {
            Self::Standalone(server, proxy) => return (server, proxy),
            Self::Postgres(..) | Self::BusyPostgres(_) => unreachable!("a fault of Redis"),
            Self::Sentinel(sentinel) => &sentinel.nodes[sentinel.primary().await],
            Self::Cluster(cluster) => &cluster.nodes[cluster.primary_of(key).await],
        };
        (&node.server, proxy_of(node))
    }

    /// Waits until the replicas are in step and the nodes agree.
    pub async fn settle(&self) {
        match self {
            Self::Standalone(..) | Self::Postgres(..) | Self::BusyPostgres(_) => {}
            Self::Sentinel(sentinel) => sentinel.settle().await,
            Self::Cluster(cluster) => cluster.settle().await,
        }
    }

    /// Kills the server, and brings it back from its log.
    pub async fn restart(&mut self, downtime: Duration) {
        if let Self::Postgres(server, ..) = self {
            server.stop();
            sleep(downtime).await;
            return server.restart().await;
        }
        let Self::Standalone(server, _) = self else { unreachable!("a fault of one server") };
        server.stop();
        sleep(downtime).await;
        server.restart().await;
    }

    /// Kills the lone server, and brings it back with nothing.
    pub async fn restart_empty(&mut self) -> Loss {
        let Self::Standalone(server, _) = self else { unreachable!("a fault of one server") };
        // The list is exact, so that a message which went missing earlier is not excused.
        stop_writes(server).await;
        let stored = format!("distlock:queue:messages:{{{QUEUE}}}");
        let fields: HashMap<String, String> = server.query(&["HGETALL", &stored]).await;
        let messages = fields.values().filter_map(|json| serde_json::from_str(json).ok());
        let messages = messages.map(|message: Message| message.serial).collect();
        server.restart_empty().await;
        Loss::Everything { messages }
    }

    /// Promotes the replica while the primary stays up. Cluster hands over with no loss, but the
    /// sentinels leave the old primary taking writes.
    pub async fn fail_over(&self, key: &str) -> Option<Loss> {
        if let Self::Cluster(cluster) = self {
            cluster.fail_over(key).await;
            return None;
        }
        let Self::Sentinel(sentinel) = self else { unreachable!("a fault of replicas") };
        let loss = self.loss_from_now(key).await;
        sentinel.fail_over().await;
        Some(loss)
    }

    /// Kills the primary once its replica has every write.
    pub async fn kill_drained_primary(&mut self, key: &str) {
        stop_writes(self.primary(key).await.0).await;
        self.replica_catches_up(key).await;
        self.replace_primary(key).await;
    }

    /// Kills the primary while its replica lags behind.
    pub async fn kill_primary_with_lag(&mut self, key: &str) -> Loss {
        let loss = self.loss_from_now(key).await;
        // Replication flows the way that replies do. What is on its way goes with the connection.
        let (_, proxy) = self.primary(key).await;
        proxy.delay_replies(millis(30));
        sleep(millis(150)).await;
        self.replace_primary(key).await;
        loss
    }

    /// Moves a slot a few keys at a time, so that clients meet it halfway.
    pub async fn move_slot(&self, key: &str) {
        let Self::Cluster(cluster) = self else { unreachable!("a fault of Cluster") };
        let moving = cluster.begin_slot_move(key).await;
        for _ in 0..3 {
            sleep(millis(100)).await;
            moving.move_keys(1).await;
        }
        moving.finish().await;
    }

    /// Kills the primary, promotes its replica, and starts the dead node again.
    async fn replace_primary(&mut self, key: &str) {
        match self {
            Self::Standalone(..) | Self::Postgres(..) | Self::BusyPostgres(_) => {
                unreachable!("a fault of replicas")
            }
            Self::Sentinel(sentinel) => {
                let old = sentinel.primary().await;
                kill(&mut sentinel.nodes[old]);
                sentinel.fail_over().await;
                let heir = sentinel.nodes[sentinel.primary().await].address().port().to_string();
                // It starts as a primary with old data, which no client may reach.
                let node = &mut sentinel.nodes[old];
                node.server.restart().await;
                node.server.query::<()>(&["REPLICAOF", "127.0.0.1", &heir]).await;
                proxy_of(node).heal();
            }
            Self::Cluster(cluster) => {
                let (old, heir) = pair(cluster, key).await;
                kill(&mut cluster.nodes[old]);
                cluster.nodes[heir].server.query::<()>(&["CLUSTER", "FAILOVER", "TAKEOVER"]).await;
                // Clients have to get by without it for longer than a lease.
                sleep(millis(800)).await;
                proxy_of(&cluster.nodes[old]).heal();
                cluster.restart(old).await;
            }
        }
    }

    async fn loss_from_now(&self, key: &str) -> Loss {
        let (primary, _) = self.primary(key).await;
        let is_elsewhere = async |name: String| {
            let answer = primary.try_query::<bool>(&["EXISTS", &name]).await;
            answer.is_err_and(|error| error.code() == Some("MOVED"))
        };
        let elsewhere = join_all((0..LOCKS).map(lock_name).map(&is_elsewhere)).await;
        let spared = (0..LOCKS).filter(|&lock| elsewhere[usize::from(lock)]).map(Name::Lock);
        let queue_spared = is_elsewhere(QUEUE.into()).await;
        let since = self.replica_catches_up(key).await;
        Loss::Recent { since, spared: spared.collect(), queue_spared, replica_was_online: true }
    }

    /// Returns a moment such that the replica has every write made before it.
    async fn replica_catches_up(&self, key: &str) -> Time {
        let (nodes, (primary, replica)) = match self {
            Self::Standalone(..) | Self::Postgres(..) | Self::BusyPostgres(_) => {
                unreachable!("a fault of replicas")
            }
            Self::Sentinel(sentinel) => {
                let primary = sentinel.primary().await;
                (&sentinel.nodes, (primary, 1 - primary))
            }
            Self::Cluster(cluster) => (&cluster.nodes, pair(cluster, key).await),
        };
        let moment = now();
        let written = replication_offset(&nodes[primary]).await;
        eventually("the replica catches up", async || {
            replication_offset(&nodes[replica]).await >= written
        })
        .await;
        moment
    }
}

/// The primary of `key`, and its replica.
async fn pair(cluster: &Cluster, key: &str) -> (usize, usize) {
    let primary = cluster.primary_of(key).await;
    (primary, cluster.replica_of(primary).await.expect("the cluster has settled"))
}

fn proxy_of(node: &Node) -> &Proxy {
    node.proxy.as_ref().expect("every data node has a proxy")
}

/// Its proxy refuses connections until it is healed.
fn kill(node: &mut Node) {
    node.server.stop();
    proxy_of(node).refuse();
}

async fn stop_writes(server: &RedisServer) {
    server.query::<()>(&["CLIENT", "PAUSE", "60000", "WRITE"]).await;
}

async fn replication_offset(node: &Node) -> u64 {
    let info: InfoDict = node.server.query(&["INFO", "replication"]).await;
    info.get("master_repl_offset").expect("a replication offset")
}
