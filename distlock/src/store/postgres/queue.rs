//! Queue operations as calls of `migrations/0004_distlock_queues.sql`.

use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::BoxFuture;

use super::database::Database;
use super::op::Subject::Queue;
use super::op::{Answer, Op, duration, micros, text, unreadable};
use crate::error::{Error, ErrorKind, Result};
use crate::limits::FOREVER;
use crate::store::lease::{Renew, Reply};
use crate::store::queue::{
    Change, Conclude, Dead, Due, Enqueue, LEASE_ENDED, QueueCounts, QueueStore, Take, Taken,
    Verdict,
};
use crate::store::topics::Subscription;

/// The delay, and the earliest time.
pub(crate) fn times(due: Due) -> [i64; 2] {
    match due {
        Due::After(delay) => [delay.min(FOREVER), Duration::ZERO],
        Due::At(time) => [Duration::ZERO, time.duration_since(UNIX_EPOCH).unwrap_or_default()],
    }
    .map(micros)
}

fn in_transaction() -> Error {
    Error::unavailable("an open transaction is changing that message")
}

fn read_sent(answer: Answer) -> Result<u64> {
    match (&*answer.state, &answer.numbers[..]) {
        ("locked", _) => Err(in_transaction()),
        ("sent", &[sent]) => Ok(sent as u64),
        _ => Err(unreadable()),
    }
}

impl QueueStore for Database {
    fn enqueue(&self, op: Enqueue) -> Reply<u64> {
        let [delay, not_before] = times(op.due);
        let send =
            Op::new("send", Queue, op.queue).number(op.owner).number(delay).number(not_before);
        self.run(Op { word: op.key, ..send.payload(op.payload) }, read_sent)
    }

    /// As one operation, because two groups can commit in either order.
    fn enqueue_all(&self, ops: Vec<Enqueue>) -> Reply<Vec<u64>> {
        let queue = ops.first().map(|op| op.queue.clone()).unwrap_or_default();
        let add = |all: Op, op: &Enqueue| all.number(op.owner).number(op.payload.len() as u64);
        let all = ops.iter().fold(Op::new("send_all", Queue, queue), add);
        let payloads = ops.iter().flat_map(|op| &*op.payload).copied().collect();
        self.run(all.payload(payloads), |it| {
            Ok(it.numbers.into_iter().map(|id| id as u64).collect())
        })
    }

    fn unschedule(&self, queue: &str, owner: u64, key: &str) -> Reply<bool> {
        let op = Op::new("send", Queue, queue).number(owner).number(0).number(0).word(key);
        self.run(op, |answer| Ok(read_sent(answer)? == 1))
    }

    fn take(&self, op: Take) -> Reply<Taken> {
        let Take { queue, owner, ttl, max_attempts, has_company, watcher } = op;
        // One that cannot be called must always be told when to look.
        let watcher = watcher.filter(|_| self.listener.is_listening()).unwrap_or(0);
        let op = Op::new("take", Queue, queue).number(owner).time(ttl).number(max_attempts);
        self.run(op.number(watcher).number(has_company).word(LEASE_ENDED), |mut answer| {
            Ok(match (&*answer.state, &answer.numbers[..], answer.data.pop()) {
                ("nothing", next, _) => Taken::Nothing(next.first().copied().map(duration)),
                ("suspect", ..) => Taken::Suspect,
                ("taken", &[id, attempt], Some(payload)) => {
                    let attempt = attempt.try_into().unwrap_or(u32::MAX);
                    Taken::Message { id: id as u64, attempt, payload, queued: answer.queued }
                }
                _ => return Err(unreadable()),
            })
        })
    }

    fn renew(&self, op: Renew) -> Reply<bool> {
        self.run(Op::renewal(Queue, op), Answer::found)
    }

    fn conclude(&self, Conclude { queue, owner, id, verdict }: Conclude) -> Reply<bool> {
        let op = Op::new("conclude", Queue, queue).number(owner).number(id);
        let op = match verdict {
            Verdict::Done => op.word("done"),
            Verdict::Retry(delay) => op.word("retry").time(delay),
            Verdict::Dead(error) => op.word("dead").payload(error.into()),
            Verdict::Unseen => op.word("unseen"),
        };
        self.run(op, Answer::was_there)
    }

    fn edit(&self, queue: &str, id: u64, change: Change) -> Reply<bool> {
        let op = Op::new("edit", Queue, queue).number(id).word(change.word());
        self.run(op, |answer| match &*answer.state {
            "locked" => Err(in_transaction()),
            "gone" if answer.resent => Err(Error::new(ErrorKind::Indeterminate, Change::IN_DOUBT)),
            _ => answer.found(),
        })
    }

    /// A long queue is counted page by page, so that no call runs for long.
    fn count(&self, queue: &str) -> Reply<QueueCounts> {
        let page = Op::unlocked("count_page", Queue, queue).alone();
        let after = move |stop: [i64; 3]| stop.into_iter().fold(page.clone(), Op::number);
        let (database, mut reply) = (self.clone(), self.run(after([0; 3]), Ok));
        Box::pin(async move {
            let mut counts = QueueCounts::default();
            loop {
                let Answer { state, numbers, .. } = reply.await?;
                let [ready, delayed, dead, due, id, dead_id, lapsed, in_flight] = numbers[..]
                else {
                    return Err(unreadable());
                };
                counts.ready += ready as u64;
                counts.delayed += delayed as u64;
                counts.dead += dead as u64;
                if state == "counted" {
                    counts.ready += lapsed as u64;
                    return Ok(QueueCounts { in_flight: in_flight as u64, ..counts });
                }
                reply = database.run(after([due, id, dead_id]), Ok);
            }
        })
    }

    fn names(&self) -> BoxFuture<'_, Result<Vec<String>>> {
        Box::pin(self.list_names("list_queues", Queue))
    }

    fn list_dead(&self, queue: &str, after: u64) -> Reply<Vec<Dead>> {
        self.run(
            Op::unlocked("list_dead", Queue, queue).number(after).alone(),
            |Answer { numbers, data, .. }| {
                let describe =
                    |(&[id, attempts], [error, payload]): (&[i64; 2], &[Vec<u8>; 2])| Dead {
                        id: id as u64,
                        attempts: attempts.try_into().unwrap_or(u32::MAX),
                        error: text(error),
                        payload: payload.clone(),
                    };
                Ok(numbers.as_chunks().0.iter().zip(data.as_chunks().0).map(describe).collect())
            },
        )
    }

    fn watch(&self, queue: &str) -> Subscription {
        self.listener.topics.subscribe(format!("queue {queue}"))
    }

    fn stop_watching(&self, queue: &str, watcher: u64) -> Option<Reply<()>> {
        Some(self.run(Op::new("stop_watching", Queue, queue).number(watcher), |_| Ok(())))
    }
}

impl Database {
    /// Wakes the consumers for a message that a transaction has committed.
    pub(crate) fn announce(&self, queue: &str) -> Reply<()> {
        self.run(Op::new("announce", Queue, queue), |_| Ok(()))
    }
}
