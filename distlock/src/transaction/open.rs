//! A transaction that distlock has begun on a connection of the user's pool.

use futures_util::FutureExt;
use sqlx::pool::PoolConnection;
use sqlx::postgres::PgTransactionManager as Manager;
use sqlx::{AssertSqlSafe, Connection, PgConnection, Postgres, Row, SqlSafeStr, raw_sql};
use sqlx_core::transaction::TransactionManager;

use super::kept::KeptLocks;
use super::result::{Stored, Stores, store};
use crate::error::{Error, Result};
use crate::store::postgres::Database;
use crate::store::postgres::fault::{self, classify};

const FIXES_SNAPSHOT: &str =
    "select current_setting('transaction_isolation') in ('repeatable read', 'serializable')";
const MARKED_OWNER: &str = "select current_setting('distlock.owner', true)";

/// The isolation level of [transactional](crate::Idempotent::transactional) work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isolation {
    /// Each statement sees what was committed before it.
    ReadCommitted,
    /// Every statement sees what was committed before the first.
    RepeatableRead,
    /// The same, and it fails where the outcome could differ from a serial order's.
    Serializable,
}

/// An open transaction from the user's pool, which the server knows as its owner's.
pub(super) struct UserTransaction {
    database: Database,
    owner: u64,
    connection: PoolConnection<Postgres>,
    is_over: bool,
    is_reusable: bool,
    was_ended_by_work: bool,
}

pub(super) struct RolledBack {
    /// By the server.
    pub(super) is_confirmed: bool,
    /// The work ran a COMMIT or a ROLLBACK of its own, so some of its writes may stand.
    pub(super) was_ended_by_work: bool,
}

impl Drop for UserTransaction {
    /// The pool would wait without limit for a connection that has fallen silent, and keep its slot.
    fn drop(&mut self) {
        if !self.is_reusable {
            self.connection.close_on_drop();
        }
    }
}

/// Whether a transaction's first statement fixes what it sees, or may do so.
pub(super) fn fixes_snapshot(database: &Database, isolation: Option<Isolation>) -> bool {
    let by_default = || database.fixes_snapshots.get().copied().unwrap_or(true);
    isolation.map_or_else(by_default, |level| level != Isolation::ReadCommitted)
}

impl UserTransaction {
    pub(super) async fn begin(
        database: &Database,
        owner: u64,
        isolation: Option<Isolation>,
        kept: &KeptLocks,
    ) -> Result<Self> {
        let connections = &database.connections;
        let (runtime, client_id) = (&connections.runtime, &connections.client_id);
        let level = match isolation {
            None => "",
            Some(Isolation::ReadCommitted) => "isolation level read committed",
            Some(Isolation::RepeatableRead) => "isolation level repeatable read",
            Some(Isolation::Serializable) => "isolation level serializable",
        };
        // One round trip, which has no parameters. Both values are distlock's own digits.
        let begin = AssertSqlSafe(format!(
            "begin {level}; select distlock.mark('{client_id}', {owner}), \
             set_config('distlock.role', current_setting('role'), true)"
        ));
        let begun = runtime.timeout(connections.timeout, async {
            let mut open = Self {
                database: database.clone(),
                owner,
                connection: connections.source.connection(|| kept.are_awaited(), runtime).await?,
                is_over: false,
                is_reusable: false,
                was_ended_by_work: false,
            };
            Manager::begin(&mut open.connection, Some(begin.into_sql_str())).await?;
            if isolation.is_none() && database.fixes_snapshots.get().is_none() {
                let row = raw_sql(FIXES_SNAPSHOT).fetch_one(&mut *open.connection).await?;
                _ = database.fixes_snapshots.set(row.try_get(0)?);
            }
            Ok(open)
        });
        begun.await.ok_or_else(fault::no_free_connection)?.map_err(classify)
    }

    /// Gives the connection back to the pool, if its transaction is over. Once a lease of the work's has
    /// ended, its successor may be about to end this backend, which must then serve nobody else (promise P7).
    pub(super) fn put_away(mut self, leases_are_held: bool) {
        self.is_reusable = self.is_over && leases_are_held;
    }

    pub(super) fn connection(&mut self) -> &mut PgConnection {
        &mut self.connection
    }

    /// The last statement. It fails in a transaction that is aborted, whose COMMIT would quietly roll
    /// back. Answers whether there is a synchronous standby.
    pub(super) async fn store(&mut self, stores: &Stores, result: &[u8]) -> Result<bool> {
        if is_in_savepoint(&self.connection) {
            return Err(Error::config("the work left a savepoint open"));
        }
        match store(&self.database, &mut self.connection, self.owner, stores, result).await? {
            Stored::Written { has_standby } => Ok(has_standby),
            Stored::EndedByWork => {
                self.was_ended_by_work = true;
                Err(Error::config("the work ended its transaction by itself"))
            }
        }
    }

    /// An error is unanswered if the transaction may have committed.
    pub(super) async fn commit(&mut self) -> Result<()> {
        Manager::commit(&mut self.connection).await.map_err(fault::of_commit)?;
        self.is_over = true;
        Ok(())
    }

    pub(super) async fn roll_back(&mut self) -> RolledBack {
        let connections = self.database.connections.clone();
        let rolled_back = connections.runtime.timeout(connections.timeout, async {
            self.was_ended_by_work |= self.has_lost_its_mark().await;
            Manager::rollback(&mut self.connection).await
        });
        let rolled_back = rolled_back.await;
        self.is_over = matches!(rolled_back, Some(Ok(()))) && !self.connection.is_in_transaction();
        RolledBack { is_confirmed: self.is_over, was_ended_by_work: self.was_ended_by_work }
    }

    /// A transaction that is aborted cannot be asked.
    async fn has_lost_its_mark(&mut self) -> bool {
        let Ok(row) = raw_sql(MARKED_OWNER).fetch_one(&mut *self.connection).await else {
            return false;
        };
        row.try_get::<Option<&str>, _>(0).is_ok_and(|it| it != Some(&self.owner.to_string()))
    }
}

/// When a savepoint's `begin` fails or is cancelled, sqlx rolls back the whole transaction, and each
/// later statement would commit by itself. This puts those into one that takes no writes.
pub(super) fn refuse_writes_if_ended(connection: &mut PgConnection) {
    while !connection.is_in_transaction() {
        let mut begin =
            Box::pin(Manager::begin(connection, Some("begin read only".into_sql_str())));
        // One poll queues the statement, and a drop would take it back. So does the error of an
        // earlier statement, if it has just arrived.
        if !matches!(begin.as_mut().now_or_never(), Some(Err(sqlx::Error::Database(_)))) {
            return std::mem::forget(begin);
        }
    }
}

pub(super) fn is_in_savepoint(connection: &PgConnection) -> bool {
    Manager::get_transaction_depth(connection) > 1
}
