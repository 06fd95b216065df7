//! One call of `distlock.in_transaction`, on a connection of the user's.
//!
//! The user's code may have changed its role to one that has no rights in distlock's schema. So the call
//! is made between two changes of role, and all three travel as one message: a future that is dropped
//! cannot leave the user's code with the wrong role. Such a message takes no parameters, and text in it
//! would reach the logs, so an earlier statement puts them into settings.

use std::sync::atomic::Ordering;

use sqlx::{FromRow, PgConnection, Row, raw_sql};

use crate::error::{Error, Result};
use crate::store::postgres::{Database, fault};

/// Transactional work began in the role `distlock.role`. In any other transaction it is the present one,
/// if that will do, and else the login's.
const PUT_DOWN: &str = "
    select num_nulls(
        set_config('distlock.op', $1, true),
        set_config('distlock.bytes', $2::text, true),
        set_config('distlock.numbers', $3::text, true),
        set_config('distlock.users_role', current_setting('role'), true),
        set_config('distlock.acting_role', coalesce(
            nullif(current_setting('distlock.role', true), ''),
            case when has_schema_privilege('distlock', 'usage') then current_setting('role') else 'none' end
        ), true)
    )";
const CALL: &str = "
    select set_config('role', role, true) from current_setting('distlock.acting_role', true) as role where role <> '';
    select * from distlock.in_transaction();
    select set_config('role', role, true) from current_setting('distlock.users_role', true) as role where role <> ''";

pub(super) struct Call<'a> {
    pub(super) op: &'static str,
    pub(super) bytes: &'a [Option<&'a [u8]>],
    pub(super) numbers: &'a [i64],
}

pub(super) struct Reply {
    pub(super) state: String,
    #[cfg_attr(not(feature = "queue"), expect(dead_code))]
    pub(super) number: Option<i64>,
    pub(super) word: Option<String>,
}

impl Call<'_> {
    /// For a connection of which nothing is known, not even whether a pooler is in between.
    pub(super) async fn on(&self, connection: &mut PgConnection) -> Result<Reply> {
        self.send(connection, false).await.map_err(fault::classify)?.unless_read_only()
    }

    /// For a connection that must lead to the client's own database. That is the call's first number.
    #[cfg(feature = "queue")]
    pub(super) async fn in_database(
        &self,
        database: &Database,
        connection: &mut PgConnection,
    ) -> Result<Reply> {
        for has_checked in [false, true] {
            let numbers = &[&[database.place()], self.numbers].concat();
            let reply =
                Call { numbers, ..*self }.send(connection, keeps_statements(database)).await;
            let reply = reply.map_err(|error| of_users_statement(database, error))?;
            if reply.state != "elsewhere" {
                return reply.unless_read_only();
            } else if !has_checked {
                database.check(false).await?;
            }
        }
        Err(in_another_database())
    }

    /// For a connection on which each statement commits by itself.
    #[cfg(feature = "queue")]
    pub(super) async fn in_own_transaction(
        &self,
        database: &Database,
        connection: &mut PgConnection,
    ) -> Result<Reply> {
        let mut transaction = sqlx::Connection::begin(connection).await.map_err(fault::classify)?;
        let reply = self.in_database(database, &mut transaction).await?;
        let committed = transaction.commit().await;
        committed.map_err(|error| fault::of_commit(error).in_doubt_if_unanswered())?;
        Ok(reply)
    }

    async fn send(&self, connection: &mut PgConnection, is_kept: bool) -> sqlx::Result<Reply> {
        let put_down = sqlx::query(PUT_DOWN).bind(self.op).bind(self.bytes).bind(self.numbers);
        put_down.persistent(is_kept).execute(&mut *connection).await?;
        let rows = raw_sql(CALL).fetch_all(connection).await?;
        let row = rows.iter().find(|row| row.len() == 3).ok_or(sqlx::Error::RowNotFound)?;
        let (state, number, word) = FromRow::from_row(row)?;
        Ok(Reply { state, number, word })
    }
}

impl Reply {
    fn unless_read_only(self) -> Result<Self> {
        if self.state == "read only" { Err(made_read_only()) } else { Ok(self) }
    }
}

pub(super) fn made_read_only() -> Error {
    Error::config(
        "the transaction was made read only, as by `set transaction read only`, but distlock \
         must write in it",
    )
}

pub(super) fn in_another_database() -> Error {
    Error::config("the transaction is in another database than the client's own connections")
}

/// Whether a prepared statement is still there in the connection's next transaction.
pub(super) fn keeps_statements(database: &Database) -> bool {
    let connections = &database.connections;
    !connections.source.has_pooler() && !connections.has_forgetful_pooler.load(Ordering::Relaxed)
}

pub(super) fn of_users_statement(database: &Database, error: sqlx::Error) -> Error {
    if fault::is_of_pooler(&error) {
        database.connections.has_forgetful_pooler.store(true, Ordering::Relaxed);
    }
    match fault::code(&error) {
        "23505" => Error::unavailable("another transaction has been there first").caused_by(error),
        _ => fault::classify(error),
    }
}

/// Makes sure that the transaction cannot commit.
pub(super) async fn abort(connection: &mut PgConnection) {
    _ = raw_sql("do $$ begin raise 'distlock has aborted the transaction'; end $$")
        .execute(connection)
        .await;
}
