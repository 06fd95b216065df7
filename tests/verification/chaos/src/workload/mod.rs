//! A worker process: jobs that run round after round, and record what they see.

mod broken_lock;
mod bystanders;
mod calls;
mod charge;
mod checkouts;
mod keepers;
mod large;
mod locks;
mod messages;
mod registers;
mod transactions;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use distlock::{Client, ClientBuilder, Error, ErrorKind, Queue};
use distlock_history::checker::PROGRESS_BOUND;
use distlock_history::checkout::Checkouts;
use distlock_history::{Event, Holding, Message, Success};
use distlock_tests::{millis, secs};
use fastrand::Rng;
use sqlx::PgPool;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::{sleep, timeout};

use self::calls::Steps;
pub use self::keepers::KEPT_TTL;
pub use self::locks::{LOCKS, VARIED_LOCKS, lock_name};
pub use self::messages::QUEUE;
use crate::recorder::{Recorder, now};

/// Of every lease that does not have [`KEPT_TTL`]. It is short so that many faults outlast it.
pub const TTL: Duration = millis(600);

/// The longest pause between rounds on a busy PostgreSQL, where a renewal that is starved of CPU would
/// pass for a fault's harm.
const BUSY_PAUSE_MS: u64 = 200;

/// A job's numbers are those of its locks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Job {
    /// Reads the lock's register, and then writes it.
    Update(u8),
    UpdateAll(&'static [u8]),
    /// Often holds for long enough to need renewals.
    SlowUpdate(u8),
    /// Only holds, because the names are in different Cluster slots.
    Hold(&'static [u8]),
    Read(u8),
    Permit(u8),
    /// Now and then drops its work halfway.
    Abandon(u8),
    Call(Steps),
    Send,
    Receive,
    CheckOut,
    Recover,
    BrokenUpdate(u8),
    /// Holds a lease through each fault.
    Keep(Holding),
    Transact,
    StandBy,
}

impl Job {
    fn would_fill_a_core(self) -> bool {
        !matches!(self, Self::Keep(_) | Self::StandBy) && !self.is_consumer()
    }

    fn is_consumer(self) -> bool {
        matches!(self, Self::Receive | Self::Recover)
    }
}

/// Which jobs a worker has.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Mix {
    Usual,
    BrokenLock,
    Busy,
}

/// What each worker does, all at the same time.
pub fn jobs(mix: Mix) -> Vec<Job> {
    match mix {
        Mix::Usual => usual_jobs(),
        Mix::BrokenLock => (0..LOCKS).map(Job::BrokenUpdate).collect(),
        Mix::Busy => busy_jobs(),
    }
}

/// Enough of the usual ones to use every table.
fn busy_jobs() -> Vec<Job> {
    use Job::*;
    let copies = [
        (Update(0), 1),
        (Hold(&[3, 4]), 1),
        (Call(Steps::BothAttributes), 1),
        (Send, 1),
        (Receive, 2),
        (CheckOut, 1),
        (Recover, 1),
        (Keep(Holding::Lock), 2),
        (Keep(Holding::Claim), 2),
        (Keep(Holding::Delivery), 2),
        (Transact, 2),
        (StandBy, 2),
    ];
    copies.into_iter().flat_map(|(job, copies)| std::iter::repeat_n(job, copies)).collect()
}

fn usual_jobs() -> Vec<Job> {
    use Job::*;
    let copies = [
        (Update(0), 1),
        (UpdateAll(&[0, 1]), 1),
        (UpdateAll(&[2, 1, 0]), 1),
        (Hold(&[3, 4]), 1),
        (Hold(&[4, 3]), 1),
        (Update(5), 4),
        (Update(6), 4),
        (Update(7), 1),
        (Read(7), 8),
        (Permit(8), 3),
        (SlowUpdate(9), 1),
        (Abandon(10), 1),
        (Call(Steps::Charge), 1),
        (Call(Steps::ChargeThenBusyLock), 1),
        (Call(Steps::LookUpThenChargeUnderBusyLock), 1),
        (Call(Steps::ChargeThenFreeLock), 1),
        (Call(Steps::BothAttributes), 1),
        (Call(Steps::KeyAttributeInsideLock), 1),
        (Call(Steps::LockAttributeInsideKey), 1),
        (Send, 1),
        (Receive, 2),
        (CheckOut, 1),
        (Recover, 1),
    ];
    // Many locks with short lines keep the rate up when a busy machine makes round trips slow.
    let copies = copies.into_iter().chain((VARIED_LOCKS..LOCKS).map(|lock| (Update(lock), 1)));
    copies.flat_map(|(job, copies)| std::iter::repeat_n(job, copies)).collect()
}

/// How the run sets up a worker.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Assignment {
    pub url: String,
    pub history: PathBuf,
    pub index: usize,
    pub seed: u64,
    pub min_replicas: u32,
    pub mix: Mix,
}

struct Workload {
    assignment: Assignment,
    client: Client,
    /// The client's, where bystanders share it.
    pool: Option<PgPool>,
    registers: registers::Registers,
    queue: Queue<Message>,
    checkouts: Checkouts<checkouts::Real>,
    recorder: Arc<Recorder>,
    /// Sections since the last `progress` order.
    sections: AtomicU64,
    /// When that order came.
    progress_wanted: AtomicU64,
    /// For each job, when the last round that it reported as a success began.
    progress_made: Vec<AtomicU64>,
    draining: AtomicBool,
}

/// Works until the input closes, and answers each order with a count of new sections. `progress`
/// waits until every job has succeeded again, `drain` until only the consumers are left, and
/// `shutdown` until the client has shut down under its jobs. `flood` stores and replays large results.
pub async fn work(assignment: Assignment) {
    let (jobs, mut seeds) = (jobs(assignment.mix), Rng::with_seed(assignment.seed));
    let pool = (assignment.mix == Mix::Busy).then(|| bystanders::shared_pool(&assignment.url));
    let builder = pool.clone().map_or_else(|| Client::builder(&assignment.url), Client::builder);
    let client = connect(builder.min_replicas(assignment.min_replicas)).await;
    let recorder = Arc::new(Recorder::create(&assignment.history));
    let workload = Arc::new(Workload {
        checkouts: Checkouts::new(checkouts::Real(recorder.clone()), &client, TTL),
        queue: messages::queue(&client),
        client,
        pool,
        registers: registers::Registers::at(&assignment.url),
        recorder,
        sections: AtomicU64::new(0),
        progress_wanted: AtomicU64::new(0),
        progress_made: jobs.iter().map(|_| AtomicU64::new(0)).collect(),
        draining: AtomicBool::new(false),
        assignment,
    });
    let start = |(index, &job)| tokio::spawn(workload.clone().repeat(index, job, seeds.fork()));
    let tasks: Vec<_> = jobs.iter().enumerate().map(start).collect();
    println!("ready");

    let mut orders = BufReader::new(tokio::io::stdin()).lines();
    while let Ok(Some(order)) = orders.next_line().await {
        let since = now();
        // A flood is a fault, through which the holders keep their leases.
        if order != "flood" {
            workload.progress_wanted.store(since, Relaxed);
        }
        workload.draining.store(order == "drain", Relaxed);
        let has_complied = |index: usize| match order.as_str() {
            "drain" => jobs[index].is_consumer() || tasks[index].is_finished(),
            _ => workload.progress_made[index].load(Relaxed) >= since,
        };
        let compliance = timeout(PROGRESS_BOUND, async {
            match order.as_str() {
                "shutdown" => return workload.client.shutdown().await,
                "flood" => return workload.flood().await,
                _ => {}
            }
            while !(0..jobs.len()).all(has_complied) {
                sleep(millis(10)).await;
            }
        });
        match compliance.await {
            Ok(()) => println!("{}", workload.sections.swap(0, Relaxed)),
            Err(_) => println!("stalled"),
        }
    }
}

/// Tries again for a while, because a busy machine can miss the short timeout.
pub async fn connect(builder: ClientBuilder) -> Client {
    let builder = builder.timeout(secs(1));
    let mut client = None;
    distlock_tests::eventually("the client connects", async || {
        client = builder.clone().connect().await.ok();
        client.is_some()
    })
    .await;
    client.expect("it has connected")
}

impl Workload {
    async fn repeat(self: Arc<Self>, index: usize, job: Job, mut rng: Rng) {
        while job.is_consumer() || !self.draining.load(Relaxed) {
            if self.assignment.mix == Mix::Busy && job.would_fill_a_core() {
                sleep(millis(rng.u64(..BUSY_PAUSE_MS))).await;
            }
            let began = now();
            match self.round(index, job, &mut rng).await {
                Ok(true) => self.report_progress(index, began),
                Ok(false) => {}
                Err(error) => {
                    if is_unexpected(job, &error) {
                        self.recorder.record(Event::Unexpected(format!("{job:?}: {error}")));
                    }
                    sleep(millis(20)).await;
                }
            }
        }
    }

    /// Answers whether the work was done.
    async fn round(self: &Arc<Self>, index: usize, job: Job, rng: &mut Rng) -> Result<bool, Error> {
        match job {
            Job::Call(steps) => self.call(steps, rng).await,
            Job::Abandon(lock) => self.maybe_abandon(lock, rng).await,
            Job::Send => self.send(rng).await,
            Job::Receive => self.receive(rng).await,
            Job::CheckOut => self.check_out(rng).await,
            Job::Recover => self.recover().await,
            Job::BrokenUpdate(lock) => Ok(self.broken_update(lock, rng).await),
            Job::Keep(holding) => self.keep(index, holding).await,
            Job::Transact => self.transact(rng).await,
            Job::StandBy => Ok(self.stand_by(rng).await),
            _ => self.section(job, rng).await,
        }
    }

    fn report_progress(&self, job: usize, began: u64) {
        let (wanted, made) = (self.progress_wanted.load(Relaxed), &self.progress_made[job]);
        if began >= wanted && made.load(Relaxed) < wanted {
            let worker = self.assignment.index;
            self.recorder.record(Event::Succeeded(Success { worker, job, began, at: now() }));
            made.store(began, Relaxed);
        }
    }
}

fn is_unexpected(job: Job, error: &Error) -> bool {
    use ErrorKind::*;
    match error.kind() {
        Busy | Unavailable | InProgress | Lost => false,
        // A call has dealt with it, unless its key is repeatable.
        Indeterminate => matches!(job, Job::Call(_)),
        _ => true,
    }
}

/// The time now, if a lease is still held after that time was read.
fn seen(is_held: impl FnOnce() -> bool) -> Option<u64> {
    let time = now();
    is_held().then_some(time)
}
