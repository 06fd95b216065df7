//! F1: a Redis that evicts is refused.

use distlock::{Client, Error, ErrorKind};
use distlock_tests::{Cluster, RedisServer, assert_fails, pass_through};

use crate::support::{charge, refusal};

async fn server(maxmemory: &str, policy: &str) -> RedisServer {
    RedisServer::start_with(&["--maxmemory", maxmemory, "--maxmemory-policy", policy]).await
}

#[tokio::test]
async fn a_server_that_evicts_is_refused_with_both_ways_out() -> Result<(), Error> {
    for policy in ["volatile-lru", "volatile-ttl", "allkeys-random"] {
        let server = server("10mb", policy).await;
        let message = refusal(Client::builder(server.url())).await;
        for word in [policy, "noeviction", "best_effort"] {
            assert!(message.contains(word), "{message}");
        }
        let lazy = Client::builder(server.url()).connect_lazy().await?;
        assert_fails(charge(&lazy, "key", 1).await, ErrorKind::Config);
        assert_fails(lazy.lock("name").acquire().await, ErrorKind::Config);
    }
    Ok(())
}

#[tokio::test]
async fn either_way_out_works_and_so_does_a_policy_with_no_limit() -> Result<(), Error> {
    for (maxmemory, policy) in [("10mb", "noeviction"), ("0", "volatile-lru")] {
        let server = server(maxmemory, policy).await;
        pass_through(&Client::connect(server.url()).await?, "name").await;
    }
    let cache = server("10mb", "allkeys-lru").await;
    pass_through(&Client::builder(cache.url()).best_effort().connect().await?, "name").await;
    Ok(())
}

#[tokio::test]
async fn in_cluster_any_primary_counts() {
    let cluster = Cluster::start().await;
    for node in &cluster.nodes {
        node.server.query::<()>(&["CONFIG", "SET", "maxmemory", "100mb"]).await;
        node.server.query::<()>(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]).await;
        assert!(refusal(Client::builder(cluster.url())).await.contains("noeviction"));
        node.server.query::<()>(&["CONFIG", "SET", "maxmemory-policy", "noeviction"]).await;
    }
}
