//! Each mistake gives an error of the right kind, and nothing runs or is half committed.

use distlock::{Client, ErrorKind, Isolation, RecordState};
use distlock_tests::{Port, Postgres, assert_fails, eventually, millis, pass_through, secs};
use sqlx::postgres::PgPoolOptions;
use tokio::sync::Barrier;

use crate::support::{Outcome, Shop, assert_refused, book, execute, once};

#[tokio::test]
async fn a_wrong_url_password_or_option_is_named() {
    let server = Postgres::start().await;
    server.execute("create role app login password 'right'").await;
    let address = server.address();
    for (url, cause) in [
        (format!("postgres://app:hunter2@{address}/postgres"), "password"),
        (format!("postgres://test@{address}/nowhere"), "nowhere"),
        (format!("postgres://test:hunter2@{address}/postgres?sslmode=require"), "TLS"),
        (format!("postgres://test:hunter2@{address}/postgres?sslmode=always"), "malformed"),
        ("postgres://test:hunter2@127.0.0.1:port/postgres".into(), "malformed"),
        (format!("postgres://app:right@{address}/postgres"), "privilege"),
    ] {
        let message = assert_fails(Client::connect(&url).await, ErrorKind::Config);
        assert!(message.contains(cause) && !message.contains("hunter2"), "{url}: {message}");
    }
    assert_fails(Client::builder(server.url()).min_replicas(1).connect().await, ErrorKind::Config);
    assert_fails(
        Client::builder("memory://").direct_url(server.url()).connect().await,
        ErrorKind::Config,
    );
    assert_fails(
        Client::connect(Postgres::url_at(Port::reserve().address())).await,
        ErrorKind::Unavailable,
    );
}

#[tokio::test]
async fn a_role_needs_the_manuals_grants_and_keeps_its_locks_through_a_new_password() -> Outcome {
    let shop = Shop::open().await?;
    let url = format!("postgres://app:right@{}/postgres", shop.server.address());
    shop.server
        .execute("create role app login password 'right'; grant usage on schema distlock to app")
        .await;
    assert!(assert_fails(Client::connect(&url).await, ErrorKind::Config).contains("privilege"));
    let manual = include_str!("../../../docs/postgres.md");
    for grant in manual.lines().filter(|line| line.starts_with("grant ")) {
        shop.server.execute(grant).await;
    }
    let client = Client::connect(&url).await?;
    once(&client, "key").run(async { client.lock("name").run(execute("select 1")).await? }).await?;

    shop.server.execute("alter role app password 'changed'").await;
    let guard = client.lock("name").ttl(millis(1500)).acquire().await?;
    let busy = (0..500).map(async |key: u32| client.queue("queue").send(&key).await);
    futures_util::future::try_join_all(busy).await?;
    assert!(tokio::time::timeout(secs(3), guard.lost()).await.is_err(), "the lock was lost");
    Ok(guard.release().await?)
}

#[tokio::test]
async fn a_standby_is_refused_until_it_is_promoted() -> Outcome {
    let shop = Shop::open().await?;
    let (standby, _link) = shop.server.add_standby().await;
    assert!(
        assert_fails(Client::connect(standby.url()).await, ErrorKind::Config).contains("standby")
    );
    let client = Client::builder(standby.url()).connect_lazy().await?;
    assert!(assert_fails(client.ping().await, ErrorKind::Unavailable).contains("standby"));
    standby.execute("select pg_promote()").await;
    eventually("it is writable", async || client.ping().await.is_ok()).await;
    pass_through(&client, "name").await;
    Ok(())
}

#[tokio::test]
async fn a_newer_schema_is_refused() -> Outcome {
    let shop = Shop::open().await?;
    shop.server.execute("insert into distlock.migrations values (99)").await;
    assert!(
        assert_fails(Client::connect(shop.server.url()).await, ErrorKind::Config).contains("newer")
    );
    Ok(())
}

#[tokio::test]
async fn an_exhausted_pool_stops_transactions_and_nothing_else() -> Outcome {
    let shop = Shop::open().await?;
    let pool = PgPoolOptions::new().max_connections(1).after_connect(|connection, _| {
        Box::pin(async {
            sqlx::raw_sql("set app.tenant = 'ours'").execute(connection).await.map(drop)
        })
    });
    let pool = pool.connect(&shop.server.url()).await?;
    let client = Client::connect(pool.clone()).await?;
    once(&client, "done").run(execute("show app.tenant")).await?;

    let _taken = pool.acquire().await?;
    let guard = client.lock("name").ttl(millis(1500)).acquire().await?;
    assert!(
        assert_refused(once(&client, "key").run(book()).await, ErrorKind::Unavailable)
            .contains("pool")
    );
    assert_eq!(
        once(&client, "key").inspect().await?.map(|it| it.state),
        Some(RecordState::Crashed)
    );
    once(&client, "done").run(execute("select 1 / 0")).await?;
    Ok(guard.release().await?)
}

#[tokio::test]
async fn a_serialization_failure_is_unavailable_and_rolls_back() -> Outcome {
    let (shop, both) = (Shop::open().await?, Barrier::new(2));
    let skew = async |key| {
        let work = async {
            execute("select count(*) from ledger").await?;
            both.wait().await;
            let row = book().await?;
            both.wait().await;
            Ok(row)
        };
        once(&shop.client, key).isolation(Isolation::Serializable).run(work).await
    };
    let (one, other) = tokio::join!(skew("one"), skew("other"));
    assert_refused(one.and(other), ErrorKind::Unavailable);
    assert_eq!(shop.rows().await, 1);
    Ok(())
}
