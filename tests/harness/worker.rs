//! Child processes that take orders by the line, and can be stopped and killed for real.

use std::path::PathBuf;
use std::process::Stdio;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use crate::{secs, soon, within};

/// A child process that answers each line of its input with one line. It is killed on drop.
#[derive(Debug)]
pub struct Worker {
    process: Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
}

impl Worker {
    /// Starts `harness/bin/lock_worker.rs`, which lists its orders, with a client of `url`.
    pub async fn for_locks(url: &str) -> Self {
        Self::spawn(Command::new(Self::binary("lock_worker")).arg(url)).await
    }

    /// Starts any program, and waits for it to print the line `ready`.
    pub async fn spawn(command: &mut Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut process =
            command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let input = process.stdin.take().expect("the input is piped");
        let output = BufReader::new(process.stdout.take().expect("the output is piped")).lines();
        let mut worker = Self { process, input, output };
        assert_eq!(worker.answer().await, "ready");
        worker
    }

    /// The path of one of this package's programs, which Cargo builds beside the tests' folder.
    pub fn binary(name: &str) -> PathBuf {
        let test = std::env::current_exe().expect("the test's own path");
        test.ancestors().nth(2).expect("Cargo's profile folder").join(name)
    }

    /// Sends an order without waiting for its answer.
    pub async fn tell(&mut self, order: &str) {
        self.input.write_all(format!("{order}\n").as_bytes()).await.expect("the worker listens");
    }

    /// Waits for the next line of output.
    pub async fn answer(&mut self) -> String {
        let line = within(secs(90), "the worker answers", self.output.next_line()).await;
        line.expect("readable output").expect("the worker exited without an answer")
    }

    /// Sends an order and waits for its answer.
    pub async fn ask(&mut self, order: &str) -> String {
        self.tell(order).await;
        self.answer().await
    }

    /// Sends SIGSTOP, and returns once the process has stopped.
    pub fn pause(&self) {
        kill_process(self.pid(), Signal::STOP).expect("SIGSTOP is delivered");
        waitid(WaitId::Pid(self.pid()), WaitIdOptions::STOPPED).expect("the worker stops");
    }

    /// Sends SIGCONT.
    pub fn resume(&self) {
        kill_process(self.pid(), Signal::CONT).expect("SIGCONT is delivered");
    }

    /// Sends SIGKILL, and returns once the process is gone.
    pub async fn kill(mut self) {
        self.process.kill().await.expect("SIGKILL is delivered");
    }

    /// Whether the process has exited.
    pub fn has_ended(&mut self) -> bool {
        self.process.try_wait().expect("its status").is_some()
    }

    /// Closes the input, and checks that the process then exits with success.
    pub async fn finish(mut self) {
        drop(self.input);
        let status = soon("the worker exits", self.process.wait()).await.expect("an exit status");
        assert!(status.success(), "the worker ended with {status}");
    }

    fn pid(&self) -> Pid {
        self.process.id().and_then(|id| Pid::from_raw(id as i32)).expect("the worker is alive")
    }
}
