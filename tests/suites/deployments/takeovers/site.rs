//! The deployments whose primary is taken away, and the ways in which that is done.

use distlock_tests::{Cluster, Node, Pair, Proxy, RedisServer, Sentinel, Setup, millis, secs};
use tokio::time::sleep;

use crate::support::{bare, steady};

/// The slot of every name that the load uses, so that in Cluster each takeover strikes it.
pub const TAG: &str = "shop";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Restart,
    RestartInCluster,
    MovingEndpoint,
    Sentinel,
    Cluster,
}

impl Kind {
    pub fn is_failover(self) -> bool {
        !matches!(self, Self::Restart | Self::RestartInCluster)
    }
}

pub enum Site {
    One(RedisServer, Proxy),
    Pair(Box<Pair>),
    Sentinel(Sentinel),
    Cluster(Cluster),
}

impl Site {
    pub async fn start(kind: Kind) -> Self {
        let proxied = |setup| Setup { proxied: true, ..setup };
        match kind {
            Kind::Restart => {
                let server = RedisServer::start().await;
                let proxy = Proxy::start(server.address());
                Self::One(server, proxy)
            }
            Kind::RestartInCluster => Self::Cluster(Cluster::start_with(&proxied(bare())).await),
            Kind::MovingEndpoint => Self::Pair(Box::new(Pair::start().await)),
            Kind::Sentinel => Self::Sentinel(Sentinel::start_with(&proxied(steady())).await),
            Kind::Cluster => {
                let setup = Setup { detection: secs(15), ..steady() };
                Self::Cluster(Cluster::start_with(&proxied(setup)).await)
            }
        }
    }

    /// Where the deployment has one address, only the first client goes through what falls silent.
    pub fn url(&self, client: usize) -> String {
        match self {
            Self::One(_, proxy) if client == 0 => proxy.url(),
            Self::One(server, _) => server.url(),
            Self::Pair(pair) => pair.endpoint.url(),
            Self::Sentinel(deployment) => deployment.url(),
            Self::Cluster(cluster) => cluster.url(),
        }
    }

    pub async fn primary(&self) -> &RedisServer {
        match self {
            Self::One(server, _) => server,
            Self::Pair(pair) => &pair.primary,
            Self::Sentinel(deployment) => &deployment.nodes[deployment.primary().await].server,
            Self::Cluster(cluster) => &cluster.nodes[cluster.primary_of(TAG).await].server,
        }
    }

    /// With `host_dies`, the old primary's sockets go silent. Otherwise a restart closes them, and a
    /// failover leaves the old primary serving them.
    pub async fn take_over(&mut self, host_dies: bool) {
        match self {
            Self::One(server, proxy) => {
                if host_dies {
                    proxy.strand_all();
                }
                server.restart_empty().await;
            }
            Self::Pair(pair) => {
                pair.link.delay_replies(millis(150));
                sleep(millis(400)).await;
                if host_dies {
                    pair.endpoint.strand_all();
                    pair.primary.stop();
                }
                pair.fail_over().await;
            }
            Self::Sentinel(deployment) => {
                if host_dies {
                    let old = deployment.primary().await;
                    kill_host(&mut deployment.nodes[old]);
                }
                deployment.fail_over().await;
            }
            Self::Cluster(cluster) => {
                let old = cluster.primary_of(TAG).await;
                let heir = cluster.replica_of(old).await;
                if host_dies {
                    kill_host(&mut cluster.nodes[old]);
                }
                match heir {
                    Some(heir) => {
                        let take_over = ["CLUSTER", "FAILOVER", "TAKEOVER"];
                        cluster.nodes[heir].server.query::<()>(&take_over).await;
                    }
                    None => {
                        cluster.nodes[old].server.restart().await;
                        cluster.nodes[old].proxy.iter().for_each(Proxy::heal);
                    }
                }
            }
        }
    }

    /// Brings the old primary back as a replica.
    pub async fn mend(&mut self) {
        match self {
            Self::One(_, proxy) => proxy.cut_all(),
            Self::Pair(pair) => {
                pair.replica.restart_empty().await;
                pair.replicate().await;
            }
            Self::Sentinel(deployment) => {
                let primary = deployment.primary().await;
                let port = deployment.nodes[primary].address().port().to_string();
                // It starts as a primary, which no client may reach.
                let old = &mut deployment.nodes[1 - primary];
                old.proxy.iter().for_each(Proxy::refuse);
                old.server.restart_empty().await;
                old.server.query::<()>(&["REPLICAOF", "127.0.0.1", &port]).await;
                old.proxy.iter().for_each(Proxy::heal);
                deployment.settle().await;
            }
            Self::Cluster(cluster) => {
                for node in cluster.nodes.iter_mut().filter(|node| !node.server.is_running()) {
                    node.proxy.iter().for_each(Proxy::cut_all);
                    node.proxy.iter().for_each(Proxy::heal);
                    node.server.restart().await;
                }
                cluster.settle().await;
            }
        }
    }
}

fn kill_host(node: &mut Node) {
    node.proxy.iter().for_each(Proxy::silence);
    node.proxy.iter().for_each(Proxy::strand_all);
    node.server.stop();
}
