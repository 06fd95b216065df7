//! Idempotency records in memory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::expiring::{Expires, Expiring};
use super::{InMemory, Memory};
use crate::error::Result;
use crate::store::ops::record::{
    Begin, Ending, Finish, Forget, Forgotten, Found, InspectRecord, RecordInfo, RecordState,
};
use crate::store::ops::{Renew, Topic};

pub(super) type Records = Expiring<Record>;

pub(super) struct Record {
    fingerprint: String,
    attempt: u32,
    owner: u64,
    /// When the lease ends, or when the attempt did.
    until: Instant,
    /// `until` cannot tell, since a racing call may have read the clock before the attempt ended.
    has_ended: bool,
    retain: Duration,
    result: Option<Arc<[u8]>>,
}

impl Record {
    fn is_running(&self, now: Instant) -> bool {
        !self.has_ended && self.until > now
    }
}

impl Expires for Record {
    fn outlives(&mut self, now: Instant) -> bool {
        now < self.until + self.retain
    }
}

impl InMemory for Begin {
    fn apply(self, memory: &Memory, now: Instant) -> Result<Found> {
        let mut records = memory.records.lock();
        let attempt = match records.get(&self.id, now) {
            None => 1,
            Some(record) if record.fingerprint != self.fingerprint => return Ok(Found::Mismatch),
            Some(Record { result: Some(result), .. }) => return Ok(Found::Done(result.to_vec())),
            Some(record) if record.is_running(now) => {
                return Ok(Found::Running(record.until - now));
            }
            Some(_) if self.at_most_once => return Ok(Found::Blocked),
            Some(record) => record.attempt.saturating_add(1),
        };
        let Self { id, owner, fingerprint, ttl, retain, .. } = self;
        let record = Record {
            fingerprint,
            attempt,
            owner,
            until: now + ttl,
            has_ended: false,
            retain,
            result: None,
        };
        records.insert(id, record, now);
        Ok(Found::Claimed { attempt })
    }
}

pub(super) fn renew(memory: &Memory, renew: &Renew, now: Instant) -> bool {
    let mut records = memory.records.lock();
    let ours = |record: &&mut Record| record.owner == renew.claim.owner && record.is_running(now);
    let record = records.get(&renew.claim.name, now).filter(ours);
    record.map(|record| record.until = now + renew.ttl).is_some()
}

impl InMemory for Finish {
    fn apply(self, memory: &Memory, now: Instant) -> Result<bool> {
        let mut records = memory.records.lock();
        let record = records.get(&self.id, now).filter(|record| record.owner == self.owner);
        let Some(record) = record else { return Ok(false) };
        (record.until, record.has_ended) = (now, true);
        match self.ending {
            Ending::Done(result) => record.result = Some(result),
            Ending::Freed | Ending::Unstarted if record.attempt == 1 => {
                _ = records.remove(&self.id)
            }
            Ending::Unstarted => record.attempt -= 1,
            Ending::Freed | Ending::Crashed => {}
        }
        memory.announce(Topic::Record(&self.id));
        Ok(true)
    }
}

impl InMemory for Forget {
    fn apply(self, memory: &Memory, now: Instant) -> Result<Forgotten> {
        let mut records = memory.records.lock();
        let Some(record) = records.get(&self.id, now) else { return Ok(Forgotten::Gone) };
        let owner = record.owner.to_string();
        Ok(if record.is_running(now) {
            Forgotten::Running
        } else if self.last_owner.as_ref() == Some(&owner) {
            records.remove(&self.id);
            Forgotten::Gone
        } else {
            Forgotten::Kept(owner)
        })
    }
}

impl InMemory for InspectRecord {
    fn apply(self, memory: &Memory, now: Instant) -> Result<Option<RecordInfo>> {
        Ok(memory.records.lock().get(&self.id, now).map(|record| {
            let (state, ends) = match record.result {
                Some(_) => (RecordState::Done, record.until + record.retain),
                None if record.is_running(now) => (RecordState::Running, record.until),
                None => (RecordState::Crashed, record.until + record.retain),
            };
            RecordInfo { state, attempts: record.attempt, time_left: ends - now }
        }))
    }
}
