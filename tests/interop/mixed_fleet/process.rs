//! A running worker. `worker/` lists its orders.

use distlock_tests::{Worker, eventually, soon};
use tokio::process::Command;

use crate::site::Site;

pub struct Process {
    pub label: &'static str,
    pub worker: Worker,
}

impl Process {
    pub async fn start(program: &str, label: &'static str, site: &Site) -> Self {
        let mut command = Command::new(program);
        command.args([&site.url, label]).args(&site.options);
        Self { label, worker: Worker::spawn(&mut command).await }
    }

    /// It gives up well within the default TTL, so that an expiry cannot pass for a release.
    pub async fn ask(&mut self, order: &str) -> String {
        soon(&format!("{} answers `{order}`", self.label), self.worker.ask(order)).await
    }

    pub async fn expect(&mut self, order: &str, answer: &str) {
        assert_eq!(self.ask(order).await, answer, "{}'s answer to `{order}`", self.label);
    }

    /// Gives an order that must succeed.
    pub async fn does(&mut self, order: &str) {
        self.expect(order, "ok").await;
    }

    /// Repeats an order until it has this answer.
    pub async fn until(&mut self, order: &str, answer: &str) {
        let what = format!("{} answers `{order}` with `{answer}`", self.label);
        eventually(&what, async || self.ask(order).await == answer).await;
    }

    /// Gives an order whose answer is a token or an id.
    pub async fn number(&mut self, order: &str) -> u64 {
        let answer = self.ask(order).await;
        answer.parse().unwrap_or_else(|_| panic!("{} answers `{order}` with {answer}", self.label))
    }

    /// Takes a lock, given as its names and options, and returns the token.
    pub async fn acquire(&mut self, lock: &str) -> u64 {
        self.number(&format!("lock acquire {lock}")).await
    }

    /// Waits for a lock until the option `wait=` ends, and must not get it.
    pub async fn waits_in_vain(&mut self, lock: &str) {
        let answer = self.ask(&format!("lock acquire {lock}")).await;
        // A wait that ends while Redis is slow to answer is `Unavailable`.
        let is_refused = answer == "Busy" || answer == "Unavailable";
        assert!(is_refused, "{} waited for `{lock}` and got {answer}", self.label);
    }

    /// Starts to wait for a lock, and returns once it is the `place`th client in the line.
    pub async fn line_up(&mut self, lock: &str, place: usize) {
        let name = lock.split(' ').next().expect("a name");
        self.does(&format!("start waiter lock acquire {lock}")).await;
        self.until(&format!("lock waiting {name}"), &place.to_string()).await;
    }

    /// The token of the job `waiter`, once it is in.
    pub async fn admitted(&mut self) -> u64 {
        self.number("await waiter").await
    }

    /// Starts an order as the job `work`, and returns once its work is in progress.
    pub async fn begin(&mut self, order: &str) {
        self.does(&format!("start work {order} gated")).await;
        self.does("gate").await;
    }

    /// Lets the job `work` go on, and returns its answer.
    pub async fn complete(&mut self) -> String {
        self.does("open").await;
        self.ask("await work").await
    }

    pub async fn kill(self) {
        self.worker.kill().await;
    }
}
