//! The `memory://` back end: the same operations on maps in this process.

mod expiring;
mod lock;
#[cfg(feature = "queue")]
mod queue;
#[cfg(feature = "idempotency")]
mod record;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::ops::{Notice, Op, Renew, Subject, Topic};
use super::topics::{Subscription, Topics};
use super::{Reply, Settings};
use crate::error::{Error, Result};

pub(crate) trait InMemory: Op {
    fn apply(self, memory: &Memory, now: Instant) -> Result<Self::Output>;
}

pub(crate) struct Memory {
    settings: Settings,
    topics: Arc<Topics>,
    notices: mpsc::UnboundedSender<Notice>,
    locks: Mutex<lock::Locks>,
    #[cfg(feature = "idempotency")]
    records: Mutex<record::Records>,
    #[cfg(feature = "queue")]
    queues: Mutex<queue::Queues>,
}

impl Memory {
    pub(super) fn new(settings: Settings, notices: mpsc::UnboundedSender<Notice>) -> Result<Self> {
        if settings.redisson || settings.min_replicas > 0 {
            return Err(Error::config(
                "`memory://` has no replicas and no other clients: `min_replicas` and \
                 `redisson_compatible` need Redis",
            ));
        }
        Ok(Self {
            settings,
            topics: Topics::new().0,
            notices,
            locks: Mutex::default(),
            #[cfg(feature = "idempotency")]
            records: Mutex::default(),
            #[cfg(feature = "queue")]
            queues: Mutex::default(),
        })
    }

    pub(super) fn run<O: InMemory>(&self, op: O) -> Reply<O::Output> {
        let output = op.apply(self, Instant::now());
        Box::pin(async move {
            // A loop of calls that never have to wait must still let other tasks run.
            tokio::task::consume_budget().await;
            output
        })
    }

    pub(super) fn timeout(&self) -> Duration {
        self.settings.timeout
    }

    pub(super) fn subscribe(&self, topic: Topic<'_>) -> Subscription {
        self.topics.subscribe(format!("{topic:?}"))
    }

    fn announce(&self, topic: Topic<'_>) {
        self.topics.hint(&format!("{topic:?}"));
    }
}

impl InMemory for Renew {
    fn apply(self, memory: &Memory, now: Instant) -> Result<bool> {
        Ok(match self.claim.subject {
            Subject::Lock => lock::renew(memory, &self, now),
            #[cfg(feature = "idempotency")]
            Subject::Record => record::renew(memory, &self, now),
            #[cfg(feature = "queue")]
            Subject::Message => queue::renew(memory, &self, now)?,
        })
    }
}
