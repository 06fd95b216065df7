//! The deployments that a fleet runs on.

use std::any::Any;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use distlock_tests::{Cluster, Postgres, RedisServer, Sentinel, Setup, secs};
use sqlx::{Connection, Executor, PgConnection};
use tokio::sync::OnceCell;

use crate::released_acl::{LOGIN, restrict};

/// What the workers write through `if_held`.
const OWN_DATA: &[&str] = &["~{stock}:data"];
/// In Redisson mode, the locks' names too.
const OWN_DATA_AND_NAMES: &[&str] = &["~{stock}:data", "~stock", "~ledger"];

pub struct Site {
    pub url: String,
    /// More arguments for the workers.
    pub options: Vec<String>,
    _servers: Box<dyn Any>,
}

impl Site {
    pub async fn server() -> Self {
        let server = RedisServer::start().await;
        Self::new(server.url(), server)
    }

    pub async fn server_under_acl() -> Self {
        let server = RedisServer::start().await;
        restrict(&server, &["always", "with a database number"], OWN_DATA).await;
        Self::new(with_login(&server.url()) + "/2", server)
    }

    pub async fn sentinel_under_acl() -> Self {
        // So that a busy machine cannot pass for a dead node.
        let group = Sentinel::start_with(&Setup { detection: secs(600), ..Setup::default() }).await;
        let rows = ["always", "Sentinel", "with `min_replicas`"];
        restrict(&group.nodes[0].server, &rows, OWN_DATA).await;
        for sentinel in &group.sentinels {
            restrict(&sentinel.server, &["on the sentinels"], &[]).await;
        }
        let site = Self::new(with_login(&group.url()), group);
        site.with("replicas=1").with(&format!("watcher={LOGIN}"))
    }

    pub async fn cluster_under_acl() -> Self {
        let cluster = Cluster::start().await;
        for node in &cluster.nodes {
            restrict(&node.server, &["always", "Cluster"], OWN_DATA).await;
        }
        Self::new(with_login(&cluster.url()), cluster)
    }

    /// A new database, on a server that all tests share. It has only the workers' own table.
    pub async fn postgres() -> Self {
        static SERVER: OnceCell<Postgres> = OnceCell::const_new();
        static DATABASES: AtomicUsize = AtomicUsize::new(0);
        let server = SERVER.get_or_init(Postgres::start).await;
        let database = format!("site{}", DATABASES.fetch_add(1, Relaxed));
        server.execute(&format!("create database {database}")).await;
        let url = format!("postgres://test@{}/{database}", server.address());
        let mut connection = PgConnection::connect(&url).await.expect("a connection");
        connection.execute("create table charges (label text)").await.expect("a table");
        Self::new(url, ())
    }

    pub async fn redisson_server() -> Self {
        Self::server().await.with("redisson")
    }

    pub async fn redisson_server_under_acl() -> Self {
        let server = RedisServer::start().await;
        restrict(&server, &["always", "Redisson mode"], OWN_DATA_AND_NAMES).await;
        Self::new(with_login(&server.url()), server).with("redisson")
    }

    pub async fn redisson_cluster_under_acl() -> Self {
        let cluster = Cluster::start().await;
        let mut rows = vec!["always", "Cluster", "Redisson mode"];
        let about: String = cluster.nodes[0].server.query(&["INFO", "server"]).await;
        if !about.contains("redis_version:6.") {
            rows.push("Redisson mode in Cluster, from Redis 7");
        }
        for node in &cluster.nodes {
            restrict(&node.server, &rows, OWN_DATA_AND_NAMES).await;
        }
        Self::new(with_login(&cluster.url()), cluster).with("redisson")
    }

    fn new(url: String, servers: impl Any) -> Self {
        Self { url, options: Vec::new(), _servers: Box::new(servers) }
    }

    fn with(mut self, option: &str) -> Self {
        self.options.push(option.to_owned());
        self
    }
}

fn with_login(url: &str) -> String {
    url.replacen("://", &format!("://{LOGIN}@"), 1)
}
