//! Writes the work's result into its transaction, last before the COMMIT.
//!
//! The work may have changed its role to one that has no rights in distlock's schema, so a first statement
//! changes that back. Unlike a `call`, nothing of the user's can follow if this is dropped, so both
//! statements can be prepared ones.
//!
//! The COMMIT does not travel with the result. The write can wait for a rival's, and the leases must be
//! checked after that (promise P3).

use std::sync::Arc;
use std::time::Duration;

use sqlx::PgConnection;

use super::call::{in_another_database, keeps_statements, made_read_only, of_users_statement};
use crate::error::{Error, Result};
use crate::store::postgres::{Database, micros, unreadable};
use crate::store::record::SaveStep;

/// Answers with the transaction's owner and the role that it had.
const TAKE_FIRST_ROLE: &str = "
    select current_setting('distlock.owner', true), current_setting('role'),
        set_config('role', coalesce(nullif(current_setting('distlock.role', true), ''), current_setting('role')), true)";
const STORE: &str = "select distlock.store($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)";

/// What a transaction stores besides the work's own writes.
pub(crate) enum Stores {
    /// For a request with no key.
    Nothing,
    Result {
        id: Arc<str>,
        fingerprint: Arc<str>,
        attempt: u32,
        retain: Duration,
    },
    /// A step's result, in place of this mark.
    Step(SaveStep),
}

pub(super) enum Stored {
    Written {
        has_standby: bool,
    },
    /// The transaction is not the one that distlock began, so nothing was written.
    EndedByWork,
}

pub(super) async fn store(
    database: &Database,
    connection: &mut PgConnection,
    owner: u64,
    stores: &Stores,
    result: &[u8],
) -> Result<Stored> {
    // The database's `place` is out of date after a restart.
    for has_checked in [false, true] {
        let state = try_to_store(database, connection, owner, stores, result).await;
        match state.map_err(|error| of_users_statement(database, error))?.as_deref() {
            None => return Ok(Stored::EndedByWork),
            Some("stored") => return Ok(Stored::Written { has_standby: false }),
            Some("stored with standby") => return Ok(Stored::Written { has_standby: true }),
            Some("superseded") => return Err(Error::lost()),
            Some("read only") => return Err(made_read_only()),
            Some("elsewhere") if has_checked => {}
            Some("elsewhere") => database.check(false).await?,
            Some(_) => return Err(unreadable()),
        }
    }
    Err(in_another_database())
}

/// Gives the answer of `distlock.store`, or `None` if the transaction is not the owner's.
async fn try_to_store(
    database: &Database,
    connection: &mut PgConnection,
    owner: u64,
    stores: &Stores,
    result: &[u8],
) -> sqlx::Result<Option<String>> {
    let is_kept = keeps_statements(database);
    let (marked, users_role): (Option<String>, String) =
        sqlx::query_as(TAKE_FIRST_ROLE).persistent(is_kept).fetch_one(&mut *connection).await?;
    if marked != Some(owner.to_string()) {
        return Ok(None);
    }
    let (id, of_key, step) = match stores {
        Stores::Nothing => (None, None, None),
        Stores::Result { id, fingerprint, attempt, retain } => {
            (Some(id), Some((fingerprint, *attempt, *retain)), None)
        }
        Stores::Step(mark) => (Some(&mark.id), None, Some(mark)),
    };
    sqlx::query_scalar(STORE)
        .bind(database.place())
        .bind(users_role)
        .bind(database.connections.prefix.as_bytes())
        .bind(&database.connections.client_id)
        .bind(owner as i64)
        .bind(id.map(|id| id.as_bytes()))
        .bind(id.and(Some(result)))
        .bind(of_key.map(|(fingerprint, _, _)| fingerprint.as_bytes()))
        .bind(of_key.map(|(_, attempt, _)| i64::from(attempt)))
        .bind(of_key.map(|(_, _, retain)| micros(retain)))
        .bind(step.map(|mark| mark.name.as_bytes()))
        .bind(step.map(|mark| mark.serial as i64))
        .persistent(is_kept)
        .fetch_one(connection)
        .await
}
