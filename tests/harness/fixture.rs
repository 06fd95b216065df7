//! The stores that contract tests run over.

use std::sync::atomic::{AtomicUsize, Ordering};

use distlock::{Client, ClientBuilder};
use tokio::sync::OnceCell;

use crate::topology::{Pool, Pooled};
use crate::{Cluster, PgBouncer, Postgres, RedisServer, Sentinel, Setup, Sharded, secs};

/// Runs each named `async fn(&Fixture)` of the current module as one test per store.
///
/// ```
/// use distlock_tests::{Fixture, contract};
///
/// contract!(a_free_lock_is_granted);
///
/// async fn a_free_lock_is_granted(store: &Fixture) {
///     assert!(store.client().await.lock("name").try_acquire().await.unwrap().is_some());
/// }
/// ```
///
/// That gives `a_free_lock_is_granted::memory`, `::standalone`, `::sentinel` and `::cluster`, and
/// `::postgres`, which is ignored unless asked for. `contract!(redis: ...)` gives only those on Redis.
/// A function that is not listed is dead
/// code, which the compiler reports.
#[macro_export]
macro_rules! contract {
    (redis: $($test:ident),+ $(,)?) => {
        $(mod $test { $crate::contract!(@redis $test); })+
    };
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            $crate::contract!(@on $test: memory);
            $crate::contract!(@on $test: #[ignore = "it needs PostgreSQL"] postgres);
            $crate::contract!(@redis $test);
        })+
    };
    // One constructor of `Fixture` for each Redis topology.
    (@redis $test:ident) => { $crate::contract!(@on $test: standalone, sentinel, cluster); };
    (@on $test:ident: $($(#[$ignore:meta])? $store:ident),+) => {
        $($(#[$ignore])? #[::tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $store() {
            let fixture = $crate::Fixture::$store().await;
            $crate::within($crate::secs(120), "the test ends", super::$test(&fixture)).await;
        })+
    };
}

/// A store and a key prefix for one test.
pub struct Fixture {
    store: Store,
    prefix: String,
}

enum Store {
    Memory(Client),
    Standalone(RedisServer),
    Sharded(Box<Sharded>),
    Sentinel(Pooled<Sentinel>),
    Cluster(Pooled<Cluster>),
    Postgres(String, Option<Box<PgBouncer>>),
}

impl Fixture {
    /// The embedded store.
    pub async fn memory() -> Self {
        let prefix = fresh_prefix();
        let client = Client::builder("memory://").prefix(&prefix).connect().await;
        Self { store: Store::Memory(client.expect("the memory store opens")), prefix }
    }

    /// One address: a Redis server, or what the environment variable `DISTLOCK_TEST_STORE` names.
    pub async fn standalone() -> Self {
        let store = match std::env::var("DISTLOCK_TEST_STORE").as_deref() {
            Err(_) => Store::Standalone(RedisServer::start().await),
            Ok("one-slot") => Store::Standalone(RedisServer::one_slot().await),
            Ok("first-key") => Store::Sharded(Sharded::stand_in().await.into()),
            Ok("twemproxy") => Store::Sharded(Sharded::twemproxy().await.into()),
            Ok(kvrocks) => Store::Standalone(RedisServer::kvrocks(kvrocks.into()).await),
        };
        Self { store, prefix: fresh_prefix() }
    }

    /// A primary with a replica and three sentinels, emptied after an earlier test.
    pub async fn sentinel() -> Self {
        static POOL: Pool<Sentinel> = Pool::new();
        let start = async {
            // A busy machine must not pass for a dead primary.
            let setup = Setup { detection: secs(600), ..Setup::default() };
            let mut deployment = Sentinel::start_with(&setup).await;
            for node in deployment.nodes.iter_mut().chain(&mut deployment.sentinels) {
                node.server.end_with_this_process();
            }
            deployment
        };
        let deployment = POOL.take_or(start).await;
        deployment.nodes[0].server.query::<()>(&["FLUSHALL"]).await;
        Self { store: Store::Sentinel(deployment), prefix: fresh_prefix() }
    }

    /// A cluster of three primaries, emptied after an earlier test.
    pub async fn cluster() -> Self {
        static POOL: Pool<Cluster> = Pool::new();
        let start = async {
            let mut cluster = Cluster::start().await;
            cluster.nodes.iter_mut().for_each(|node| node.server.end_with_this_process());
            cluster
        };
        let cluster = POOL.take_or(start).await;
        for node in &cluster.nodes {
            node.server.query::<()>(&["FLUSHALL"]).await;
        }
        Self { store: Store::Cluster(cluster), prefix: fresh_prefix() }
    }

    /// One server for all tests. With `DISTLOCK_TEST_STORE=pgbouncer`, all traffic goes through that.
    pub async fn postgres() -> Self {
        static SERVER: OnceCell<Postgres> = OnceCell::const_new();
        let server = SERVER.get_or_init(Postgres::start).await;
        let store = if std::env::var("DISTLOCK_TEST_STORE").as_deref() == Ok("pgbouncer") {
            Store::Postgres(String::new(), Some(PgBouncer::start(server, 4).await.into()))
        } else {
            Store::Postgres(server.url(), None)
        };
        Self { store, prefix: fresh_prefix() }
    }

    /// A client that shares its locks with the fixture's other clients: a separate client of
    /// Redis, or a clone for the memory store, which only clones share.
    pub async fn client(&self) -> Client {
        match &self.store {
            Store::Memory(client) => client.clone(),
            _ => self.builder().connect().await.expect("the client connects"),
        }
    }

    /// A builder with the URL and prefix set. On `memory://` its client has a store to itself.
    pub fn builder(&self) -> ClientBuilder {
        Client::builder(self.url()).prefix(&self.prefix)
    }

    /// The store's URL.
    pub fn url(&self) -> String {
        match &self.store {
            Store::Memory(_) => "memory://".to_owned(),
            Store::Standalone(server) => server.url(),
            Store::Sharded(proxy) => proxy.url(),
            Store::Sentinel(deployment) => deployment.url(),
            Store::Cluster(cluster) => cluster.url(),
            Store::Postgres(url, pooler) => pooler.as_ref().map_or(url.clone(), |it| it.url()),
        }
    }

    /// The prefix of this test's keys.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// The server that holds `key`, for a look behind the client. Panics for the memory store.
    pub fn server_of(&self, key: &str) -> &RedisServer {
        match &self.store {
            Store::Memory(_) | Store::Postgres(..) => {
                panic!("no server holds {key}: use `contract!(redis: ...)`")
            }
            Store::Standalone(server) => server,
            Store::Sharded(proxy) => proxy.server_of(key),
            Store::Sentinel(deployment) => &deployment.nodes[0].server,
            Store::Cluster(cluster) => &cluster.nodes[Cluster::first_primary_of(key)].server,
        }
    }
}

fn fresh_prefix() -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    format!("test{}", NEXT.fetch_add(1, Ordering::Relaxed))
}
