//! Idempotency records in memory.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::client::Owner;
use super::expiring::{Expires, Expiring};
use crate::limits::FOREVER;
use crate::store::lease::Renew;
use crate::store::record::{
    Begin, Ending, FINAL, Finish, Forgotten, Found, RecordInfo, RecordState, SaveStep, Saved,
};

#[derive(Default)]
pub(super) struct Records(Expiring<Record>);

struct Record {
    fingerprint: String,
    attempt: u32,
    owner: Owner,
    /// When the lease ends, or when the attempt did.
    until: Instant,
    has_ended: bool,
    retain: Duration,
    result: Option<Arc<[u8]>>,
    /// Although it has a result.
    has_failed: bool,
    /// Each one's serial and value.
    steps: BTreeMap<Arc<str>, (u64, Arc<[u8]>)>,
    is_pinned: bool,
}

impl Record {
    fn is_running(&self, now: Instant) -> bool {
        self.until > now
    }
}

impl Expires for Record {
    fn outlives(&mut self, now: Instant) -> bool {
        now < self.until + self.retain
    }
}

impl Records {
    pub(super) fn begin(&mut self, owner: Owner, op: Begin, now: Instant) -> Found {
        let attempt = match self.0.get(&op.id, now) {
            None if op.creates => 1,
            None => return Found::Mismatch,
            Some(record) if record.fingerprint != op.fingerprint => return Found::Mismatch,
            Some(Record { result: Some(result), .. }) => return Found::Done(result.to_vec()),
            // A repeat of the request that claimed it, or a late copy after that attempt ended.
            Some(record) if record.owner == owner && !record.has_ended => record.attempt,
            Some(record) if record.owner == owner || record.is_running(now) => {
                return Found::Running(record.until.duration_since(now));
            }
            Some(_) if op.at_most_once => return Found::Blocked,
            Some(record) => record.attempt.saturating_add(1),
        };
        let Begin { id, fingerprint, ttl, retain, .. } = op;
        let earlier = self.0.get(&id, now).map(|it| (std::mem::take(&mut it.steps), it.is_pinned));
        let (steps, is_pinned) = earlier.unwrap_or_default();
        let listed =
            steps.iter().map(|(name, (_, value))| (name.to_string(), value.to_vec())).collect();
        let record = Record {
            fingerprint,
            attempt,
            owner,
            until: now + ttl,
            has_ended: false,
            retain: if is_pinned { FOREVER } else { retain },
            result: None,
            has_failed: false,
            steps,
            is_pinned,
        };
        self.0.insert(id, record, now);
        Found::Claimed { attempt, queued: Duration::ZERO, steps: listed }
    }

    pub(super) fn renew(&mut self, owner: Owner, op: &Renew, now: Instant) -> bool {
        let is_ours = |record: &&mut Record| record.owner == owner && record.is_running(now);
        let record = self.0.get(&op.lease.name, now).filter(is_ours);
        record.map(|record| record.until = now + op.ttl).is_some()
    }

    pub(super) fn save_step(&mut self, owner: Owner, op: SaveStep, now: Instant) -> Saved {
        let is_ours = |record: &&mut Record| {
            record.owner == owner && !record.has_ended && (record.is_running(now) || !op.pins)
        };
        let Some(record) = self.0.get(&op.id, now).filter(is_ours) else { return Saved::Lost };
        if op.pins {
            (record.is_pinned, record.retain) = (true, FOREVER);
        }
        match record.steps.get(&op.name) {
            Some((FINAL, value)) if *value != op.value => return Saved::Ended(value.to_vec()),
            Some((serial, _)) if *serial >= op.serial => {}
            _ => _ = record.steps.insert(op.name, (op.serial, op.value)),
        }
        Saved::Written
    }

    pub(super) fn finish(&mut self, owner: Owner, op: &Finish, now: Instant) -> bool {
        let record = self.0.get(&op.id, now).filter(|record| record.owner == owner);
        let Some(record) = record else { return false };
        if std::mem::replace(&mut record.has_ended, true) {
            return true;
        }
        record.until = now;
        match &op.ending {
            Ending::Done(result) => {
                (record.result, record.retain) = (Some(result.clone()), op.retain);
                record.steps.clear();
            }
            Ending::Failed(result) => {
                (record.result, record.has_failed) = (Some(result.clone()), true)
            }
            Ending::Freed | Ending::Unstarted if record.attempt == 1 => self.0.remove(&op.id),
            Ending::Unstarted => record.attempt -= 1,
            Ending::Freed | Ending::Crashed => {}
        }
        true
    }

    pub(super) fn forget(&mut self, id: &str, last_owner: Option<&str>, now: Instant) -> Forgotten {
        let Some(record) = self.0.get(id, now) else { return Forgotten::Gone };
        let owner = format!("{:?}", record.owner);
        if record.is_running(now) {
            Forgotten::Running
        } else if last_owner == Some(&owner) {
            self.0.remove(id);
            Forgotten::Gone
        } else {
            Forgotten::Kept(owner)
        }
    }

    pub(super) fn inspect(&mut self, id: &str, now: Instant) -> Option<RecordInfo> {
        let record = self.0.get(id, now)?;
        let (state, ends) = match record.result {
            Some(_) if !record.has_failed => (RecordState::Done, record.until + record.retain),
            None if record.is_running(now) => (RecordState::Running, record.until),
            _ => (RecordState::Crashed, record.until + record.retain),
        };
        Some(RecordInfo { state, attempts: record.attempt, time_left: ends - now })
    }
}
