//! Carries operations to the server, those that are pending together in one transaction, so that they
//! share a commit. A backlog waits here, where an abandoned call can still be dropped.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot};

use super::connections::{Answers, Connections};
use super::fault;
use super::op::{Answer, Op, unreadable};
use crate::error::Result;
use crate::runtime::Background;
use crate::store::in_flight::InFlight;
use crate::store::pace::Pace;

/// Each may take an advisory lock, and the server's table of locks has 64 for each connection.
const MAX_OPS: usize = 64;
const MAX_BYTES: usize = 256 * 1024;

pub(super) struct Batcher {
    connections: Arc<Connections>,
    pace: Arc<Pace>,
    jobs: mpsc::UnboundedSender<Job>,
}

struct Job {
    op: Op,
    submitted: Instant,
    /// It was sent, and no answer came.
    is_unanswered: bool,
    reply_to: oneshot::Sender<Result<Answer>>,
}

impl Batcher {
    /// It has at most `width` groups in flight, and so uses that many connections.
    pub(super) fn start(
        connections: Arc<Connections>,
        width: usize,
        background: &Background,
    ) -> Self {
        let (jobs, inbox) = mpsc::unbounded_channel();
        let pace = Pace::new(connections.runtime.clone(), connections.timeout);
        background.spawn_for_life(carry(connections.clone(), pace.clone(), width, inbox));
        Self { connections, pace, jobs }
    }

    pub(super) fn submit(&self, op: Op) -> impl Future<Output = Result<Answer>> + use<> {
        let (submitted, (reply_to, reply)) = (self.connections.runtime.now(), oneshot::channel());
        _ = self.jobs.send(Job { op, submitted, is_unanswered: false, reply_to });
        let reply = self.pace.clone().wait(reply, submitted);
        reply.map(|reply| reply.unwrap_or_else(|| Err(fault::timed_out().unanswered())))
    }
}

async fn carry(
    connections: Arc<Connections>,
    pace: Arc<Pace>,
    width: usize,
    mut inbox: mpsc::UnboundedReceiver<Job>,
) {
    let (mut left_over, mut in_flight) = (VecDeque::new(), InFlight::new());
    loop {
        if in_flight.is_empty() && left_over.is_empty() && inbox.is_empty() {
            left_over.extend(inbox.recv().await);
            pace.note_progress();
        }
        let has_room = in_flight.len() < width;
        let first = match has_room.then(|| left_over.pop_front()).flatten() {
            Some(job) => job,
            None => tokio::select! {
                biased;
                Some(jobs) = in_flight.next() => {
                    left_over.extend::<Vec<Job>>(jobs);
                    continue;
                }
                Some(job) = inbox.recv(), if has_room => job,
                else => return,
            },
        };
        // In an outage each group takes a timeout to fail, and callers give up faster.
        if first.reply_to.is_closed() {
            continue;
        }
        let (mut bytes, mut group) = (first.op.bytes(), vec![first]);
        while group.len() < MAX_OPS
            && bytes < MAX_BYTES
            && let Some(job) = left_over.pop_front().or_else(|| inbox.try_recv().ok())
        {
            bytes += job.op.bytes();
            group.push(job);
        }
        in_flight.push(deliver(&connections, &pace, group));
    }
}

/// Gives back the jobs that the server left for another call.
async fn deliver(connections: &Connections, pace: &Pace, mut group: Vec<Job>) -> Vec<Job> {
    group.sort_by(|one, other| {
        (one.op.subject, &one.op.name).cmp(&(other.op.subject, &other.op.name))
    });
    let sent = connections.runtime.now();
    match send(connections, pace, &mut group, sent).await {
        Ok(answers) => {
            pace.note_progress();
            let left_over = group.split_off(answers.len().min(group.len()));
            for (job, (numbers, data)) in group.into_iter().zip(answers) {
                let (resent, queued) = (job.is_unanswered, sent - job.submitted);
                _ = job.reply_to.send(Ok(Answer { numbers, data, resent, queued }));
            }
            left_over
        }
        Err(error) => {
            for job in group {
                let error =
                    if job.is_unanswered { error.clone().unanswered() } else { error.clone() };
                _ = job.reply_to.send(Err(error));
            }
            Vec::new()
        }
    }
}

async fn send(
    connections: &Connections,
    pace: &Pace,
    group: &mut Vec<Job>,
    sent: Instant,
) -> Result<Answers> {
    let runtime = &connections.runtime;
    let patience = group.iter().filter_map(|job| job.op.patience);
    let deadline = sent + patience.fold(connections.timeout, Duration::min);
    loop {
        let session = connections.take(deadline).await?;
        // A caller that has given up may have undone its operation already, so that must not run now.
        group.retain(|job| !job.reply_to.is_closed());
        let (is_reused, left) = (session.is_reused, runtime.until(deadline));
        // Nor may it commit once its caller has given up.
        let patience =
            group.iter().map(|job| pace.patience_left(job.submitted)).fold(left, Duration::min);
        let ops: Vec<_> = group.iter().map(|job| &job.op).collect();
        let error = match runtime.timeout(left, connections.run(session, &ops, patience)).await {
            Some(Ok(answers)) if answers.is_empty() && !group.is_empty() => {
                return Err(unreadable());
            }
            Some(Ok(answers)) => return Ok(answers),
            Some(Err(error)) if fault::is_of_pooler(&error) => continue,
            Some(Err(error)) => error,
            None => return Err(fault::timed_out().unanswered()),
        };
        if !(is_reused && fault::is_cut(&error)) {
            return Err(fault::of_commit(error));
        }
        group.iter_mut().for_each(|job| job.is_unanswered = true);
    }
}
