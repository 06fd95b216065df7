//! A PostgreSQL that is shared and maintained, but never down. Its faults take no connection away, so
//! they excuse no failure of a bystander.

use std::time::Duration;

use distlock_history::{Event, Incident, TableLock};
use distlock_tests::{Postgres, millis};
use sqlx::{AssertSqlSafe, Connection, PgConnection, raw_sql};
use tokio::time::sleep;

use crate::recorder::{Recorder, now};
use crate::workload::KEPT_TTL;

/// Of each fault. A lease that is not renewed during one is lost before it ends.
pub const LASTING: Duration = KEPT_TTL.saturating_add(millis(300));

/// All that a running client uses.
pub const TABLES: [&str; 10] = [
    "holders", "waiters", "fences", "floors", "claims", "results", "steps", "messages", "receipts",
    "watchers",
];

/// The workers have a role of their own, because a superuser has no connection limit. Its password is
/// not SCRAM, on which a debug build spends most of its time.
const SETUP: &str = "
    set password_encryption = md5;
    create role app login password 'app';
    create schema distlock authorization app;
    create table registers (name text primary key, value bigint);
    create table ledger (key bigint primary key);
    grant all on registers, ledger to app";

const TOO_MANY_CONNECTIONS: &str = "53300";

pub struct BusyPostgres {
    server: Postgres,
    long_transaction: Option<PgConnection>,
}

impl BusyPostgres {
    pub async fn start() -> Self {
        let server = Postgres::start().await;
        server.execute(SETUP).await;
        Self { server, long_transaction: None }
    }

    pub fn url(&self) -> String {
        format!("postgres://app:app@{}/postgres", self.server.address())
    }

    /// As VACUUM FULL does.
    pub async fn lock_table(&self, table: &str, recorder: &Recorder) {
        let (mut connection, asked) = (self.connect().await, now());
        let lock = format!("begin; lock table distlock.{table} in access exclusive mode");
        execute(&mut connection, &lock).await;
        sleep(LASTING).await;
        execute(&mut connection, "commit").await;
        let table = table.to_owned();
        recorder.record(Event::TableLocked(TableLock { table, asked, until: now() }));
    }

    /// The workers keep the connections that they have, and get no more.
    pub async fn limit_connections(&self) {
        self.server.execute("alter role app connection limit 1").await;
        sleep(LASTING).await;
        let refusal = PgConnection::connect(&self.url()).await.expect_err("the limit is reached");
        let code = refusal.as_database_error().and_then(|error| error.code());
        assert_eq!(code.as_deref(), Some(TOO_MANY_CONNECTIONS), "{refusal}");
        self.server.execute("alter role app connection limit -1").await;
    }

    /// It stays open under the faults that follow, until the next one begins: its harm is the dead
    /// rows that pile up meanwhile.
    pub async fn begin_long_transaction(&mut self) {
        self.end_long_transaction().await;
        let mut connection = self.connect().await;
        execute(&mut connection, "begin isolation level repeatable read; select txid_current()")
            .await;
        self.long_transaction = Some(connection);
        sleep(LASTING).await;
        let overtaken_by =
            "select coalesce(max(age(backend_xmin)), 0)::bigint from pg_stat_activity
            where usename = current_user and state = 'idle in transaction'";
        assert!(self.server.number(overtaken_by).await > 0, "no snapshot holds vacuum back");
    }

    /// Notes each backend that was ended. Nothing but distlock ends one here.
    pub async fn finish(&mut self, recorder: &Recorder) {
        self.end_long_transaction().await;
        let ended = "select sum(sessions_killed)::bigint from pg_stat_database";
        (0..self.server.number(ended).await).for_each(|_| recorder.note(Incident::BackendEnded));
    }

    async fn end_long_transaction(&mut self) {
        if let Some(mut connection) = self.long_transaction.take() {
            execute(&mut connection, "commit").await;
        }
    }

    async fn connect(&self) -> PgConnection {
        PgConnection::connect(&self.server.url()).await.expect("a connection")
    }
}

async fn execute(connection: &mut PgConnection, sql: &str) {
    let outcome = raw_sql(AssertSqlSafe(sql)).execute(connection).await;
    outcome.unwrap_or_else(|error| panic!("{sql} failed: {error}"));
}
