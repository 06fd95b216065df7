//! Real PostgreSQL and PgBouncer processes.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use sqlx::{AssertSqlSafe, Connection, PgConnection, PgPool, Row};
use tempfile::TempDir;

use crate::{Port, Proxy, eventually_within, secs};

/// A server of the test's own on a loopback port, stopped on drop or with this process. Its superuser
/// `test` needs no password; every other role does.
#[derive(Debug)]
pub struct Postgres {
    process: Option<Daemon>,
    port: Port,
    directory: TempDir,
    settings: Vec<String>,
}

impl Postgres {
    /// Makes an empty database, and waits until the server accepts connections.
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    /// With settings such as `max_connections=20`.
    pub async fn start_with(settings: &[&str]) -> Self {
        let directory = TempDir::new().expect("a directory for the server");
        run(unprivileged("initdb", directory.path()).args([
            "-D",
            "data",
            "-U",
            "test",
            "--auth=trust",
            "--no-locale",
            "--no-sync",
        ]));
        let access = "host all,replication test 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 md5";
        fs::write(directory.path().join("data/pg_hba.conf"), access).expect("its access rules");
        Self::launch_in(directory, settings).await
    }

    async fn launch_in(directory: TempDir, settings: &[&str]) -> Self {
        let settings = settings.iter().map(ToString::to_string).collect();
        let mut server = Self { process: None, port: Port::reserve(), directory, settings };
        server.restart().await;
        server
    }

    /// Starts a standby that each commit waits for. It follows this server through the proxy.
    pub async fn add_standby(&self) -> (Self, Proxy) {
        let directory = TempDir::new().expect("a directory for the standby");
        let (proxy, mut copy) =
            (Proxy::start(self.address()), unprivileged("pg_basebackup", directory.path()));
        copy.args(["-D", "data", "-R", "-N", "-c", "fast", "-d", &Self::url_at(proxy.address())]);
        run(&mut copy);
        // A promoted standby would inherit the wait for a standby.
        let standby = Self::launch_in(directory, &["synchronous_standby_names="]).await;
        self.execute("alter system set synchronous_standby_names = '*'").await;
        self.execute("select pg_reload_conf()").await;
        eventually_within(secs(60), "the standby is synchronous", async || {
            self.number("select count(*) from pg_stat_replication where sync_state = 'sync'").await
                == 1
        })
        .await;
        (standby, proxy)
    }

    /// Kills this server, and promotes the standby, which then takes over its address.
    pub async fn fail_over_to(&mut self, mut standby: Self) {
        self.stop();
        standby.execute("select pg_promote()").await;
        standby.execute("alter system reset synchronous_standby_names").await;
        standby.stop();
        std::mem::swap(&mut self.directory, &mut standby.directory);
        self.restart().await;
    }

    /// Ends the server as a crash would.
    pub fn stop(&mut self) {
        self.process = None;
    }

    /// Brings the server back with its data, stopping it first if it runs.
    pub async fn restart(&mut self) {
        self.stop();
        let mut postgres = unprivileged("postgres", self.directory.path());
        postgres.args(["-D", "data", "-h", "127.0.0.1", "-p", &self.address().port().to_string()]);
        // Only processes are killed here, so no test depends on the disk.
        let common =
            ["unix_socket_directories=", "fsync=off", "max_connections=300", "wal_keep_size=256MB"];
        for setting in common.into_iter().chain(self.settings.iter().map(String::as_str)) {
            postgres.args(["-c", setting]);
        }
        // SIGKILL would leave its children and its shared memory behind.
        let started =
            Daemon::start(postgres, self.directory.path(), "ready to accept", Signal::QUIT);
        self.process = Some(started.await);
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// The server's `postgres://` URL.
    pub fn url(&self) -> String {
        Self::url_at(self.address())
    }

    /// The URL for a proxy in front of it.
    pub fn url_at(address: SocketAddr) -> String {
        format!("postgres://test@{address}/postgres")
    }

    /// A pool, for a test's own data.
    pub async fn pool(&self) -> PgPool {
        PgPool::connect(&self.url()).await.expect("a pool")
    }

    /// Runs statements on a new connection.
    pub async fn execute(&self, sql: &str) -> Vec<sqlx::postgres::PgRow> {
        let mut connection = PgConnection::connect(&self.url()).await.expect("a connection");
        let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut connection).await;
        _ = connection.close().await;
        rows.unwrap_or_else(|error| panic!("{sql} failed: {error}"))
    }

    /// The statements that `pg_dump --schema-only` gives, without its commands for `psql`.
    pub fn dump_schema(&self) -> String {
        let mut dump = unprivileged("pg_dump", self.directory.path());
        let dump = run(dump.args(["--schema-only", "-d", &self.url()]));
        dump.lines().filter(|line| !line.starts_with('\\')).collect::<Vec<_>>().join("\n")
    }

    /// The answer to a query for one `bigint`.
    pub async fn number(&self, sql: &str) -> i64 {
        self.execute(sql).await[0].get(0)
    }
}

/// PgBouncer in transaction mode. It has two pools of the same database, `postgres` and `second`.
#[derive(Debug)]
pub struct PgBouncer {
    _process: Daemon,
    port: Port,
    _directory: TempDir,
}

impl PgBouncer {
    /// Each pool has `size` connections to the server.
    pub async fn start(server: &Postgres, size: u32) -> Self {
        let (directory, port) = (TempDir::new().expect("a directory"), Port::reserve());
        let target =
            format!("host=127.0.0.1 port={} dbname=postgres user=test", server.address().port());
        let config = format!(
            "[databases]\npostgres = {target}\nsecond = {target}\n[pgbouncer]\npool_mode = transaction\n\
             listen_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\nauth_type = any\n\
             default_pool_size = {size}\nmax_client_conn = 500\n\
             ignore_startup_parameters = extra_float_digits\n",
            port.address().port()
        );
        fs::write(directory.path().join("pgbouncer.ini"), config).expect("a config file");
        let mut pgbouncer = unprivileged("pgbouncer", directory.path());
        pgbouncer.arg("pgbouncer.ini");
        // It has no handler for SIGQUIT, which a shell's background job inherits as ignored.
        let _process = Daemon::start(pgbouncer, directory.path(), "process up", Signal::KILL).await;
        Self { _process, port, _directory: directory }
    }

    /// The URL of the first pool.
    pub fn url(&self) -> String {
        Postgres::url_at(self.port.address())
    }

    /// The URL of the other.
    pub fn second_url(&self) -> String {
        format!("postgres://test@{}/second", self.port.address())
    }
}

#[derive(Debug)]
struct Daemon {
    process: Child,
    /// Ends it when this process ends, which one in a `static` needs.
    undertaker: Child,
    stop: Signal,
}

impl Daemon {
    async fn start(mut command: Command, directory: &Path, ready: &str, stop: Signal) -> Self {
        let log = directory.join("log");
        let process = command.stderr(File::create(&log).expect("a log file")).spawn();
        let process = process.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let script = r#"trap '' INT TERM; read -r _; kill "-$2" "$0"; sleep 1; rm -rf "$1""#;
        let mut undertaker = Command::new("sh");
        undertaker.args(["-c", script, &process.id().to_string()]).arg(directory);
        undertaker.arg(stop.as_raw().to_string());
        undertaker.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let mut daemon = Self { process, undertaker: undertaker.spawn().expect("a shell"), stop };
        eventually_within(secs(60), "the server is ready", async || {
            let log = fs::read_to_string(&log).expect("its log");
            assert!(matches!(daemon.process.try_wait(), Ok(None)), "{command:?} exited:\n{log}");
            log.contains(ready)
        })
        .await;
        daemon
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = (self.undertaker.kill(), self.undertaker.wait());
        if matches!(self.process.try_wait(), Ok(None)) {
            _ = kill_process(Pid::from_child(&self.process), self.stop);
            _ = self.process.wait();
        }
    }
}

fn run(command: &mut Command) -> String {
    let ran = command.output().expect("it runs (tests/run --all installs PostgreSQL)");
    assert!(ran.status.success(), "{command:?}: {}", String::from_utf8_lossy(&ran.stderr));
    String::from_utf8_lossy(&ran.stdout).into_owned()
}

/// PostgreSQL refuses to run as root, so root runs it as `nobody`, who is given `directory`.
fn unprivileged(program: &str, directory: &Path) -> Command {
    const NOBODY: u32 = 65534;
    let mut command = Command::new(program);
    command.current_dir(directory).stdin(Stdio::null());
    if geteuid().is_root() {
        chown(directory, Some(NOBODY), Some(NOBODY)).expect("root can give a directory away");
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}
