//! Building and running an example.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Mutex, PoisonError};

use distlock_tests::{Worker, secs, within};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

/// A running example. It is killed on drop.
pub struct Example {
    pub process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

/// What an example printed before it exited.
#[derive(Debug)]
pub struct Ending {
    pub code: Option<i32>,
    pub output: String,
    pub errors: String,
}

impl Example {
    /// Starts an example with no more file descriptors than macOS gives by default.
    pub fn start(name: &str, arguments: &[&str]) -> Self {
        let mut process = Command::new("sh")
            .args(["-c", r#"ulimit -S -n 256 && exec "$0" "$@""#])
            .arg(built("--example", name))
            .args(arguments)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .expect("the example starts");
        let output = BufReader::new(process.stdout.take().expect("the output is piped")).lines();
        Self { process, output }
    }

    /// Waits for the next line of output.
    pub async fn line(&mut self) -> String {
        let line = within(secs(90), "the example prints a line", self.output.next_line()).await;
        line.expect("readable output").expect("the example is still running")
    }

    /// Waits until the example has exited, and so has every process that shares its error output.
    pub async fn end(mut self) -> Ending {
        self.process.stdout = Some(self.output.into_inner().into_inner());
        let exit = within(secs(480), "the example ends", self.process.wait_with_output()).await;
        let exit = exit.expect("an exit status");
        let text = |bytes| String::from_utf8(bytes).expect("the example prints text");
        Ending { code: exit.status.code(), output: text(exit.stdout), errors: text(exit.stderr) }
    }
}

/// `cargo test --test examples` builds no examples, and a stale one would prove nothing. `kind` is `--example` or `--bin`.
pub fn built(kind: &str, name: &str) -> PathBuf {
    let mut cargo = std::process::Command::new(env!("CARGO"));
    cargo.args(["build", "--workspace", "--all-features", kind, name]);
    if !cfg!(debug_assertions) {
        cargo.arg("--release");
    }
    // Some build scripts run again when they see the variables that Cargo set for this test.
    for (variable, _) in std::env::vars() {
        if variable.starts_with("CARGO_PKG_") || variable.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(variable);
        }
    }
    // Once each, so that no build replaces a program under a test that is running it.
    static BUILT: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    if !built.iter().any(|known| known == name) {
        let build = cargo.output().expect("Cargo runs");
        assert!(build.status.success(), "{}", String::from_utf8_lossy(&build.stderr));
        built.push(name.to_owned());
    }
    Worker::binary(if kind == "--example" { "examples" } else { "" }).join(name)
}
