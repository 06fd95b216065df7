//! What `distlock doctor` can see of a PostgreSQL. Connecting has checked the schema and the grants.

use sqlx::{FromRow, raw_sql};

use super::database::Database;
use super::fault::{self, classify};
use crate::error::Result;
use crate::store::Finding;
use crate::store::Grade::{Fault, Fine, Warning};

const SETTINGS: &str = "
    select distlock.place(),
        current_setting('fsync')::boolean and not exists (
            select from pg_class where relnamespace = 'distlock'::regnamespace and relpersistence = 'u'
        ),
        current_setting('synchronous_standby_names') <> '',
        exists (select from pg_stat_replication), current_setting('autovacuum')::boolean";

pub(super) async fn examine(database: &Database) -> Result<Vec<Finding>> {
    let connections = &database.connections;
    let read = async {
        let mut connection = connections.source.connection(|| false, &connections.runtime).await?;
        FromRow::from_row(&raw_sql(SETTINGS).fetch_one(&mut *connection).await?)
    };
    let read = connections.runtime.timeout(connections.timeout, read).await;
    let (place, syncs, waits_for_standby, has_standby, vacuums): (i64, bool, bool, bool, bool) =
        read.ok_or_else(fault::timed_out)?.map_err(classify)?;

    let mut findings = vec![Fine.of("grants", "the schema is up to date, and the role may use it")];
    findings.push(match syncs {
        true => Fine.of("persistence", "commits reach the disk"),
        false => Warning.of(
            "persistence",
            "a crash can lose or damage commits; set fsync = on, and keep distlock's tables logged",
        ),
    });
    findings.push(match (waits_for_standby, has_standby) {
        (true, true) => Fine.of("replicas", "commits wait for a standby"),
        (true, false) => Fault.of(
            "replicas",
            "commits wait for a standby, and none is connected; start one, or clear synchronous_standby_names",
        ),
        (false, _) => Warning.of(
            "replicas",
            "a failover can lose the last results and messages; set synchronous_standby_names",
        ),
    });
    findings.push(match database.listener.is_listening() {
        true => Fine.of("notices", "they arrive"),
        false => Warning.of(
            "notices",
            "they do not arrive, as behind a pooler, so waiters poll; give the client a direct_url",
        ),
    });
    if database.check(false).await.is_ok() && database.place() != place {
        findings.push(
            Fault.of(
                "proxies",
                "direct_url leads to another database than the URL; make them agree",
            ),
        );
    }
    if !vacuums {
        findings.push(
            Warning.of("vacuum", "locks and queues slow down without it; set autovacuum = on"),
        );
    }
    Ok(findings)
}
