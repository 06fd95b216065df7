//! Queue operations as script calls.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::BoxFuture;
use redis::Value;

use super::fault::parse;
use super::group::CallReply;
use super::script::{Call, Script, script};
use super::store::{RedisStore, renewal};
use crate::error::Result;
use crate::error::{Error, ErrorKind};
use crate::limits::FOREVER;
use crate::store::LARGE;
use crate::store::lease::{Renew, Reply};
use crate::store::queue::{
    Change, Conclude, Dead, Due, Enqueue, LEASE_ENDED, QueueCounts, QueueStore, Take, Taken,
    Verdict,
};
use crate::store::topics::Subscription;

/// Apart from the rest because Redis, out of memory, refuses only a script's first write: a send
/// must not slip in behind an acknowledgement.
static SEND: Script = script!("queue/schedule", "queue/timers", "queue/send", "dispatch");
static CONSUME: Script =
    script!("queue/schedule", "queue/timers", "queue/watch", "queue/consume", "dispatch");
static MANAGE: Script = script!("queue/schedule", "queue/timers", "queue/manage", "dispatch");

/// How many sends share one key of receipts. Up to this size Redis packs a hash tightly.
const RECEIPTS_PER_KEY: u64 = 128;

fn keys(store: &RedisStore, queue: &str) -> [String; 4] {
    ["waiting", "messages", "leased", "dead"].map(|part| store.layout.queue(part, queue))
}

fn keys_with_timers(store: &RedisStore, queue: &str) -> impl Iterator<Item = String> {
    keys(store, queue).into_iter().chain([store.layout.queue("timers", queue)])
}

/// For an operation that has a receipt.
fn senders_keys(
    store: &RedisStore,
    queue: &str,
    owner: u64,
    is_timer: bool,
) -> impl Iterator<Item = String> {
    let receipts = format!("sent:{}:{}", store.layout.client_id, owner / RECEIPTS_PER_KEY);
    let keys = ["waiting", "messages", &receipts].map(|part| store.layout.queue(part, queue));
    keys.into_iter().chain(is_timer.then(|| store.layout.queue("timers", queue)))
}

fn call(script: &'static Script, op: &'static str, store: &RedisStore, queue: &str) -> Call {
    tagged(Call::new(script, op, keys(store, queue)))
}

fn tagged(mut call: Call) -> Call {
    call.needs_hash_tags = true;
    call
}

fn watchers_keys(store: &RedisStore, queue: &str) -> [String; 2] {
    ["watchers", "standbys"].map(|part| store.layout.queue(part, queue))
}

fn micros(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1000) as u64
}

impl QueueStore for Arc<RedisStore> {
    fn enqueue(&self, op: Enqueue) -> Reply<u64> {
        let keys = senders_keys(self, &op.queue, op.owner, op.key.is_some());
        let (delay, at) = match op.due {
            Due::After(delay) => (delay.min(FOREVER), Duration::ZERO),
            Due::At(time) => (
                Duration::ZERO,
                time.duration_since(UNIX_EPOCH).unwrap_or_default().min(2 * FOREVER),
            ),
        };
        let call =
            tagged(Call::new(&SEND, "send", keys)).arg(op.owner).arg(micros(delay)).arg(micros(at));
        self.run_confirmed(
            op.key.as_deref().into_iter().fold(call.data(&op.payload), Call::arg),
            CallReply::parse,
        )
    }

    fn unschedule(&self, queue: &str, owner: u64, key: &str) -> Reply<bool> {
        let call = tagged(Call::new(&MANAGE, "unschedule", senders_keys(self, queue, owner, true)));
        self.run_confirmed(call.arg(owner).arg(key), CallReply::parse)
    }

    fn take(&self, op: Take) -> Reply<Taken> {
        // One that cannot be called must not stand by.
        let watcher = op.watcher.filter(|_| self.listener.is_listening());
        let more_keys = watcher.map(|_| watchers_keys(self, &op.queue)).into_iter().flatten();
        let call = Call::new(&CONSUME, "take", keys_with_timers(self, &op.queue).chain(more_keys));
        let call = tagged(call)
            .arg(op.owner)
            .millis(op.ttl)
            .arg(op.max_attempts)
            .arg(LEASE_ENDED)
            .arg(op.has_company);
        let (mut call, large) =
            (watcher.into_iter().fold(call, Call::arg), self.large_queues.clone());
        call.bytes = large.lock().get(&op.queue).copied().unwrap_or(0);
        self.run(call, move |reply| {
            let queued = reply.queued;
            let (id, number, payload): (u64, i64, Vec<u8>) = reply.parse()?;
            if payload.len() > LARGE {
                large.lock().insert(op.queue, payload.len());
            } else if id != 0 {
                large.lock().remove(&op.queue);
            }
            Ok(match id {
                0 if payload == b"suspect" => Taken::Suspect,
                0 if payload == b"standby" => {
                    Taken::StandBy(Duration::from_micros(number.unsigned_abs()))
                }
                0 => Taken::Nothing(u64::try_from(number).ok().map(Duration::from_micros)),
                id => {
                    let attempt = number.try_into().unwrap_or(u32::MAX);
                    Taken::Message { id, attempt, payload, queued }
                }
            })
        })
    }

    fn renew(&self, op: Renew) -> Reply<bool> {
        self.run_renewal(renewal(&CONSUME, self.layout.queue("leased", &op.lease.name), &op))
    }

    fn conclude(&self, op: Conclude) -> Reply<bool> {
        let call = call(&CONSUME, "conclude", self, &op.queue).arg(op.owner).arg(op.id);
        let call = match &op.verdict {
            Verdict::Done => call.arg("done"),
            Verdict::Retry(delay) => call.arg("retry").arg(micros(FOREVER.min(*delay))),
            Verdict::Dead(error) => call.arg("dead").arg(&**error),
            Verdict::Unseen => call.arg("unseen"),
        };
        self.run(call, CallReply::was_there)
    }

    fn edit(&self, queue: &str, id: u64, change: Change) -> Reply<bool> {
        let call = tagged(Call::new(&MANAGE, "edit", keys_with_timers(self, queue)));
        self.run_confirmed(call.arg(id).arg(change.word()), |reply| {
            match (reply.resent, reply.parse()?) {
                (true, false) => Err(Error::new(ErrorKind::Indeterminate, Change::IN_DOUBT)),
                (_, changed) => Ok(changed),
            }
        })
    }

    fn count(&self, queue: &str) -> Reply<QueueCounts> {
        self.run(call(&MANAGE, "count", self, queue), |reply| {
            let (ready, delayed, in_flight, dead) = reply.parse()?;
            Ok(QueueCounts { ready, delayed, in_flight, dead })
        })
    }

    fn names(&self) -> BoxFuture<'_, Result<Vec<String>>> {
        Box::pin(super::scan::names(self, "queue:messages"))
    }

    fn list_dead(&self, queue: &str, after: u64) -> Reply<Vec<Dead>> {
        self.run(call(&MANAGE, "list_dead", self, queue).arg(after), |reply| {
            let describe = |dead| {
                let (id, attempts, error, payload) = parse(dead)?;
                Ok(Dead { id, attempts, error, payload })
            };
            reply.parse::<Vec<Value>>()?.into_iter().map(describe).collect()
        })
    }

    fn watch(&self, queue: &str) -> Subscription {
        self.listener.topics.subscribe(self.layout.queue("waiting", queue))
    }

    fn await_call(&self, queue: &str, watcher: u64) -> Option<Subscription> {
        let (standbys, client) = (self.layout.queue("standbys", queue), &self.layout.client_id);
        Some(self.listener.topics.subscribe(format!("{standbys}:{client}:{watcher}")))
    }

    fn stop_watching(&self, queue: &str, watcher: u64) -> Option<Reply<()>> {
        let call = Call::new(&CONSUME, "stop_watching", watchers_keys(self, queue));
        Some(self.run(call.arg(watcher), |_| Ok(())))
    }
}
