//! The worker processes of one deployment.

use std::time::Duration;

use distlock_tests::Worker;
use fastrand::Rng;
use futures_util::future::join_all;
use tokio::process::Command;

use crate::workload::Assignment;

pub const WORKERS: usize = 3;

pub struct Crew {
    workers: Vec<Worker>,
    template: Assignment,
    seeds: Rng,
}

impl Crew {
    /// Only the first worker gets the template's `min_replicas`, so that both kinds of client meet.
    pub async fn start(template: Assignment) -> Self {
        let seeds = Rng::with_seed(template.seed);
        let mut crew = Self { workers: Vec::new(), template, seeds };
        for index in 0..WORKERS {
            crew.hire(index).await;
        }
        crew
    }

    /// Kills a worker, and starts another in its place.
    pub async fn replace(&mut self, index: usize) {
        self.workers.remove(index).kill().await;
        self.hire(index).await;
    }

    /// Like [`Self::replace`], after the worker's client has shut down.
    pub async fn redeploy(&mut self, index: usize) {
        assert_ne!(self.workers[index].ask("shutdown").await, "stalled", "a shutdown did not end");
        self.replace(index).await;
    }

    pub async fn pause(&self, index: usize, lasting: Duration) {
        self.workers[index].pause();
        tokio::time::sleep(lasting).await;
        self.workers[index].resume();
    }

    /// Gives each worker one of the orders of [`work`](crate::workload::work). Answers with their
    /// new sections, or `None` if one has stalled.
    pub async fn order(&mut self, order: &str) -> Option<usize> {
        let answers = join_all(self.workers.iter_mut().map(|worker| worker.ask(order))).await;
        answers.iter().map(|answer| answer.parse::<usize>().ok()).sum()
    }

    pub async fn dismiss(self) {
        join_all(self.workers.into_iter().map(Worker::kill)).await;
    }

    async fn hire(&mut self, index: usize) {
        let min_replicas = if index == 0 { self.template.min_replicas } else { 0 };
        let seed = self.seeds.u64(..);
        let assignment = Assignment { index, seed, min_replicas, ..self.template.clone() };
        let mut command = Command::new(std::env::current_exe().expect("this program's path"));
        command.arg("--worker").arg(serde_json::to_string(&assignment).expect("it is JSON"));
        self.workers.insert(index, Worker::spawn(&mut command).await);
    }
}
