//! A shop with a ledger and a stock.

use distlock::{Client, Error, ErrorKind, Idempotent};
use distlock_tests::{Postgres, Proxy, eventually};

pub type Failure = Box<dyn std::error::Error + Send + Sync>;
pub type Outcome<T = ()> = Result<T, Failure>;

pub struct Shop {
    pub server: Postgres,
    pub client: Client,
}

impl Shop {
    pub async fn open() -> Outcome<Self> {
        Self::open_with(&[]).await
    }

    pub async fn open_with(settings: &[&str]) -> Outcome<Self> {
        let server = Postgres::start_with(settings).await;
        let tables = "
            create table ledger (id bigserial, key text);
            create table stock (remaining bigint);
            insert into stock values (100)";
        server.execute(tables).await;
        let client = Client::connect(server.url()).await?;
        Ok(Self { server, client })
    }

    pub async fn proxied_client(&self) -> Outcome<(Proxy, Client)> {
        let proxy = Proxy::start(self.server.address());
        let client = Client::connect(Postgres::url_at(proxy.address())).await?;
        Ok((proxy, client))
    }

    pub async fn rows(&self) -> i64 {
        self.server.number("select count(*) from ledger").await
    }

    /// Waits until some backend is in this state, or waits for this event.
    pub async fn until_backend(&self, state: &str) {
        let count =
            format!("select count(*) from pg_stat_activity where '{state}' in (state, wait_event)");
        eventually(state, async || self.server.number(&count).await > 0).await;
    }
}

pub fn once(client: &Client, key: &str) -> Idempotent {
    client.idempotent("charges", key).transactional()
}

/// Adds a row to the ledger, and gives its id.
pub async fn book() -> Outcome<i64> {
    let mut tx = distlock::transaction().await?;
    let insert = sqlx::query_scalar("insert into ledger (key) values ('') returning id");
    Ok(insert.persistent(false).fetch_one(&mut *tx).await?)
}

pub async fn execute(sql: &'static str) -> Outcome {
    sqlx::raw_sql(sql).execute(&mut *distlock::transaction().await?).await?;
    Ok(())
}

/// Asserts that it is distlock's error of this kind, and gives its text.
#[track_caller]
pub fn assert_refused<T>(outcome: Outcome<T>, kind: ErrorKind) -> String {
    let ours = |failure: Failure| *failure.downcast::<Error>().expect("distlock's error");
    distlock_tests::assert_fails(outcome.map_err(ours), kind)
}
