//! Starts, stops and replaces the workers' processes.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use distlock::Client;
use distlock_history::Time;
use distlock_history::checkout::Checkouts;
use tokio::sync::oneshot;

use crate::executor::{Process, random, sleep, spawn, timeout};
use crate::journal::breach;
use crate::scenario::Scenario;
use crate::workload::{self, Orders, Simulated, Worker};

/// In parts in a million. A lease's margin allows for a thousand.
const MAX_DRIFT: i64 = 950;
const SHUTDOWN_BOUND: Duration = Duration::from_secs(60);

pub struct Fleet {
    pub scenario: Rc<Scenario>,
    pub orders: Rc<Orders>,
    members: RefCell<Vec<Member>>,
}

pub struct Member {
    pub process: Process,
    stop: oneshot::Sender<()>,
    stopped: oneshot::Receiver<()>,
}

impl Fleet {
    pub fn start(scenario: Scenario) -> Rc<Self> {
        let [healed, recovered] = [Time::MAX; 2].map(Cell::new);
        let may_cancel = Cell::new(true);
        let (flood, only_consume) = Default::default();
        let orders = Rc::new(Orders { healed, recovered, may_cancel, flood, only_consume });
        let fleet = Self { scenario: Rc::new(scenario), orders, members: RefCell::default() };
        fleet
            .members
            .replace((0..fleet.scenario.workers).map(|index| fleet.launch(index)).collect());
        Rc::new(fleet)
    }

    fn launch(&self, index: usize) -> Member {
        let process = Process::start(random(|rng| rng.i64(-MAX_DRIFT..=MAX_DRIFT)));
        let (stop, is_stopped) = oneshot::channel();
        let stopped =
            process.spawn(work(index, self.scenario.clone(), self.orders.clone(), is_stopped));
        Member { process, stop, stopped }
    }

    pub fn process(&self, index: usize) -> Process {
        self.members.borrow()[index].process
    }

    /// Starts a successor beside a member, and gives that member.
    pub fn replace(&self, index: usize) -> Member {
        let successor = self.launch(index);
        std::mem::replace(&mut self.members.borrow_mut()[index], successor)
    }

    pub fn dismiss(&self) -> Vec<Member> {
        self.members.take()
    }
}

impl Member {
    /// Returns when the client has shut down under its jobs, and those have ended.
    pub async fn shut_down(self) -> Process {
        _ = self.stop.send(());
        if timeout(SHUTDOWN_BOUND, self.stopped).await.is_none() {
            breach("NoShutdown", format!("{:?}", self.process));
        }
        self.process
    }
}

async fn work(
    index: usize,
    scenario: Rc<Scenario>,
    orders: Rc<Orders>,
    stop: oneshot::Receiver<()>,
) {
    let builder =
        Client::builder("").label(format!("worker {index}")).timeout(Duration::from_secs(1));
    let builder = builder.min_replicas(scenario.min_replicas);
    let builder = if scenario.redisson { builder.redisson_compatible() } else { builder };
    let process = Arc::new(Process::current());
    let client = loop {
        match builder.clone().__simulate(process.clone(), process.clone()).await {
            Ok(client) => break client,
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    };
    let queue = workload::queue(&client, scenario.ttl);
    let checkouts = Checkouts::new(Simulated, &client, scenario.ttl);
    let is_stopping = Cell::new(false);
    let worker = Rc::new(Worker { index, client, queue, checkouts, scenario, orders, is_stopping });
    let start = |job| spawn(workload::repeat(worker.clone(), job));
    let jobs: Vec<_> = (0..worker.scenario.jobs.len()).map(start).collect();
    _ = stop.await;
    worker.is_stopping.set(true);
    worker.client.shutdown().await;
    futures_util::future::join_all(jobs).await;
}
