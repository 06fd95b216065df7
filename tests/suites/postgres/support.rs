//! A shop with a ledger and a stock.

use std::future::pending;

use distlock::{Client, Error, ErrorKind, Idempotent};
use distlock_tests::{Postgres, Proxy, eventually, secs};

pub const MANUAL: &str = include_str!("../../../docs/postgres.md");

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

    /// Makes the role `app`, with the manual's grants and the use of the shop. Gives its URL.
    pub async fn add_app(&self) -> String {
        let app = "
            create role app login password 'right';
            grant all on ledger, ledger_id_seq, stock to app";
        self.server.execute(app).await;
        for grant in manuals_grants() {
            self.server.execute(grant).await;
        }
        url_of(&self.server, "app")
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

pub fn manuals_grants() -> impl Iterator<Item = &'static str> {
    MANUAL.lines().filter(|line| line.starts_with("grant "))
}

/// For a role whose password is `right`.
pub fn url_of(server: &Postgres, role: &str) -> String {
    format!("postgres://{role}:right@{}/postgres", server.address())
}

/// Takes a lock and stores a record, both named `name`.
pub async fn lock_and_record(client: &Client, name: &str) -> Outcome {
    client.lock(name).acquire().await?.release().await?;
    client.idempotent("small", name).run(async { Ok(()) }).await
}

/// Sends a message from transactional work under a lock, and then receives it.
pub async fn use_every_part(client: &Client, name: &str) -> Outcome {
    let queue = client.queue::<u8>(name);
    let send = async {
        queue.within(&mut *distlock::transaction().await?).send(&1).await?;
        Outcome::Ok(())
    };
    once(client, name).run(async { client.lock(name).run(send).await? }).await?;
    Ok(distlock_tests::soon("it is delivered", queue.recv()).await?.ack().await?)
}

/// Leaves an attempt's transaction open past its lease, for as long as the proxy stays silent.
pub async fn leave_overdue(client: &Client, proxy: &Proxy, key: &str) {
    let once = once(client, key).ttl(secs(2));
    let cut_off = once.run(async {
        book().await?;
        proxy.silence();
        pending::<Outcome>().await
    });
    assert_refused(cut_off.await, ErrorKind::Lost);
}

/// Adds messages to the queue `backlog` that are due in the next century.
pub async fn add_delayed_messages(server: &Postgres, count: u64) {
    let fill = format!(
        "insert into distlock.messages (prefix, queue, due, payload)
        select 'distlock', 'backlog', 5000000000000000 + n, '1' from generate_series(1, {count}) n"
    );
    server.execute(&fill).await;
}

/// Adds results of 1 MB that do not compress, and that [`EXPIRED_RESULTS`] counts.
pub async fn add_expired_results(server: &Postgres, count: u64) {
    let fill = format!(
        "insert into distlock.results (prefix, id, fingerprint, attempt, client, owner, expires, result)
        select 'distlock', int8send(n), '', 1, gen_random_uuid(), n, 1,
            (select string_agg(sha256(int4send(part)), '') from generate_series(1, 32768) part)
        from generate_series(1, {count}) n"
    );
    server.execute(&fill).await;
}

pub const EXPIRED_RESULTS: &str = "select count(*) from distlock.results where expires = 1";
