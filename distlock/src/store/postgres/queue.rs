//! Queue operations as calls of `migrations/0004_distlock_queues.sql`.

use std::time::{Duration, UNIX_EPOCH};

use sqlx::PgConnection;

use super::database::Database;
use super::op::{Answer, Op, QUEUE, duration, micros, text, unreadable};
use crate::error::{Error, ErrorKind, Result};
use crate::limits::FOREVER;
use crate::store::lease::{Renew, Reply};
use crate::store::queue::{
    Change, Conclude, Dead, Due, Enqueue, LEASE_ENDED, QueueCounts, QueueStore, Take, Taken,
    Verdict,
};
use crate::store::topics::Subscription;

const PUT: &str = "select distlock.put_within($1, $2, $3, $4, $5, $6)";

/// The delay, and the earliest time.
fn times(due: Due) -> [i64; 2] {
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
    match answer.numbers[..] {
        [-1] => Err(in_transaction()),
        [sent] => Ok(sent as u64),
        _ => Err(unreadable()),
    }
}

impl QueueStore for Database {
    fn enqueue(&self, op: Enqueue) -> Reply<u64> {
        let [delay, not_before] = times(op.due);
        let send =
            Op::new("send", QUEUE, op.queue).number(op.owner).number(delay).number(not_before);
        self.run(Op { word: op.key, ..send.payload(op.payload) }, read_sent)
    }

    /// As one operation, because two groups can commit in either order.
    fn enqueue_all(&self, ops: Vec<Enqueue>) -> Reply<Vec<u64>> {
        let queue = ops.first().map(|op| op.queue.clone()).unwrap_or_default();
        let add = |all: Op, op: &Enqueue| all.number(op.owner).number(op.payload.len() as u64);
        let all = ops.iter().fold(Op::new("send_all", QUEUE, queue), add);
        let payloads = ops.iter().flat_map(|op| &*op.payload).copied().collect();
        self.run(all.payload(payloads), |it| {
            Ok(it.numbers.into_iter().map(|id| id as u64).collect())
        })
    }

    fn unschedule(&self, queue: &str, owner: u64, key: &str) -> Reply<bool> {
        let op = Op::new("send", QUEUE, queue).number(owner).number(0).number(0).word(key);
        self.run(op, |answer| Ok(read_sent(answer)? == 1))
    }

    fn take(&self, Take { queue, owner, ttl, max_attempts, watcher }: Take) -> Reply<Taken> {
        // One that cannot be called must always be told when to look.
        let watcher = watcher.filter(|_| self.listener.is_listening()).unwrap_or(0);
        let op = Op::new("take", QUEUE, queue).number(owner).time(ttl).number(max_attempts);
        self.run(op.number(watcher).word(LEASE_ENDED), |mut answer| {
            Ok(match (&answer.numbers[..], answer.data.pop()) {
                ([0], _) => Taken::Nothing(None),
                (&[0, next], _) => Taken::Nothing(Some(duration(next))),
                (&[id, attempt], Some(payload)) => {
                    let attempt = attempt.try_into().unwrap_or(u32::MAX);
                    Taken::Message { id: id as u64, attempt, payload, queued: answer.queued }
                }
                _ => return Err(unreadable()),
            })
        })
    }

    fn renew(&self, op: Renew) -> Reply<bool> {
        self.run(Op::renewal("renew_delivery", QUEUE, op), Answer::into_bool)
    }

    fn conclude(&self, Conclude { queue, owner, id, verdict }: Conclude) -> Reply<bool> {
        let op = Op::new("conclude", QUEUE, queue).number(owner).number(id);
        let op = match verdict {
            Verdict::Done => op.word("done"),
            Verdict::Retry(delay) => op.word("retry").time(delay),
            Verdict::Dead(error) => op.word("dead").payload(error.into()),
            Verdict::Unseen => op.word("unseen"),
        };
        self.run(op, Answer::was_there)
    }

    fn edit(&self, queue: &str, id: u64, change: Change) -> Reply<bool> {
        let op = Op::new("edit", QUEUE, queue).number(id).word(change.word());
        self.run(op, |answer| match answer.numbers[..] {
            [-1] => Err(in_transaction()),
            [0] if answer.resent => Err(Error::new(ErrorKind::Indeterminate, Change::IN_DOUBT)),
            _ => answer.into_bool(),
        })
    }

    fn count(&self, queue: &str) -> Reply<QueueCounts> {
        self.run(Op::new("count_messages", "", queue), |answer| {
            let counts = <[i64; 4]>::try_from(answer.numbers).map_err(|_| unreadable())?;
            let [ready, delayed, in_flight, dead] = counts.map(|count| count as u64);
            Ok(QueueCounts { ready, delayed, in_flight, dead })
        })
    }

    fn list_dead(&self, queue: &str, after: u64) -> Reply<Vec<Dead>> {
        self.run(
            Op::new("list_dead", "", queue).number(after),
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
        Some(self.run(Op::new("stop_watching", QUEUE, queue).number(watcher), |_| Ok(())))
    }
}

impl Database {
    /// [`enqueue`](QueueStore::enqueue) in a user's transaction, or with no message
    /// [`unschedule`](QueueStore::unschedule). It wakes nobody, because NOTIFY would make all such
    /// transactions commit one at a time.
    pub(crate) async fn put(
        &self,
        connection: &mut PgConnection,
        queue: &str,
        key: Option<&str>,
        message: Option<&[u8]>,
        due: Due,
    ) -> Result<u64> {
        let [delay, not_before] = times(due);
        let put = sqlx::query_scalar(PUT)
            .bind(self.connections.prefix.as_bytes())
            .bind(queue.as_bytes())
            .bind(key.map(str::as_bytes))
            .bind(message)
            .bind(delay)
            .bind(not_before);
        let id: sqlx::Result<i64> =
            put.persistent(self.keeps_statements()).fetch_one(connection).await;
        id.map(|id| id as u64).map_err(|error| self.of_users_statement(error))
    }
}
