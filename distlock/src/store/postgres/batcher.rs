//! Carries the operations of one subject and lane to the server. A backlog waits here, where an
//! abandoned call can still be dropped.
//!
//! Those that are pending together go as a group, in one transaction, so that they share a commit. They
//! do not share a fate: if the server refuses a group, each of its operations is sent again by itself.
//! One that finds its table or its row locked goes to the back, until its time is up.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{mpsc, oneshot};

use super::connections::Connections;
use super::fault;
use super::op::{Answer, Lane, Op, unreadable};
use crate::error::{Error, Result};
use crate::runtime::{Background, backoff};
use crate::store::pace::Pace;

/// Each may take an advisory lock, and the server's table of locks has 64 for each connection.
const MAX_OPS: usize = 64;
const MAX_BYTES: usize = 256 * 1024;

pub(super) struct Batcher {
    carrier: Arc<Carrier>,
    jobs: mpsc::UnboundedSender<Job>,
}

struct Carrier {
    connections: Arc<Connections>,
    lane: Lane,
    pace: Arc<Pace>,
}

struct Job {
    op: Op,
    submitted: Instant,
    first_sent: Option<Instant>,
    /// It was sent, and no answer came.
    is_unanswered: bool,
    /// Why the server refused its last group. From then on it goes alone.
    refusal: Option<Error>,
    reply_to: oneshot::Sender<Result<Answer>>,
}

enum Failure {
    /// No operation would have fared better.
    OfAll(Error),
    /// One operation may be the cause.
    OfOne(Error),
    /// One has met a lock, which may soon be gone.
    Locked(Error),
}

impl Batcher {
    pub(super) fn start(
        connections: Arc<Connections>,
        lane: Lane,
        background: &Background,
    ) -> Self {
        let (jobs, inbox) = mpsc::unbounded_channel();
        let pace = Pace::new(connections.runtime.clone(), connections.timeout);
        let carrier = Arc::new(Carrier { connections, lane, pace });
        background.spawn_for_life(carrier.clone().run(inbox));
        Self { carrier, jobs }
    }

    pub(super) fn submit(&self, op: Op) -> impl Future<Output = Result<Answer>> + use<> {
        let (submitted, (reply_to, reply)) = (self.carrier.now(), oneshot::channel());
        let job =
            Job { op, submitted, first_sent: None, is_unanswered: false, refusal: None, reply_to };
        _ = self.jobs.send(job);
        let reply = self.carrier.pace.clone().wait(reply, submitted);
        reply.map(|reply| reply.unwrap_or_else(|| Err(fault::timed_out().unanswered())))
    }
}

impl Carrier {
    fn now(&self) -> Instant {
        self.connections.runtime.now()
    }

    async fn run(self: Arc<Self>, mut inbox: mpsc::UnboundedReceiver<Job>) {
        // With two, one group is made ready while the other waits for the disk.
        let width = if self.lane == Lane::Grouped { 2 } else { 1 };
        let (mut backlog, mut in_flight) = (VecDeque::new(), FuturesUnordered::new());
        loop {
            while let Ok(job) = inbox.try_recv() {
                backlog.push_back(job);
            }
            while in_flight.len() < width
                && let Some(group) = self.next_group(&mut backlog)
            {
                in_flight.push(self.deliver(group));
            }
            tokio::select! {
                biased;
                Some(refused) = in_flight.next() => requeue(refused, &mut backlog),
                job = inbox.recv(), if in_flight.len() < width => {
                    let Some(job) = job else { return };
                    if in_flight.is_empty() {
                        self.pace.note_progress();
                    }
                    backlog.push_back(job);
                }
            }
        }
    }

    fn next_group(&self, backlog: &mut VecDeque<Job>) -> Option<Vec<Job>> {
        let first = loop {
            let job = backlog.pop_front()?;
            // Its last try must end before its caller gives up.
            let last_try = job.first_sent.map(|sent| sent + self.connections.timeout * 3 / 4);
            match job.refusal.clone() {
                Some(refusal) if last_try < Some(self.now()) => job.fail(refusal),
                // In an outage each group takes a timeout to fail, and callers give up faster.
                _ if job.reply_to.is_closed() => {}
                _ => break job,
            }
        };
        let goes_alone = self.lane == Lane::Alone || first.refusal.is_some();
        let (mut bytes, mut group) = (first.op.bytes(), vec![first]);
        while !goes_alone
            && (group.len() < MAX_OPS && bytes < MAX_BYTES)
            && backlog.front().is_some_and(|job| job.refusal.is_none())
            && let Some(job) = backlog.pop_front()
        {
            bytes += job.op.bytes();
            group.push(job);
        }
        Some(group)
    }

    /// Gives back the jobs that are to be sent again.
    async fn deliver(&self, mut group: Vec<Job>) -> Vec<Job> {
        group.sort_by(|one, other| one.op.name.cmp(&other.op.name));
        // The server may answer only a part. The rest goes next, so that no later call overtakes it.
        let failure = loop {
            let answers = match self.send(&mut group).await {
                Ok(answers) => answers,
                Err(failure) => break failure,
            };
            self.pace.note_progress();
            for (job, answer) in group.drain(..answers.len().min(group.len())).zip(answers) {
                let queued = job.first_sent.unwrap_or(job.submitted) - job.submitted;
                _ = job.reply_to.send(Ok(Answer { resent: job.is_unanswered, queued, ..answer }));
            }
            if group.is_empty() {
                return group;
            }
        };
        let (error, goes_again) = match failure {
            Failure::OfAll(error) => (error, false),
            Failure::OfOne(error) => (error, group.len() > 1),
            Failure::Locked(error) => (error, true),
        };
        // The watchdog sends renewals again, when it sees fit.
        if !goes_again || self.lane == Lane::Renewal {
            for job in group {
                job.fail(error.clone());
            }
            return Vec::new();
        }
        self.pace.note_progress();
        for job in &mut group {
            job.is_unanswered |= error.is_unanswered();
            job.refusal = Some(error.clone());
        }
        group
    }

    async fn send(&self, group: &mut Vec<Job>) -> Result<Vec<Answer>, Failure> {
        let (connections, runtime) = (&self.connections, &self.connections.runtime);
        let patience = group.iter().filter_map(|job| job.op.patience);
        let deadline = runtime.after(patience.fold(connections.timeout, Duration::min));
        // Most often the server has closed an idle connection, which says nothing about the next one.
        let mut pauses = [Duration::ZERO; 2].into_iter().chain(backoff(runtime.random()));
        loop {
            let pause = pauses.next().unwrap_or_default();
            if !pause.is_zero() {
                runtime.sleep(pause).await;
            }
            let session = connections.take(self.lane, deadline).await.map_err(Failure::OfAll)?;
            // A caller that has given up may have undone its operation already, so that must not run now.
            group.retain(|job| !job.reply_to.is_closed());
            let (is_reused, now, left) = (session.is_reused, self.now(), runtime.until(deadline));
            if group.is_empty() || left.is_zero() {
                session.give_back();
                return Err(Failure::OfAll(fault::timed_out()));
            }
            // Nor may it commit once its caller has given up.
            let mut patience = left;
            for job in group.iter_mut() {
                job.first_sent.get_or_insert(now);
                patience = patience.min(self.pace.patience_left(job.submitted));
            }
            let ops: Vec<_> = group.iter().map(|job| &job.op).collect();
            let error = match runtime.timeout(left, connections.run(session, &ops, patience)).await
            {
                Some(Ok(answers)) if answers.is_empty() => {
                    return Err(Failure::OfAll(unreadable()));
                }
                Some(Ok(answers)) => return Ok(answers),
                Some(Err(error)) => error,
                None => return Err(Failure::OfAll(fault::timed_out().unanswered())),
            };
            if is_reused && fault::is_cut(&error) && !fault::is_of_pooler(&error) {
                for job in group.iter_mut() {
                    job.is_unanswered = true;
                }
            } else if !fault::is_of_pooler(&error) {
                return Err(Failure::of(error));
            }
        }
    }
}

impl Failure {
    fn of(error: sqlx::Error) -> Self {
        if fault::is_of_server(&error) {
            Self::OfAll(fault::of_commit(error))
        } else if fault::is_locked(&error) {
            Self::Locked(fault::classify(error))
        } else {
            Self::OfOne(fault::of_commit(error))
        }
    }
}

impl Job {
    fn fail(self, error: Error) {
        _ = self.reply_to.send(Err(if self.is_unanswered { error.unanswered() } else { error }));
    }
}

/// A group's jobs keep their turn. One that was refused by itself goes last, and so do those that
/// would meet the same lock.
fn requeue(refused: Vec<Job>, backlog: &mut VecDeque<Job>) {
    let [job] = &refused[..] else {
        for job in refused.into_iter().rev() {
            backlog.push_front(job);
        }
        return;
    };
    let (namesakes, others): (VecDeque<_>, _) = backlog
        .drain(..)
        .partition(|other| other.refusal.is_some() && other.op.name == job.op.name);
    *backlog = others;
    backlog.extend(refused);
    backlog.extend(namesakes);
}
