//! Tasks of several processes that contend until they are stopped, so that a version which starves
//! the other cannot pass by finishing first.

use std::time::Instant;

use distlock_tests::{PATIENCE, RedisServer, eventually};

use crate::journal::Journal;
use crate::process::Process;

/// What each task must add to its sections in a round.
const SECTIONS_A_ROUND: u64 = 10;
/// Two for each section, and far more than a turn for every task of any crowd.
const LINES_THAT_MAY_PASS: usize = 4000;

pub struct Crowd {
    /// First, so that they are dropped before the server that they write to.
    members: Vec<Member>,
    /// Has the journal and the counts, out of reach of the site's ACL and slots.
    witness: RedisServer,
    journal: Journal,
}

struct Member {
    process: Process,
    /// Each task's lock. Its place is its id.
    tasks: Vec<&'static str>,
}

impl Crowd {
    pub async fn new() -> Self {
        Self { witness: RedisServer::start().await, journal: Journal::default(), members: vec![] }
    }

    /// Starts a task for each lock, given as its names and options.
    pub async fn add(&mut self, mut process: Process, tasks: &[&'static str]) {
        let url = self.witness.url();
        for (id, lock) in tasks.iter().enumerate() {
            process.does(&format!("start {id} crowd run {lock} journal={url} task={id}")).await;
        }
        self.members.push(Member { process, tasks: tasks.to_vec() });
    }

    /// Waits until every task that waits for ever has run some more sections.
    pub async fn round(&mut self) {
        let mut tasks = Vec::new();
        for member in &self.members {
            let patient = member.tasks.iter().enumerate().filter(|(_, it)| !it.contains("wait="));
            tasks.extend(
                patient.map(|(id, lock)| (format!("{} {id}", member.process.label), *lock)),
            );
        }
        self.catch_up().await;
        let before = self.journal.sections.clone();
        for (task, lock) in tasks {
            let goal = before.get(&task).unwrap_or(&0) + SECTIONS_A_ROUND;
            while self.sections_of(&task) < goal {
                self.next_section_of(&task, lock).await;
            }
        }
    }

    /// A slow machine is no failure: a task starves only if many others get ahead of it.
    async fn next_section_of(&mut self, task: &str, lock: &str) {
        let (sections, lines, since) =
            (self.sections_of(task), self.journal.length, Instant::now());
        while self.sections_of(task) == sections {
            let is_overtaken = self.journal.length - lines > LINES_THAT_MAY_PASS;
            assert!(!is_overtaken || since.elapsed() < PATIENCE, "{task} starves on `{lock}`");
            let length = self.journal.length;
            eventually("any task of the crowd gets a lock", async || {
                self.catch_up().await;
                self.journal.length > length
            })
            .await;
        }
    }

    fn sections_of(&self, task: &str) -> u64 {
        *self.journal.sections.get(task).unwrap_or(&0)
    }

    pub async fn kill(&mut self, label: &str) {
        let place = self.members.iter().position(|member| member.process.label == label);
        self.witness.query::<()>(&["RPUSH", "journal", &format!("killed {label}")]).await;
        self.members.remove(place.expect("a member")).process.kill().await;
    }

    /// Stops the tasks, and checks that none failed, no update was lost and no lock is left.
    pub async fn finish(mut self) {
        for member in &mut self.members {
            member.process.does("crowd stop").await;
        }
        for Member { process, tasks } in &mut self.members {
            for id in 0..tasks.len() {
                process.does(&format!("await {id}")).await;
            }
        }
        self.catch_up().await;
        for (name, seen) in &self.journal.names {
            let count: Option<u64> = self.witness.query(&["GET", &format!("count:{name}")]).await;
            assert_eq!(count.unwrap_or(0), seen.writes, "updates of {name} were lost");
            for member in &mut self.members {
                member.process.until(&format!("lock try {name}"), "free").await;
            }
        }
    }

    async fn catch_up(&mut self) {
        let from = self.journal.length.to_string();
        for line in self.witness.query::<Vec<String>>(&["LRANGE", "journal", &from, "-1"]).await {
            self.journal.replay(&line);
        }
    }
}
