//! Credentials from a provider, which change while the client runs.

use std::pin::Pin;

use distlock::{Client, Error, ErrorKind};
use distlock_tests::{
    Cluster, RedisServer, Sentinel, assert_fails, eventually, millis, secs, within,
};
use futures_util::future::try_join_all;
use futures_util::{Stream, stream};
use redis::{AsyncCommands, BasicAuth, RedisResult, StreamingCredentialsProvider};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::support::{bare, steady, until_notified};

#[derive(Clone)]
struct Vault(watch::Sender<u32>);

impl StreamingCredentialsProvider for Vault {
    fn subscribe(&self) -> Pin<Box<dyn Stream<Item = RedisResult<BasicAuth>> + Send>> {
        let mut versions = self.0.subscribe();
        versions.mark_changed();
        Box::pin(stream::unfold(versions, async |mut versions| {
            versions.changed().await.ok()?;
            let password = format!("password-{}", *versions.borrow_and_update());
            Some((Ok(BasicAuth::new("app".into(), password)), versions))
        }))
    }
}

/// Only the user `app` can run scripts, and only with this version of its password.
async fn set_password(servers: &[&RedisServer], version: u32) {
    let password = format!(">password-{version}");
    for server in servers {
        let rules = ["resetpass", &password, "on", "~*", "&*", "+@all"];
        server.query::<()>(&[&["ACL", "SETUSER", "app"], &rules[..]].concat()).await;
        server.query::<()>(&["ACL", "SETUSER", "default", "-@scripting"]).await;
    }
}

async fn assert_exact_sale(url: String, servers: &[&RedisServer]) -> Result<(), Error> {
    let (vault, shop) = (Vault(watch::Sender::new(0)), RedisServer::start().await);
    set_password(servers, 0).await;
    let connect = |_| Client::builder(&url).credentials(vault.clone()).connect();
    let clients = try_join_all((0..4).map(connect)).await?;
    shop.query::<()>(&["SET", "stock", "1000"]).await;

    let buy = async |client: &Client| {
        let (mut stock, mut bought) = (shop.connection().await, 0);
        let lock = client.lock("coupon").wait_forever();
        let mut buy_one = async || {
            let left: u32 = stock.get("stock").await.unwrap();
            sleep(millis(4)).await;
            left > 0 && stock.set("stock", left - 1).await == Ok(())
        };
        while lock.run(buy_one()).await? {
            bought += 1;
        }
        Ok::<u32, Error>(bought)
    };
    let kill = async || {
        for server in servers {
            server.query::<()>(&["CLIENT", "KILL", "USER", "app"]).await;
        }
    };
    let rotate = async {
        for version in 1.. {
            sleep(secs(1)).await;
            kill().await;
            sleep(secs(1)).await;
            // For a moment the provider is behind the servers, and no connection can be made.
            set_password(servers, version).await;
            kill().await;
            sleep(millis(100)).await;
            vault.0.send_replace(version);
        }
    };
    let sale = try_join_all(clients.iter().cycle().take(16).map(buy));
    tokio::select! {
        bought = within(secs(120), "the sale ends", sale) => assert_eq!(bought?.iter().sum::<u32>(), 1000),
        () = rotate => {}
    }
    let last = *vault.0.borrow();
    assert!(last >= 2, "the password rotated {last} times");
    set_password(servers, last).await;
    until_notified(&clients[0], &clients[1], "name").await;
    Ok(())
}

#[tokio::test]
async fn a_sale_is_exact_while_the_password_rotates_on_one_server() -> Result<(), Error> {
    let server = RedisServer::start().await;
    assert_exact_sale(server.url(), &[&server]).await
}

#[tokio::test]
async fn a_sale_is_exact_while_the_password_rotates_under_sentinel() -> Result<(), Error> {
    let deployment = Sentinel::start_with(&steady()).await;
    let servers: Vec<_> = deployment.nodes.iter().map(|node| &node.server).collect();
    assert_exact_sale(deployment.url(), &servers).await
}

#[tokio::test]
async fn a_sale_is_exact_while_the_password_rotates_in_cluster() -> Result<(), Error> {
    let cluster = Cluster::start_with(&bare()).await;
    let servers: Vec<_> = cluster.nodes.iter().map(|node| &node.server).collect();
    assert_exact_sale(cluster.url(), &servers).await
}

#[tokio::test]
async fn open_connections_log_in_anew_and_a_first_refusal_is_final() -> Result<(), Error> {
    let (server, vault) = (RedisServer::start().await, Vault(watch::Sender::new(0)));
    set_password(&[&server], 1).await;
    let builder = Client::builder(server.url()).credentials(vault.clone());
    assert!(
        !assert_fails(builder.clone().connect().await, ErrorKind::Config).contains("password-")
    );

    vault.0.send_replace(1);
    let _client = builder.connect().await?;
    set_password(&[&server], 2).await;
    server.query::<()>(&["CONFIG", "RESETSTAT"]).await;
    vault.0.send_replace(2);
    eventually("those for calls and renewals log in, and the lookout's", async || {
        server.query::<String>(&["INFO", "commandstats"]).await.contains("cmdstat_auth:calls=3,")
    })
    .await;
    Ok(())
}
