//! A real PostgreSQL process.

use std::fs::{self, File};
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use distlock_tests::{Port, eventually_within, secs};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

/// A server of the test's own on a loopback port, stopped on drop.
pub struct Postgres {
    process: Child,
    port: Port,
    directory: TempDir,
}

impl Postgres {
    /// Makes an empty database, and waits until the server accepts connections.
    pub async fn start() -> Self {
        let directory = TempDir::new().expect("a directory for the server");
        let mut initdb = unprivileged("initdb", directory.path());
        initdb.args(["-D", "data", "-U", "test", "--auth=trust", "--no-locale", "--no-sync"]);
        let made = initdb.output().expect("initdb runs (tests/run --all installs it)");
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));

        let port = Port::reserve();
        let process = unprivileged("postgres", directory.path())
            .args(["-D", "data", "-h", "127.0.0.1", "-p", &port.address().port().to_string()])
            .args(["-c", "unix_socket_directories=", "-c", "fsync=off"])
            .stderr(File::create(directory.path().join("log")).expect("a log file"))
            .spawn()
            .expect("postgres runs");
        let mut server = Self { process, port, directory };
        eventually_within(secs(60), "PostgreSQL is ready", async || {
            let log = fs::read_to_string(server.directory.path().join("log")).expect("its log");
            assert!(matches!(server.process.try_wait(), Ok(None)), "PostgreSQL exited:\n{log}");
            log.contains("ready to accept connections")
        })
        .await;
        server
    }

    pub fn url(&self) -> String {
        format!("postgres://test@{}/postgres", self.port.address())
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // SIGKILL would leave its children and its shared memory behind.
        if matches!(self.process.try_wait(), Ok(None)) {
            _ = kill_process(Pid::from_child(&self.process), Signal::QUIT);
            _ = self.process.wait();
        }
    }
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
