//! Fencing a PostgreSQL transaction with a lease's tokens.

use std::time::Duration;

use sqlx::{PgConnection, Postgres};

use super::call::{Call, abort};
use super::open::is_in_savepoint;
use crate::error::{Error, Result};
use crate::lease::GONE;
use crate::limits::FOREVER;
use crate::lock::{Hold, Lease};
use crate::store::postgres::{micros, unreadable};
use crate::store::{Mode, Renew, TokenSource};
use crate::{context, telemetry};

/// A fence waits this long at a time, so that it soon learns if its own lease has ended.
const SLICE: Duration = Duration::from_millis(500);

impl Lease {
    /// Makes `transaction` commit only if no later holder of these names has fenced. Call it before
    /// any other statement. The lock may be in any store; the database needs distlock's
    /// [schema](crate::postgres::migrate).
    ///
    /// It waits for an earlier holder's transaction, and ends that after half a TTL.
    ///
    /// ```no_run
    /// # async fn example(guard: distlock::Guard, pool: sqlx::PgPool) -> Result<(), Box<dyn std::error::Error>> {
    /// let mut tx = pool.begin().await?;
    /// guard.fence(&mut tx).await?;
    /// sqlx::query("update seats set sold = true where id = 7").execute(&mut *tx).await?;
    /// tx.commit().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// Its limits:
    ///
    /// - It cannot tell two Redis servers apart if their database numbers are equal. Give each its own
    ///   `prefix`.
    /// - It may answer `Lost` for a lease that is over a week old and has not fenced for a week.
    /// - PostgreSQL can end only a backend, not one transaction. If a fenced transaction ends in the very
    ///   instant in which a later holder ends it, its connection's next statement can fail.
    ///
    /// # Errors
    ///
    /// `Lost` if the lease has ended or a later holder has fenced. `Config` for a read lock or a
    /// permit, in a savepoint, if the schema is missing, or if a lock of another store has fenced the name
    /// under the same prefix. `Unavailable` if the database fails, or above READ COMMITTED
    /// if it had to wait for a commit. After any of them the transaction is aborted, so that
    /// ignoring the error commits nothing.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, the transaction may not be fenced: roll it back.
    pub async fn fence(&self, transaction: &mut sqlx::Transaction<'_, Postgres>) -> Result<()> {
        self.fence_on(transaction).await.map_err(context::noted)
    }

    pub(super) async fn fence_on(&self, connection: &mut PgConnection) -> Result<()> {
        let fenced = self.fence_each(connection).await;
        if fenced.is_err() {
            abort(connection).await;
        }
        fenced
    }

    async fn fence_each(&self, connection: &mut PgConnection) -> Result<()> {
        if self.mode != Mode::Exclusive {
            return Err(Error::config(
                "only an exclusive lock can fence: its holders have an order",
            ));
        }
        if is_in_savepoint(connection) {
            return Err(Error::config(
                "fence the outermost transaction: a savepoint's rollback undoes a fence",
            ));
        }
        let mut holds: Vec<_> = self.holds.iter().collect();
        holds.sort_by_key(|hold| hold.name());
        for hold in holds {
            self.fence_name(hold, connection).await?;
        }
        Ok(())
    }

    async fn fence_name(&self, hold: &Hold, connection: &mut PgConnection) -> Result<()> {
        let (core, ttl) = (&self.lines.core, hold.lease.ttl);
        let (prefix, name) = (Some(core.prefix.as_bytes()), Some(hold.name().as_bytes()));
        let (source, is_ordered) = number_of(core.store.locks.token_source());
        let numbers = &[hold.token as i64, source, is_ordered.into(), micros(SLICE.min(ttl / 4))];
        let (ends_rival_at, gives_up_at) = (core.runtime.after(ttl / 2), core.runtime.after(ttl));
        while self.is_held() {
            if core.runtime.now() >= gives_up_at {
                return Err(Error::unavailable(
                    "another transaction under this lock is still open",
                ));
            }
            let reply =
                Call { op: "fence", bytes: &[prefix, name], numbers }.on(connection).await?;
            match (&*reply.state, reply.word) {
                ("fenced", _) if is_ordered => return Ok(()),
                // The tokens prove nothing, but whoever holds the lock now has no later holder.
                ("fenced", _) => return self.confirm(hold).await,
                ("superseded", _) => return Err(Error::lost()),
                ("other store", _) => return Err(of_other_store()),
                ("no transaction", _) => return Err(Error::config("the transaction has ended")),
                ("sibling", _) => {}
                ("rival", Some(rival)) => {
                    // The rival had fenced before this, so it is the earlier holder.
                    if self.confirm(hold).await.is_ok() && core.runtime.now() >= ends_rival_at {
                        let bytes = &[prefix, name, Some(rival.as_bytes())];
                        let end = Call { op: "end_rival", bytes, numbers: &[] };
                        if end.on(connection).await?.state == "forbidden" {
                            telemetry::may_not_end_transaction();
                        }
                    }
                }
                _ => return Err(unreadable()),
            }
        }
        Err(Error::lost())
    }

    /// Asks the lock's store, which may have forgotten the lease without its holder knowing.
    async fn confirm(&self, hold: &Hold) -> Result<()> {
        let check = Renew { lease: hold.lease.id.clone(), ttl: Duration::ZERO, patience: FOREVER };
        if !self.lines.core.store.renew(check).await? {
            hold.lease.lose(GONE);
        }
        if self.is_held() { Ok(()) } else { Err(Error::lost()) }
    }
}

/// The number that `fences` stores for it, and whether a later holder's token is always greater.
fn number_of(source: TokenSource) -> (i64, bool) {
    match source {
        TokenSource::Memory => (1, true),
        TokenSource::Postgres => (2, true),
        TokenSource::Redis { database } => (10 + 2 * database, true),
        TokenSource::Redisson { database } => (11 + 2 * database, false),
    }
}

fn of_other_store() -> Error {
    Error::config(
        "a lock of another store, or of another Redis database, has fenced this name, and their holders \
         do not exclude each other; give each store its own `prefix`, or if the locks have moved for \
         good, run `update distlock.fences set fenced_at = fenced_at - fenced_at % 86400000000`",
    )
}
