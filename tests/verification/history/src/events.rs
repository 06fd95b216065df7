//! What the processes of a run record.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Nanoseconds of a clock that every process of the run shares.
pub type Time = u64;

pub const fn nanos(duration: Duration) -> Time {
    duration.as_nanos() as Time
}

/// What a lease is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Name {
    Lock(u8),
    Key(u64),
    Message(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    Exclusive,
    Read,
    Permits(u32),
}

/// A lease that was valid from `from` until `until`: its holder saw `is_held()` true at both.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Lease {
    pub name: Name,
    /// The holder's process, where a [`Gap`] can name it.
    pub client: usize,
    pub mode: Mode,
    pub asked: Time,
    pub from: Time,
    pub until: Time,
    /// When the holder's reads and writes had returned.
    pub ended: Time,
    pub token: Option<u64>,
    /// What the holder read from the lock's register: the token of its last writer, or zero.
    pub read: Option<u64>,
    /// What the holder's write of its own token replaced, if that write was acknowledged.
    pub replaced: Option<u64>,
}

impl Lease {
    /// An exclusive lease with no token, under which nothing was read.
    pub fn new(name: Name, asked: Time, from: Time, until: Time) -> Self {
        let (mode, ended) = (Mode::Exclusive, until);
        let (token, read, replaced) = (None, None, None);
        Self { name, client: 0, mode, asked, from, until, ended, token, read, replaced }
    }
}

/// The work of an idempotent call made its charge. Its result is `asked`, which tells the runs apart.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Run {
    pub key: u64,
    pub payload: u8,
    pub is_repeatable: bool,
    pub attempt: u32,
    pub asked: Time,
    pub at: Time,
}

/// An idempotent call returned a stored result.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Replay {
    pub key: u64,
    pub payload: u8,
    pub result: Time,
    pub at: Time,
}

/// A step of a checkout. Only the charge is repeatable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Part {
    Reserve,
    Charge,
    Mail,
}

/// A step took effect.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepRun {
    pub key: u64,
    pub part: Part,
    pub attempt: u32,
    pub providers_key: String,
    pub asked: Time,
    pub at: Time,
}

/// A step gave its work a result, which is the time of the effect that made it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct StepResult {
    pub key: u64,
    pub part: Part,
    pub attempt: u32,
    pub result: Time,
    pub at: Time,
}

/// What breaks no rule, and is counted to show that a run has tried it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Incident {
    /// An attribute's body ran to its end after its caller was dropped.
    BodyOutlivedCaller,
    /// Work was dropped halfway under a lock, which then had to settle.
    DroppedHalfway,
    FailedAfterCharge,
    NothingDone,
    /// A retry of a failed key got `Indeterminate`.
    RetryRefused,
    Mismatch,
    /// A checkout came to its end in a later attempt.
    Resumed,
    TransactionCommitted,
    /// Its caller hung up after its first write.
    TransactionCancelled,
    /// distlock ended one of the server's backends.
    BackendEnded,
    BystanderServed,
    LargeResultMade,
    LargeResultReplayed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Holding {
    Lock,
    Claim,
    Delivery,
}

/// A living holder had a lease, until it gave it up or lost it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Tenure {
    pub holding: Holding,
    pub from: Time,
    pub until: Time,
    pub is_lost: bool,
}

/// One of distlock's tables was locked. Others queue behind that from when it is `asked` for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableLock {
    pub table: String,
    pub asked: Time,
    pub until: Time,
}

/// The payload of a queue message.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Message {
    pub serial: u64,
    pub asked: Time,
    /// Counted from before the send, so the store's due time is later still.
    pub due: Time,
}

/// A consumer got a message.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Delivery {
    pub message: Message,
    pub id: distlock::MessageId,
    pub at: Time,
    /// Whether the consumer goes on to acknowledge it.
    pub handled: bool,
}

/// One of a worker's jobs did its work, in a round that began after the last fault had healed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Success {
    pub worker: usize,
    pub job: usize,
    pub began: Time,
    pub at: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fault {
    pub kind: String,
    pub began: Time,
    pub healed: Time,
    pub loss: Option<Loss>,
}

/// The data that a fault may have cost.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Loss {
    /// All of it, with these messages in the queue.
    Everything { messages: Vec<u64> },
    /// Writes from `since`, when the replica was last seen to have them all, until the fault
    /// healed. Other shards had the `spared` locks, and perhaps the queue.
    Recent { since: Time, spared: Vec<Name>, queue_spared: bool, replica_was_online: bool },
}

/// What promise F3 leaves out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Gap {
    /// The client, or else every one, was paused or could not reach the store.
    CutOff { client: Option<usize>, began: Time, ended: Time },
    /// The client first connected to a server that no other had noticed yet.
    Newcomer { client: usize, at: Time },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// A critical section, with a lease for each of its names.
    Section(Vec<Lease>),
    /// An idempotency claim, a queue delivery, or a lock that is taken outside any section.
    Held(Lease),
    /// An attribute's body was dropped halfway, though it had every lock around it. This is its claim.
    CutShort(Lease),
    Noted(Incident),
    Ran(Run),
    Replayed(Replay),
    StepRan(StepRun),
    StepGave(StepResult),
    /// An attempt of the workflow with this key.
    WorkflowBegan(u64, Time),
    /// The work of this key came to its end.
    CheckedOut(u64),
    Accepted(Message, Time),
    Delivered(Delivery),
    DeadLetter(u64),
    Succeeded(Success),
    Fault(Fault),
    Gap(Gap),
    Kept(Tenure),
    TableLocked(TableLock),
    /// A query that has nothing to do with distlock, but shares its pool.
    BystanderFailed(String),
    /// An error that no fault accounts for, such as `Config`.
    Unexpected(String),
}

/// The events of one deployment, in no particular order.
#[derive(Debug, Default)]
pub struct History {
    pub sections: Sections,
    pub leases: Vec<Lease>,
    pub cut_short: Vec<Lease>,
    pub incidents: BTreeMap<Incident, usize>,
    pub runs: Vec<Run>,
    pub replays: Vec<Replay>,
    pub step_runs: Vec<StepRun>,
    pub step_results: Vec<StepResult>,
    pub workflow_attempts: Vec<(u64, Time)>,
    pub checked_out: Vec<u64>,
    pub accepted: Vec<(Message, Time)>,
    pub deliveries: Vec<Delivery>,
    pub dead_letters: Vec<u64>,
    pub successes: Vec<Success>,
    pub faults: Vec<Fault>,
    pub gaps: Vec<Gap>,
    pub tenures: Vec<Tenure>,
    pub table_locks: Vec<TableLock>,
    pub bystander_errors: Vec<String>,
    pub unexpected: Vec<String>,
}

/// How many critical sections there were of each kind.
#[derive(Debug, Default)]
pub struct Sections {
    pub plain: usize,
    pub several_names: usize,
    pub read: usize,
    pub permit: usize,
}

impl Sections {
    pub fn total(&self) -> usize {
        self.plain + self.several_names + self.read + self.permit
    }
}

impl History {
    pub fn add(&mut self, event: Event) {
        match event {
            Event::Section(leases) => {
                *match (leases.len(), leases[0].mode) {
                    (2.., _) => &mut self.sections.several_names,
                    (_, Mode::Exclusive) => &mut self.sections.plain,
                    (_, Mode::Read) => &mut self.sections.read,
                    (_, Mode::Permits(_)) => &mut self.sections.permit,
                } += 1;
                self.leases.extend(leases);
            }
            Event::Held(lease) => self.leases.push(lease),
            Event::CutShort(claim) => self.cut_short.push(claim),
            Event::Noted(incident) => *self.incidents.entry(incident).or_default() += 1,
            Event::Ran(run) => self.runs.push(run),
            Event::Replayed(replay) => self.replays.push(replay),
            Event::StepRan(run) => self.step_runs.push(run),
            Event::StepGave(result) => self.step_results.push(result),
            Event::WorkflowBegan(key, at) => self.workflow_attempts.push((key, at)),
            Event::CheckedOut(key) => self.checked_out.push(key),
            Event::Accepted(message, at) => self.accepted.push((message, at)),
            Event::Delivered(delivery) => self.deliveries.push(delivery),
            Event::DeadLetter(serial) => self.dead_letters.push(serial),
            Event::Succeeded(success) => self.successes.push(success),
            Event::Fault(fault) => self.faults.push(fault),
            Event::Gap(gap) => self.gaps.push(gap),
            Event::Kept(tenure) => self.tenures.push(tenure),
            Event::TableLocked(lock) => self.table_locks.push(lock),
            Event::BystanderFailed(error) => self.bystander_errors.push(error),
            Event::Unexpected(error) => self.unexpected.push(error),
        }
    }
}
