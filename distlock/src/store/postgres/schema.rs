//! The schema's migrations, and the privileges that a client needs in it.

use std::collections::BTreeSet;
use std::time::Duration;

use sqlx::{Connection, FromRow, PgConnection, PgPool, Row, raw_sql};

use super::fault::{self, classify};
use crate::error::{Error, ErrorKind, Result};

/// What a released file makes never changes.
pub(crate) const MIGRATIONS: [&str; 9] = [
    include_str!("../../../migrations/0001_distlock_schema.sql"),
    include_str!("../../../migrations/0002_distlock_locks.sql"),
    include_str!("../../../migrations/0003_distlock_records.sql"),
    include_str!("../../../migrations/0004_distlock_queues.sql"),
    include_str!("../../../migrations/0005_distlock_calls.sql"),
    include_str!("../../../migrations/0006_distlock_attempts.sql"),
    include_str!("../../../migrations/0007_distlock_transactions.sql"),
    include_str!("../../../migrations/0008_distlock_bounded_work.sql"),
    include_str!("../../../migrations/0009_distlock_groups.sql"),
];
/// The table `migrations` ends at this version for as long as the schema only gains things, because a
/// process refuses a higher one there. Each later file leaves a function that is named for its version.
const LAST_BREAKING: i32 = 5;

/// How long the migrations may take, behind those of other processes and behind `TRIES` waits for a table.
pub(super) const LIMIT: Duration = Duration::from_secs(30);
const TRIES: usize = 40;

/// It needs no privilege.
const LOOK: &str = "
    select current_setting('transaction_read_only')::boolean,
        exists (select from pg_tables where schemaname = 'distlock' and tablename = 'migrations'),
        (select coalesce(max(substring(proname from '^version_([0-9]+)$')::integer), 0)
            from pg_proc where pronamespace = to_regnamespace('distlock'))";
const LISTED_VERSION: &str = "select coalesce(max(version), 0) from distlock.migrations";
/// The number spells "distlock". A process that freezes in here must not keep the others out. And while
/// a migration waits for a table, every call on that waits behind it, so it soon makes way.
const TAKE_TURN: &str = "
    begin isolation level read committed;
    set local idle_in_transaction_session_timeout = '10s';
    select pg_advisory_xact_lock(7235441143073563499);
    set local lock_timeout = '250ms'";
const ROLE: &str = "select quote_ident(current_user)";
const MAKE_WAY: &str = "select pg_sleep(0.25)";

/// A dump of the schema alone lacks these rows.
const HAS_SEEDS: &str = "
    select (select count(*) from distlock.migrations) >= 5 and (select count(*) from distlock.floors) >= 2";
const SOW: &str = "
    insert into distlock.migrations select generate_series(1, 5) on conflict do nothing;
    insert into distlock.floors values ('holders', 0), ('fences', 0) on conflict do nothing";

/// Each thing that the role cannot use, and the statement that mends it.
const LACKING: &str = "
    select '', format('grant usage on schema distlock to %I', current_user)
    from pg_namespace where nspname = 'distlock' and not has_schema_privilege(oid, 'usage')
    union all
    select relname, format('grant select, insert, update, delete on all tables in schema distlock to %I', current_user)
    from pg_class, unnest(array['select', 'insert', 'update', 'delete']) as privilege
    where relnamespace = to_regnamespace('distlock') and relkind = 'r'
        and (relname <> 'migrations' or privilege = 'select') and not has_table_privilege(oid, privilege)
    union all
    select relname, format('alter table distlock.%I disable row level security', relname)
    from pg_class where relnamespace = to_regnamespace('distlock') and relkind = 'r' and row_security_active(oid)
    union all
    select proname, format('grant execute on all routines in schema distlock to %I', current_user)
    from pg_proc where pronamespace = to_regnamespace('distlock') and not has_function_privilege(oid, 'execute')";

/// Creates the schema `distlock`, or brings it up to date. Any number of processes may do so at once,
/// and those of the last release go on working meanwhile.
///
/// Connecting a client does this too. Call it to use a role with more privileges than the service
/// has, or for [`Lease::fence`](crate::Lease::fence) under a lock that is held in Redis. The SQL is
/// in this crate's folder `migrations`, for a tool of your own.
///
/// The schema of a later release is accepted if it has only gained things, so you can roll back. A database
/// that was made from `pg_dump --schema-only` works.
///
/// # Errors
///
/// `Config` if the role may not do it, if a later release has changed the schema beyond adding to it,
/// or if the server takes no writes. `Unavailable` if the server does not answer, or if a table stays
/// locked for 20 s.
///
/// # Cancel safety
///
/// If it is dropped, all or nothing is applied.
pub async fn migrate(pool: &PgPool) -> Result<()> {
    let mut connection = pool.acquire().await.map_err(classify)?;
    bring_up_to_date(&mut connection, ErrorKind::Config).await
}

/// Also checks that the role can use all that this release has in the schema.
pub(super) async fn prepare(
    connection: &mut PgConnection,
    if_read_only: ErrorKind,
    may_migrate: bool,
) -> Result<()> {
    let migrated = match may_migrate {
        true => bring_up_to_date(connection, if_read_only).await,
        false => check_is_up_to_date(connection, if_read_only).await,
    };
    if migrated.as_ref().is_err_and(|error| error.kind() != ErrorKind::Config) {
        return migrated;
    }
    let mut statements = BTreeSet::new();
    for row in raw_sql(LACKING).fetch_all(connection).await.map_err(classify)? {
        let (name, statement): (String, String) = FromRow::from_row(&row).map_err(classify)?;
        if MIGRATIONS.iter().any(|sql| sql.contains(&format!("distlock.{name}"))) {
            statements.insert(statement);
        }
    }
    if statements.is_empty() {
        return migrated;
    }
    let statements = Vec::from_iter(statements).join("; ");
    Err(Error::config(format!(
        "the role lacks a privilege; an administrator must run: {statements}"
    )))
}

async fn bring_up_to_date(connection: &mut PgConnection, if_read_only: ErrorKind) -> Result<()> {
    let mut tries = 0;
    while !missing(connection, if_read_only).await?.is_empty() {
        tries += 1;
        let mut transaction = connection.begin_with(TAKE_TURN).await.map_err(classify)?;
        let migrations = missing(&mut transaction, if_read_only).await?;
        let Err(error) = apply(&mut transaction, migrations).await else {
            transaction.commit().await.map_err(classify)?;
            break;
        };
        transaction.rollback().await.map_err(classify)?;
        if fault::code(&error) == "42501" {
            let row = raw_sql(ROLE).fetch_one(connection).await.map_err(classify)?;
            return Err(may_not_migrate(row.try_get(0).map_err(classify)?).caused_by(error));
        } else if !fault::is_locked(&error) || tries == TRIES {
            return Err(classify(error));
        }
        raw_sql(MAKE_WAY).execute(&mut *connection).await.map_err(classify)?;
    }
    let seeds = raw_sql(HAS_SEEDS).fetch_one(&mut *connection).await.map_err(classify)?;
    if !seeds.try_get::<bool, _>(0).map_err(classify)? {
        raw_sql(SOW).execute(connection).await.map_err(classify)?;
    }
    Ok(())
}

async fn check_is_up_to_date(connection: &mut PgConnection, if_read_only: ErrorKind) -> Result<()> {
    let fault = match missing(connection, if_read_only).await?.len() {
        0 => return Ok(()),
        count if count == MIGRATIONS.len() => "this database has no schema distlock",
        _ => "the schema distlock is of an earlier release",
    };
    Err(Error::config(format!("{fault}; run `distlock migrate`")))
}

async fn apply(connection: &mut PgConnection, migrations: &[&'static str]) -> sqlx::Result<()> {
    for &migration in migrations {
        raw_sql(migration).execute(&mut *connection).await?;
    }
    Ok(())
}

fn may_not_migrate(role: &str) -> Error {
    Error::config(format!(
        "the role lacks the privilege to create or update the schema distlock; an administrator must \
         run `distlock::postgres::migrate` or apply the files in distlock/migrations, or if there is no \
         such schema yet, run: create schema distlock authorization {role}"
    ))
}

async fn missing(
    connection: &mut PgConnection,
    if_read_only: ErrorKind,
) -> Result<&'static [&'static str]> {
    let found = raw_sql(LOOK).fetch_one(&mut *connection).await.map_err(classify)?;
    let (is_read_only, has_tables, added): (bool, bool, i32) =
        FromRow::from_row(&found).map_err(classify)?;
    if is_read_only {
        return Err(Error::new(if_read_only, fault::READ_ONLY));
    } else if !has_tables {
        return Ok(&MIGRATIONS);
    }
    let listed = raw_sql(LISTED_VERSION).fetch_one(connection).await;
    let listed: i32 = listed.and_then(|row| row.try_get(0)).map_err(classify)?;
    if listed > LAST_BREAKING {
        return Err(Error::config(format!(
            "the schema distlock has version {listed}, which is newer than this release can use"
        )));
    }
    Ok(MIGRATIONS.get(listed.max(added) as usize..).unwrap_or_default())
}
