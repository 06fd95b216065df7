//! Which of the pending operations travel in one script call.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use redis::Value;
use smallvec::{SmallVec, smallvec};
use tokio::sync::oneshot;

use super::fault;
use super::info::ServerId;
use super::script::Call;
use crate::error::Result;

/// With [`MAX_BYTES`], keeps a script call to a few milliseconds of the server's time.
pub(super) const MAX_CALLS: usize = 128;
const MAX_BYTES: usize = 128 * 1024;

pub(super) struct CallReply {
    pub(super) value: Value,
    /// The operation may also have run on a connection that then broke.
    pub(super) resent: bool,
    /// How long it waited in this client before it was first sent.
    pub(super) queued: Duration,
    /// Who has answered. Known only for a call that may take a lock.
    pub(super) server: Option<ServerId>,
}

impl CallReply {
    pub(super) fn parse<T: redis::FromRedisValue>(self) -> Result<T> {
        fault::parse(self.value)
    }

    /// For an operation that ends something and answers whether it was there. An unanswered copy
    /// may be why it is not.
    pub(super) fn was_there(self) -> Result<bool> {
        Ok(self.resent | self.parse::<bool>()?)
    }
}

pub(super) struct Sender {
    pub(super) submitted: Instant,
    pub(super) reply_to: oneshot::Sender<Result<CallReply>>,
}

pub(super) type Job = (Call, Sender);

/// What the calls of a group must have in common, besides their script.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Bond {
    Server,
    Slot,
    /// A proxy has a hash of its own, so not even a shared slot means anything.
    FirstKey,
}

pub(super) struct Group {
    pub(super) calls: SmallVec<[Call; 1]>,
    pub(super) senders: SmallVec<[Sender; 1]>,
    pub(super) bytes: usize,
}

impl Group {
    /// For a call with so few bytes that they need not be counted.
    pub(super) fn of((call, sender): Job) -> Self {
        Self { calls: smallvec![call], senders: smallvec![sender], bytes: 0 }
    }

    /// Takes the first job, and the others that can go with it.
    pub(super) fn take(pending: &mut VecDeque<Job>, bond: Bond) -> Self {
        let joining = pending.iter().filter(|(call, _)| bond.joins(&pending[0].0, call));
        let count = joining.take(MAX_CALLS).count();
        let (calls, senders) = (SmallVec::with_capacity(count), SmallVec::with_capacity(count));
        let (mut group, mut passed) = (Self { calls, senders, bytes: 0 }, Vec::new());
        while group.calls.len() < count
            && group.bytes < MAX_BYTES
            && let Some((call, sender)) = pending.pop_front()
        {
            if group.calls.first().is_none_or(|first| bond.joins(first, &call)) {
                group.bytes += call.bytes;
                group.calls.push(call);
                group.senders.push(sender);
            } else {
                passed.push((call, sender));
            }
        }
        for job in passed.into_iter().rev() {
            pending.push_front(job);
        }
        group
    }

    pub(super) fn into_jobs(self) -> impl DoubleEndedIterator<Item = Job> {
        self.calls.into_iter().zip(self.senders)
    }

    /// A sender that has given up may have undone its operation already, so that must not run now.
    pub(super) fn drop_abandoned(&mut self) {
        let is_abandoned = |sender: &Sender| sender.reply_to.is_closed();
        if self.senders.iter().any(is_abandoned) {
            let jobs = self.calls.drain(..).zip(self.senders.drain(..));
            (self.calls, self.senders) = jobs.filter(|(_, sender)| !is_abandoned(sender)).unzip();
        }
    }
}

impl Bond {
    fn joins(self, first: &Call, other: &Call) -> bool {
        std::ptr::eq(first.script, other.script)
            && match self {
                Self::Server => true,
                Self::Slot => first.slot == other.slot,
                Self::FirstKey => first.first_key() == other.first_key(),
            }
    }
}
