//! Queues in memory. Due times are on the wall clock, which `send_at` names and which goes on while
//! the machine sleeps. Leases are on the monotonic clock, like their holders' reckoning.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::{InMemory, Memory};
use crate::error::Result;
use crate::limits::FOREVER;
use crate::store::ops::queue::{
    Change, Conclude, Count, Dead, Due, Edit, Enqueue, LEASE_ENDED, ListDead, QueueCounts, Take,
    Taken, Verdict,
};
use crate::store::ops::{Renew, Topic};

const PAGE: usize = 100;

#[derive(Default)]
pub(super) struct Queues {
    by_name: HashMap<Arc<str>, Queue>,
    last_id: u64,
}

impl Queues {
    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

fn due_in(delay: Duration) -> SystemTime {
    SystemTime::now() + delay.min(FOREVER)
}

#[derive(Default)]
struct Queue {
    messages: HashMap<u64, Message>,
    /// By due time and id.
    waiting: BTreeSet<(SystemTime, u64)>,
    /// Each owner's message and deadline.
    leased: HashMap<u64, (u64, Instant)>,
    /// Each dead message's last error.
    dead: BTreeMap<u64, Arc<str>>,
}

struct Message {
    payload: Arc<[u8]>,
    attempts: u32,
    due: SystemTime,
}

impl Queue {
    fn schedule(&mut self, id: u64, due: SystemTime) {
        if let Some(message) = self.messages.get_mut(&id) {
            message.due = due;
            self.waiting.insert((due, id));
        }
    }

    fn reclaim(&mut self, now: Instant, max_attempts: u32) {
        let expired: Vec<_> = self.leased.extract_if(|_, (_, deadline)| *deadline <= now).collect();
        for (_, (id, deadline)) in expired {
            if self.messages.get(&id).is_some_and(|message| message.attempts >= max_attempts) {
                self.dead.insert(id, LEASE_ENDED.into());
            } else {
                self.schedule(id, SystemTime::now() - (now - deadline));
            }
        }
    }
}

impl Memory {
    /// Keeps no empty queue, and wakes consumers if `change` puts another message first.
    fn with_queue<T>(&self, name: &Arc<str>, change: impl FnOnce(&mut Queue) -> T) -> Result<T> {
        let mut queues = self.queues.lock();
        let queue = queues.by_name.entry(name.clone()).or_default();
        let first = queue.waiting.first().copied();
        let output = change(queue);
        if queue
            .waiting
            .first()
            .is_some_and(|now_first| first.is_none_or(|first| *now_first < first))
        {
            self.announce(Topic::Queue(name));
        }
        if queue.messages.is_empty() {
            queues.by_name.remove(name);
        }
        Ok(output)
    }
}

impl InMemory for Enqueue {
    fn apply(self, memory: &Memory, _: Instant) -> Result<u64> {
        let id = memory.queues.lock().new_id();
        memory.with_queue(&self.queue, |queue| {
            let due = match self.due {
                Due::After(delay) => due_in(delay),
                Due::At(time) => time.max(SystemTime::now()),
            };
            queue.messages.insert(id, Message { payload: self.payload, attempts: 0, due });
            queue.schedule(id, due);
            id
        })
    }
}

impl InMemory for Take {
    fn apply(self, memory: &Memory, now: Instant) -> Result<Taken> {
        memory.with_queue(&self.queue, |queue| {
            queue.reclaim(now, self.max_attempts);
            let until = |due: SystemTime| due.duration_since(SystemTime::now()).unwrap_or_default();
            let first = queue.waiting.first().map(|&(due, id)| (until(due), id));
            if let Some((Duration::ZERO, id)) = first
                && let Some(message) = queue.messages.get_mut(&id)
            {
                queue.waiting.pop_first();
                queue.leased.insert(self.owner, (id, now + self.ttl));
                message.attempts = message.attempts.saturating_add(1);
                return Taken::Message {
                    id,
                    attempt: message.attempts,
                    payload: message.payload.to_vec(),
                };
            }
            let lease_ends = queue.leased.values().map(|&(_, deadline)| deadline - now);
            Taken::Nothing(lease_ends.chain(first.map(|(wait, _)| wait)).min())
        })
    }
}

pub(super) fn renew(memory: &Memory, renew: &Renew, now: Instant) -> Result<bool> {
    memory.with_queue(&renew.claim.name, |queue| {
        let lease =
            queue.leased.get_mut(&renew.claim.owner).filter(|(_, deadline)| *deadline > now);
        lease.map(|(_, deadline)| *deadline = now + renew.ttl).is_some()
    })
}

impl InMemory for Conclude {
    fn apply(self, memory: &Memory, _: Instant) -> Result<bool> {
        memory.with_queue(&self.queue, |queue| {
            let Some((id, _)) = queue.leased.remove(&self.owner) else { return false };
            match self.verdict {
                Verdict::Done => _ = queue.messages.remove(&id),
                Verdict::Retry(delay) => queue.schedule(id, due_in(delay)),
                Verdict::Dead(error) => _ = queue.dead.insert(id, error),
                Verdict::Unseen => {
                    if let Some(message) = queue.messages.get_mut(&id) {
                        message.attempts -= 1;
                        queue.waiting.insert((message.due, id));
                    }
                }
            }
            true
        })
    }
}

impl InMemory for Edit {
    fn apply(self, memory: &Memory, _: Instant) -> Result<bool> {
        memory.with_queue(&self.queue, |queue| {
            let Some(message) = queue.messages.get_mut(&self.id) else { return false };
            let applies = match self.change {
                Change::Cancel => queue.waiting.remove(&(message.due, self.id)),
                Change::Revive | Change::Purge => queue.dead.remove(&self.id).is_some(),
            };
            if applies && matches!(self.change, Change::Revive) {
                message.attempts = 0;
                queue.schedule(self.id, SystemTime::now());
            } else if applies {
                queue.messages.remove(&self.id);
            }
            applies
        })
    }
}

impl InMemory for Count {
    fn apply(self, memory: &Memory, now: Instant) -> Result<QueueCounts> {
        memory.with_queue(&self.queue, |queue| {
            let delayed = queue.waiting.range((SystemTime::now(), u64::MAX)..).count();
            let in_flight = queue.leased.values().filter(|(_, deadline)| *deadline > now).count();
            let ready = queue.waiting.len() - delayed + queue.leased.len() - in_flight;
            let [ready, delayed, in_flight, dead] =
                [ready, delayed, in_flight, queue.dead.len()].map(|count| count as u64);
            QueueCounts { ready, delayed, in_flight, dead }
        })
    }
}

impl InMemory for ListDead {
    fn apply(self, memory: &Memory, _: Instant) -> Result<Vec<Dead>> {
        memory.with_queue(&self.queue, |queue| {
            let describe = |(&id, error): (&u64, &Arc<str>)| {
                let Message { payload, attempts, .. } = queue.messages.get(&id)?;
                Some(Dead {
                    id,
                    attempts: *attempts,
                    error: error.to_string(),
                    payload: payload.to_vec(),
                })
            };
            queue
                .dead
                .range(self.after.saturating_add(1)..)
                .filter_map(describe)
                .take(PAGE)
                .collect()
        })
    }
}
