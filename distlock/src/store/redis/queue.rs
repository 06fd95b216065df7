//! Queue operations as script calls.

use std::time::{Duration, UNIX_EPOCH};

use redis::Value;

use super::layout::Layout;
use super::script::{Call, Script, script};
use super::{OnRedis, parse};
use crate::error::Result;
use crate::limits::FOREVER;
use crate::store::ops::queue::{
    Change, Conclude, Count, Dead, Due, Edit, Enqueue, LEASE_ENDED, ListDead, QueueCounts, Take,
    Taken, Verdict,
};

/// Apart from the rest because Redis, out of memory, refuses only a script's first write: a send
/// must not slip in behind an acknowledgement.
static SEND: Script = script!("queue/schedule", "queue/send", "dispatch");
pub(super) static CONSUME: Script = script!("queue/schedule", "queue/consume", "dispatch");
static MANAGE: Script = script!("queue/schedule", "queue/manage", "dispatch");

/// How many sends share one key of receipts. Up to this size Redis packs a hash tightly.
const RECEIPTS_PER_KEY: u64 = 128;

fn call(script: &'static Script, layout: &Layout, queue: &str, op: &str) -> Call {
    let keys = ["waiting", "messages", "leased", "dead"].map(|part| layout.queue(part, queue));
    Call::new(script, keys).arg(op)
}

fn micros(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1000) as u64
}

impl OnRedis for Enqueue {
    fn call(&self, layout: &Layout) -> Call {
        let receipts = format!("sent:{}:{}", layout.client_id, self.owner / RECEIPTS_PER_KEY);
        let keys = ["waiting", "messages", &receipts].map(|part| layout.queue(part, &self.queue));
        let (delay, at) = match self.due {
            Due::After(delay) => (delay.min(FOREVER), Duration::ZERO),
            Due::At(time) => (
                Duration::ZERO,
                time.duration_since(UNIX_EPOCH).unwrap_or_default().min(2 * FOREVER),
            ),
        };
        let call = Call::new(&SEND, keys).arg("send").arg(self.owner);
        call.arg(micros(delay)).arg(micros(at)).arg(&*self.payload)
    }

    fn decode(&self, reply: Value) -> Result<u64> {
        parse(reply)
    }
}

impl OnRedis for Take {
    fn call(&self, layout: &Layout) -> Call {
        let call = call(&CONSUME, layout, &self.queue, "take").arg(self.owner);
        call.millis(self.ttl).arg(self.max_attempts).arg(LEASE_ENDED)
    }

    fn decode(&self, reply: Value) -> Result<Taken> {
        let (id, number, payload): (u64, i64, Vec<u8>) = parse(reply)?;
        Ok(match id {
            0 => Taken::Nothing(u64::try_from(number).ok().map(Duration::from_micros)),
            id => Taken::Message { id, attempt: number.try_into().unwrap_or(u32::MAX), payload },
        })
    }
}

impl OnRedis for Conclude {
    fn call(&self, layout: &Layout) -> Call {
        let call = call(&CONSUME, layout, &self.queue, "conclude").arg(self.owner).arg(self.id);
        match &self.verdict {
            Verdict::Done => call.arg("done").arg(""),
            Verdict::Retry(delay) => call.arg("retry").arg(micros(FOREVER.min(*delay))),
            Verdict::Dead(error) => call.arg("dead").arg(&**error),
            Verdict::Unseen => call.arg("unseen").arg(""),
        }
    }

    fn decode(&self, reply: Value) -> Result<bool> {
        parse(reply)
    }
}

impl OnRedis for Edit {
    fn call(&self, layout: &Layout) -> Call {
        let change = match self.change {
            Change::Cancel => "cancel",
            Change::Revive => "revive",
            Change::Purge => "purge",
        };
        call(&MANAGE, layout, &self.queue, "edit").arg(self.id).arg(change)
    }

    fn decode(&self, reply: Value) -> Result<bool> {
        parse(reply)
    }
}

impl OnRedis for Count {
    fn call(&self, layout: &Layout) -> Call {
        call(&MANAGE, layout, &self.queue, "count")
    }

    fn decode(&self, reply: Value) -> Result<QueueCounts> {
        let (ready, delayed, in_flight, dead) = parse(reply)?;
        Ok(QueueCounts { ready, delayed, in_flight, dead })
    }
}

impl OnRedis for ListDead {
    fn call(&self, layout: &Layout) -> Call {
        call(&MANAGE, layout, &self.queue, "list_dead").arg(self.after)
    }

    fn decode(&self, reply: Value) -> Result<Vec<Dead>> {
        let describe = |dead| {
            let (id, attempts, error, payload) = parse(dead)?;
            Ok(Dead { id, attempts, error, payload })
        };
        parse::<Vec<Value>>(reply)?.into_iter().map(describe).collect()
    }
}
