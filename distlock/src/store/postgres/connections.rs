//! The client's own connections, which users' transactions cannot use up, and how a group of
//! operations runs on one. They belong to the client's own thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use sqlx::postgres::PgRow;
use sqlx::{ConnectOptions, FromRow, PgConnection, raw_sql};
use tokio::sync::OnceCell;

use super::op::{Answer, Lane, Op, micros};
use super::sessions::{Session, Sessions};
use super::source::Source;
use super::{fault, schema};
use crate::error::{ErrorKind, Result};
use crate::runtime::Runtime;

const CALL: &str = "call distlock.serve_and_commit($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, null, null, null, null)";

// A pooler that keeps no prepared statements takes parameters only inside a transaction. The cursor
// puts the work off until the commit, so that here too no lock is held across a round trip.
const POOLED_BEGIN: &str = "
    begin isolation level read committed;
    set local idle_in_transaction_session_timeout = '10s';
    close all";
const POOLED_DECLARE: &str = "
    declare answers no scroll cursor with hold for
    select * from distlock.serve($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)";
/// These rows come as text, in which sqlx reads only one form of `bytea`.
const POOLED_COMMIT: &str =
    "commit; set local bytea_output = hex; fetch all from answers; close answers";

const SET_ROLE: &str = "select set_config('role', $1, false)";

/// One more than the calls on any one subject can use at once.
const SHARED: usize = 4;

pub(crate) struct Connections {
    pub(crate) source: Source,
    pub(crate) runtime: Runtime,
    pub(crate) timeout: Duration,
    pub(crate) prefix: String,
    pub(crate) client_id: String,
    label: String,
    for_renewals: Sessions,
    shared: Sessions,
    /// What the user's pool has set, which ours follow.
    role: OnceCell<Option<String>>,
    may_migrate: bool,
    has_schema: AtomicBool,
    /// Learnt from the first statement that such a pooler loses.
    pub(crate) has_forgetful_pooler: AtomicBool,
}

impl Connections {
    pub(super) fn new(
        source: Source,
        runtime: Runtime,
        timeout: Duration,
        prefix: String,
        label: String,
        may_migrate: bool,
    ) -> Self {
        Self {
            source,
            timeout,
            prefix,
            client_id: runtime.unique_id(),
            label,
            for_renewals: Sessions::new(runtime.clone(), 1),
            shared: Sessions::new(runtime.clone(), SHARED),
            role: OnceCell::new(),
            may_migrate,
            has_schema: false.into(),
            has_forgetful_pooler: false.into(),
            runtime,
        }
    }

    /// Migrates, and opens what renewals and calls need.
    pub(super) async fn open(self: &Arc<Self>, if_read_only: ErrorKind) -> Result<()> {
        for sessions in [&self.for_renewals, &self.shared] {
            if sessions.is_empty() || !self.has_schema.load(Ordering::SeqCst) {
                sessions.take(|| self.clone().connect(if_read_only)).await?.give_back();
            }
        }
        Ok(())
    }

    pub(super) async fn close(&self) {
        self.for_renewals.close().await;
        self.shared.close().await;
        self.runtime.timeout(self.timeout, self.source.close()).await;
    }

    async fn connect(self: Arc<Self>, if_read_only: ErrorKind) -> Result<PgConnection> {
        let logged_in = self.runtime.timeout(self.source.connect_timeout, self.log_in()).await;
        let mut connection = logged_in.ok_or_else(fault::timed_out)?.map_err(fault::classify)?;
        if !self.has_schema.load(Ordering::SeqCst) {
            let prepared = schema::prepare(&mut connection, if_read_only, self.may_migrate);
            self.runtime.timeout(schema::LIMIT, prepared).await.ok_or_else(fault::timed_out)??;
            self.has_schema.store(true, Ordering::SeqCst);
        }
        Ok(connection)
    }

    async fn log_in(&self) -> sqlx::Result<PgConnection> {
        let mut connection =
            self.source.own_options().disable_statement_logging().connect().await?;
        if let Some(role) = self.role.get_or_try_init(|| self.source.role_of_pool()).await? {
            sqlx::query(SET_ROLE).bind(role).persistent(false).execute(&mut connection).await?;
        }
        Ok(connection)
    }

    pub(super) async fn take(self: &Arc<Self>, lane: Lane, deadline: Instant) -> Result<Session> {
        let connect = || self.clone().connect(ErrorKind::Unavailable);
        let taken = async {
            if lane == Lane::Renewal {
                match self.for_renewals.take(connect).await {
                    // It has broken, and cannot be replaced.
                    Err(_) if !self.shared.is_empty() => {}
                    taken => return taken,
                }
            }
            self.shared.take(connect).await
        };
        let taken = self.runtime.timeout(self.runtime.until(deadline), taken).await;
        taken.unwrap_or_else(|| Err(self.shared.refusal().unwrap_or_else(fault::timed_out)))
    }

    /// Runs the operations once, and answers those that ran. The session is kept only if it is known to
    /// be in order.
    pub(super) async fn run(
        &self,
        mut session: Session,
        ops: &[&Op],
        patience: Duration,
    ) -> sqlx::Result<Vec<Answer>> {
        let is_pooled = self.has_forgetful_pooler.load(Ordering::Relaxed);
        let row = self.call(&mut session.connection, ops, patience, is_pooled).await;
        match &row {
            Err(error) if fault::is_of_pooler(error) => {
                self.has_forgetful_pooler.store(true, Ordering::Relaxed);
            }
            // A new connection may find the primary.
            Err(error) if is_pooled || fault::is_of_server(error) => {}
            _ => session.give_back(),
        }
        split(&row?)
    }

    async fn call(
        &self,
        connection: &mut PgConnection,
        ops: &[&Op],
        patience: Duration,
        is_pooled: bool,
    ) -> sqlx::Result<PgRow> {
        fn each<'a, T>(ops: &[&'a Op], part: impl Fn(&'a Op) -> T) -> Vec<T> {
            ops.iter().copied().map(part).collect()
        }
        let query = sqlx::query(if is_pooled { POOLED_DECLARE } else { CALL })
            .bind(self.prefix.as_bytes())
            .bind(&self.client_id)
            .bind(self.label.as_bytes())
            .bind(micros(patience))
            .bind(each(ops, |op| op.kind))
            .bind(each(ops, |op| if op.locks_name { op.subject.word() } else { "" }))
            .bind(each(ops, |op| op.name.as_bytes()))
            .bind(each(ops, Op::arguments))
            .bind(each(ops, |op| op.word.as_deref().map(str::as_bytes)))
            .bind(each(ops, |op| op.payload.as_deref()));
        let mut rows = if is_pooled {
            raw_sql(POOLED_BEGIN).execute(&mut *connection).await?;
            query.persistent(false).execute(&mut *connection).await?;
            raw_sql(POOLED_COMMIT).fetch_all(connection).await?
        } else {
            query.fetch_all(connection).await?
        };
        rows.pop().ok_or(sqlx::Error::RowNotFound)
    }
}

fn split(row: &PgRow) -> sqlx::Result<Vec<Answer>> {
    let (states, sizes, numbers, data): (Vec<String>, Vec<i32>, Vec<i64>, Vec<Vec<u8>>) =
        FromRow::from_row(row)?;
    let (mut numbers, mut data) = (numbers.into_iter(), data.into_iter());
    let answer = |(state, &[of_numbers, of_data]): (String, &[i32; 2])| Answer {
        state,
        numbers: numbers.by_ref().take(of_numbers as usize).collect(),
        data: data.by_ref().take(of_data as usize).collect(),
        resent: false,
        queued: Duration::ZERO,
    };
    Ok(states.into_iter().zip(sizes.as_chunks().0).map(answer).collect())
}
