//! The run on one deployment: a fault, then progress, and so on until the goal is met.

use std::cell::Cell;
use std::path::Path;

use distlock::{Client, QueueCounts};
use distlock_history::checker::PROGRESS_BOUND;
use distlock_history::checkout::WORKFLOW;
use distlock_history::{Event, Message};
use distlock_tests::millis;
use fastrand::Rng;
use tokio::time::{Instant, sleep, timeout};

use crate::Options;
use crate::crew::Crew;
use crate::deployment::{Deployment, Topology};
use crate::faults::{self, Kind};
use crate::recorder::Recorder;
use crate::workload::{self, Assignment, QUEUE};

/// What the deployments, which run side by side, work towards together.
pub struct Goal<'a> {
    pub options: &'a Options,
    deadline: Instant,
    sections: Cell<usize>,
    faults: Cell<usize>,
}

impl<'a> Goal<'a> {
    pub fn new(options: &'a Options) -> Self {
        let deadline = Instant::now() + std::time::Duration::from_secs(options.time_limit);
        Self { options, deadline, sections: Cell::new(0), faults: Cell::new(0) }
    }

    fn is_over(&self) -> bool {
        let Options { sections, faults, .. } = *self.options;
        (self.sections.get() >= sections && self.faults.get() >= faults)
            || Instant::now() >= self.deadline
    }

    fn note_fault(&self, sections: usize) {
        self.sections.update(|sum| sum + sections);
        self.faults.update(|sum| sum + 1);
        if self.faults.get().is_multiple_of(50) {
            eprintln!("{} faults and {} sections so far", self.faults.get(), self.sections.get());
        }
    }
}

/// Leaves its history in the folder `history`.
pub async fn run(topology: Topology, history: &Path, goal: &Goal<'_>) {
    let Options { seed, broken_lock, verbose, .. } = *goal.options;
    let mut rng = Rng::with_seed(seed ^ ((topology as u64) << 32));
    let recorder = Recorder::create(history);
    let mut deployment = Deployment::start(topology).await;
    let mut crew = Crew::start(Assignment {
        url: deployment.url(),
        history: history.to_owned(),
        index: 0,
        seed: rng.u64(..),
        min_replicas: u32::from(matches!(topology, Topology::Sentinel | Topology::Cluster)),
        mix: goal.options.mix(topology),
    })
    .await;

    // The first fault must find the holders in place, as each later one does.
    if topology == Topology::BusyPostgres {
        crew.order("progress").await.expect("every job succeeds before any fault");
    }

    'decks: for number in 0.. {
        let deck = match broken_lock {
            true => vec![Kind::PauseWorker; 4],
            false => faults::deck(topology, number, &mut rng),
        };
        for kind in deck {
            if number > 0 && goal.is_over() {
                break 'decks;
            }
            sleep(millis(rng.u64(..=goal.options.max_calm))).await;
            let started = Instant::now();
            let fault = faults::inject(kind, &mut deployment, &mut crew, &recorder, &mut rng).await;
            recorder.record(Event::Fault(fault));
            let healed = Instant::now();
            // The checker will find the stall, and more faults would only blur it.
            let Some(sections) = crew.order("progress").await else { break 'decks };
            goal.note_fault(sections);
            if verbose {
                let (lasted, recovery) = (healed - started, healed.elapsed());
                eprintln!("{topology:?}: {kind:?} for {lasted:.2?}, progress after {recovery:.2?}");
            }
        }
    }

    if crew.order("drain").await.is_none() {
        recorder.record(Event::Unexpected("a job did not finish its last round".into()));
    }
    if timeout(PROGRESS_BOUND, drain_queues(&deployment.url(), &recorder)).await.is_err() {
        recorder.record(Event::Unexpected("the queue did not drain".into()));
    }
    if let Deployment::BusyPostgres(server) = &mut deployment {
        server.finish(&recorder).await;
    }
    crew.dismiss().await;
}

/// Waits until only dead letters are left, and records them.
async fn drain_queues(url: &str, recorder: &Recorder) {
    let client = workload::connect(Client::builder(url)).await;
    let queue = client.queue::<Message>(QUEUE);
    for queue in [&queue, &client.queue(format!("distlock.workflow.{WORKFLOW}"))] {
        while !matches!(
            queue.counts().await,
            Ok(QueueCounts { ready: 0, delayed: 0, in_flight: 0, .. })
        ) {
            sleep(millis(50)).await;
        }
    }
    let mut after = None;
    loop {
        let Ok(page) = queue.dead_letters(after).await else { continue };
        let Some(last) = page.last() else { return };
        after = Some(last.id);
        for letter in &page {
            let message: Message = serde_json::from_slice(&letter.payload).expect("our own JSON");
            recorder.record(Event::DeadLetter(message.serial));
        }
    }
}
