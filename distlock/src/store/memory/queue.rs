//! Queues in memory.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::client::Owner;
use crate::limits::FOREVER;
use crate::store::queue::{
    Change, Dead, Due, Enqueue, LEASE_ENDED, QueueCounts, Take, Taken, Verdict,
};

const PAGE: usize = 100;
/// Far longer than a client goes on resending.
const RECEIPTS_LAST: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub(super) struct Now {
    /// For leases, like their holders' reckoning.
    pub(super) monotonic: Instant,
    /// For due times: `send_at` names it, and it goes on while the machine sleeps.
    pub(super) wall: SystemTime,
}

#[derive(Default)]
pub(super) struct Queues {
    by_name: HashMap<String, Queue>,
    last_id: u64,
    /// What each recent sender was answered, and when each of those is forgotten.
    receipts: HashMap<Owner, u64>,
    receipt_ends: VecDeque<(Instant, Owner)>,
}

#[derive(Default)]
pub(super) struct Queue {
    messages: HashMap<u64, Message>,
    /// By due time and id.
    waiting: BTreeSet<(SystemTime, u64)>,
    /// Each owner's message and deadline.
    leased: HashMap<Owner, (u64, Instant)>,
    /// Each dead message's last error.
    dead: BTreeMap<u64, Arc<str>>,
    by_key: HashMap<Arc<str>, u64>,
}

struct Message {
    payload: Arc<[u8]>,
    attempts: u32,
    due: SystemTime,
    key: Option<Arc<str>>,
}

impl Queues {
    pub(super) fn names(&self) -> Vec<String> {
        let in_use = self.by_name.iter().filter(|(_, queue)| !queue.messages.is_empty());
        in_use.map(|(name, _)| name.clone()).collect()
    }

    /// Keeps no empty queue. Also answers whether `change` put another message first.
    pub(super) fn change<T>(
        &mut self,
        name: &str,
        change: impl FnOnce(&mut Queue) -> T,
    ) -> (T, bool) {
        let queue = self.by_name.entry(name.to_owned()).or_default();
        let before = queue.waiting.first().copied();
        let output = change(queue);
        let has_new_first =
            queue.waiting.first().is_some_and(|first| before.is_none_or(|before| *first < before));
        if queue.messages.is_empty() {
            self.by_name.remove(name);
        }
        (output, has_new_first)
    }

    fn receipt(&mut self, owner: Owner, now: Now) -> Option<u64> {
        let ended = self.receipt_ends.partition_point(|(end, _)| *end <= now.monotonic);
        for (_, old) in self.receipt_ends.drain(..ended) {
            self.receipts.remove(&old);
        }
        self.receipts.get(&owner).copied()
    }

    fn give_receipt(&mut self, owner: Owner, answer: u64, now: Now) {
        self.receipts.insert(owner, answer);
        self.receipt_ends.push_back((now.monotonic + RECEIPTS_LAST, owner));
    }

    pub(super) fn unschedule(&mut self, owner: Owner, name: &str, key: &str, now: Now) -> bool {
        if let Some(answer) = self.receipt(owner, now) {
            return answer == 1;
        }
        let (was_waiting, _) = self.change(name, |queue| queue.unschedule(key, now));
        self.give_receipt(owner, was_waiting.into(), now);
        was_waiting
    }

    pub(super) fn enqueue(&mut self, owner: Owner, op: &Enqueue, now: Now) -> (u64, bool) {
        if let Some(id) = self.receipt(owner, now) {
            return (id, false);
        }
        self.last_id += 1;
        let id = self.last_id;
        self.give_receipt(owner, id, now);
        let due = match op.due {
            Due::After(delay) => now.wall + delay.min(FOREVER),
            Due::At(time) => time.max(now.wall),
        };
        self.change(&op.queue, |queue| {
            if let Some(key) = &op.key {
                queue.unschedule(key, now);
                queue.by_key.insert(key.clone(), id);
            }
            let (payload, key) = (op.payload.clone(), op.key.clone());
            queue.messages.insert(id, Message { payload, attempts: 0, due, key });
            queue.schedule(id, due);
            id
        })
    }
}

impl Queue {
    fn unschedule(&mut self, key: &str, now: Now) -> bool {
        self.by_key.get(key).copied().is_some_and(|id| self.edit(id, Change::Cancel, now))
    }

    fn schedule(&mut self, id: u64, due: SystemTime) {
        if let Some(message) = self.messages.get_mut(&id) {
            message.due = due;
            self.waiting.insert((due, id));
        }
    }

    fn reclaim(&mut self, now: Now, max_attempts: u32) {
        let expired = self.leased.extract_if(|_, (_, deadline)| *deadline <= now.monotonic);
        for (_, (id, deadline)) in expired.collect::<Vec<_>>() {
            if self.messages.get(&id).is_some_and(|message| message.attempts >= max_attempts) {
                self.dead.insert(id, LEASE_ENDED.into());
            } else {
                self.schedule(id, now.wall - (now.monotonic - deadline));
            }
        }
    }

    /// No message is a suspect here: one that kills the process ends this store too.
    pub(super) fn take(&mut self, owner: Owner, op: &Take, now: Now) -> Taken {
        self.reclaim(now, op.max_attempts);
        // An owner with a lease is repeating its request.
        if !self.leased.contains_key(&owner)
            && let Some(&(due, id)) = self.waiting.first()
            && due <= now.wall
            && let Some(message) = self.messages.get_mut(&id)
        {
            self.waiting.pop_first();
            message.key.take().map(|key| self.by_key.remove(&key));
            self.leased.insert(owner, (id, now.monotonic + op.ttl));
            message.attempts = message.attempts.saturating_add(1);
        }
        if let Some(&(id, _)) = self.leased.get(&owner)
            && let Some(message) = self.messages.get(&id)
        {
            return Taken::Message {
                queued: Duration::ZERO,
                id,
                attempt: message.attempts,
                payload: message.payload.to_vec(),
            };
        }
        let first_due = self.waiting.first().map(|(due, _)| due.duration_since(now.wall));
        let lease_ends = self.leased.values().map(|&(_, deadline)| deadline - now.monotonic);
        Taken::Nothing(lease_ends.chain(first_due.map(Result::unwrap_or_default)).min())
    }

    pub(super) fn renew(&mut self, owner: Owner, ttl: Duration, now: Now) -> bool {
        let lease = self.leased.get_mut(&owner).filter(|(_, deadline)| *deadline > now.monotonic);
        lease.map(|(_, deadline)| *deadline = now.monotonic + ttl).is_some()
    }

    pub(super) fn conclude(
        &mut self,
        owner: Owner,
        meant: u64,
        verdict: Verdict,
        now: Now,
    ) -> bool {
        let lease = self.leased.get(&owner).filter(|(id, _)| [0, *id].contains(&meant));
        let Some(&(id, _)) = lease else { return false };
        self.leased.remove(&owner);
        match verdict {
            Verdict::Done => _ = self.messages.remove(&id),
            Verdict::Retry(delay) => self.schedule(id, now.wall + delay.min(FOREVER)),
            Verdict::Dead(error) => _ = self.dead.insert(id, error),
            Verdict::Unseen => {
                if let Some(message) = self.messages.get_mut(&id) {
                    message.attempts -= 1;
                    self.waiting.insert((message.due, id));
                }
            }
        }
        true
    }

    pub(super) fn edit(&mut self, id: u64, change: Change, now: Now) -> bool {
        let Some(message) = self.messages.get_mut(&id) else { return false };
        let applies = match change {
            Change::Cancel => self.waiting.remove(&(message.due, id)),
            Change::Revive | Change::Purge => self.dead.remove(&id).is_some(),
        };
        if applies && matches!(change, Change::Revive) {
            message.attempts = 0;
            self.schedule(id, now.wall);
        } else if applies {
            self.messages.remove(&id).and_then(|it| it.key).map(|key| self.by_key.remove(&key));
        }
        applies
    }

    pub(super) fn count(&self, now: Now) -> QueueCounts {
        let delayed = self.waiting.range((now.wall, u64::MAX)..).count();
        let in_flight = self.leased.values().filter(|(_, end)| *end > now.monotonic).count();
        let ready = self.waiting.len() - delayed + self.leased.len() - in_flight;
        let [ready, delayed, in_flight, dead] =
            [ready, delayed, in_flight, self.dead.len()].map(|count| count as u64);
        QueueCounts { ready, delayed, in_flight, dead }
    }

    pub(super) fn list_dead(&self, after: u64) -> Vec<Dead> {
        let describe = |(&id, error): (&u64, &Arc<str>)| {
            let Message { payload, attempts, .. } = self.messages.get(&id)?;
            Some(Dead {
                id,
                attempts: *attempts,
                error: error.to_string(),
                payload: payload.to_vec(),
            })
        };
        self.dead.range(after.saturating_add(1)..).filter_map(describe).take(PAGE).collect()
    }
}
