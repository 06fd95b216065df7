//! Idempotency records in memory.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::client::Owner;
use super::expiring::{Expires, Expiring};
use crate::limits::FOREVER;
use crate::store::lease::Renew;
use crate::store::record::{
    BEGUN, Begin, Description, Ending, FINAL, Finish, Found, NOTHING_DONE, PAGE, Pin, RecordState,
    Remedy, Repair, Repaired, SaveStep, Saved, Stamp,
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
    pin: Option<Pin>,
    about: Arc<[u8]>,
    started: Option<SystemTime>,
    /// Of the latest failure. It is empty if that attempt never ended.
    cause: String,
    /// A retry may follow the attempt with this number.
    allowed: u32,
}

pub(super) fn name_of((client, owner): Owner) -> String {
    format!("{client}:{owner}")
}

impl Record {
    fn is_running(&self, now: Instant) -> bool {
        self.until > now
    }

    fn state(&self, now: Instant) -> RecordState {
        match self.result {
            Some(_) if !self.has_failed => RecordState::Done,
            None if self.is_running(now) => RecordState::Running,
            _ => RecordState::Crashed,
        }
    }

    fn succeed(&mut self, result: Arc<[u8]>, retain: Duration, now: Instant) {
        (self.result, self.has_failed, self.has_ended) = (Some(result), false, true);
        (self.until, self.retain, self.pin) = (now, retain, None);
        (self.about, self.started, self.allowed) = (Arc::default(), None, 0);
        self.steps.clear();
    }
}

impl Expires for Record {
    fn outlives(&mut self, now: Instant) -> bool {
        now < self.until + self.retain
    }
}

impl Records {
    pub(super) fn begin(
        &mut self,
        owner: Owner,
        op: Begin,
        now: Instant,
        clock: SystemTime,
    ) -> Found {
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
            Some(record) if op.at_most_once && record.allowed != record.attempt => {
                return Found::Blocked(name_of(record.owner));
            }
            Some(record) => record.attempt.saturating_add(1),
        };
        let Begin { id, fingerprint, ttl, retain, about, .. } = op;
        let earlier = self.0.get(&id, now).map(|it| {
            let cause = if it.has_ended { take(&mut it.cause) } else { String::new() };
            (take(&mut it.steps), it.pin, cause, it.allowed)
        });
        let (steps, pin, cause, allowed) = earlier.unwrap_or_default();
        let listed =
            steps.iter().map(|(name, (_, value))| (name.to_string(), value.to_vec())).collect();
        let record = Record {
            fingerprint,
            attempt,
            owner,
            until: now + ttl,
            has_ended: false,
            retain: if pin.is_some() { FOREVER } else { retain },
            result: None,
            has_failed: false,
            steps,
            pin,
            about,
            started: Some(clock),
            cause,
            allowed,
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
            record.owner == owner
                && !record.has_ended
                && (record.is_running(now) || op.pin.is_none())
        };
        let Some(record) = self.0.get(&op.id, now).filter(is_ours) else { return Saved::Lost };
        if op.pin.is_some() {
            (record.pin, record.retain) = (op.pin, FOREVER);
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
            Ending::Done(result) => record.succeed(result.clone(), op.retain, now),
            // A failure that comes after a person has allowed a retry must not stand in its way.
            Ending::Failed(result) if record.allowed != record.attempt => {
                (record.result, record.has_failed) = (Some(result.clone()), true);
                record.cause = op.cause.to_string();
            }
            Ending::Failed(_) | Ending::Crashed => record.cause = op.cause.to_string(),
            Ending::Freed | Ending::Unstarted if record.attempt == 1 => self.0.remove(&op.id),
            Ending::Freed | Ending::Unstarted => {
                // An attempt that did nothing has not used a permission.
                let is_allowed = record.allowed >= record.attempt - 1;
                record.attempt -= u32::from(matches!(op.ending, Ending::Unstarted));
                if is_allowed {
                    record.allowed = record.attempt;
                }
            }
        }
        true
    }

    pub(super) fn repair(&mut self, op: Repair, now: Instant) -> Repaired {
        let Some(record) = self.0.get(&op.id, now) else { return Repaired::Gone };
        let has_succeeded = record.state(now) == RecordState::Done;
        let stamp = Stamp { owner: name_of(record.owner), has_succeeded };
        if record.is_running(now) {
            return Repaired::Running;
        } else if let Remedy::Resolve { result, .. } = &op.remedy
            && has_succeeded
            && record.result.as_ref() == Some(result)
        {
            return Repaired::Done;
        } else if stamp != op.seen {
            return Repaired::Changed(stamp);
        }
        match op.remedy {
            Remedy::Forget => self.0.remove(&op.id),
            Remedy::AllowRetry => {
                (record.result, record.has_failed, record.allowed) = (None, false, record.attempt);
                let unfinished = record.steps.values_mut().filter(|(_, value)| **value == *BEGUN);
                for (_, value) in unfinished {
                    *value = NOTHING_DONE.into();
                }
            }
            Remedy::Resolve { result, retain } => {
                let retain = if record.pin.is_some() { retain } else { record.retain };
                record.succeed(result, retain, now);
                // An attempt that wakes must learn that its own result is not stored.
                record.owner.1 = !record.owner.1;
            }
        }
        Repaired::Done
    }

    pub(super) fn inspect(&mut self, id: &str, now: Instant) -> Option<Description> {
        let record = self.0.get(id, now)?;
        let state = record.state(now);
        let kept_for = if state == RecordState::Running { Duration::ZERO } else { record.retain };
        let steps = record.steps.iter();
        Some(Description {
            state,
            attempts: record.attempt,
            time_left: record.until + kept_for - now,
            owner: name_of(record.owner),
            fingerprint: record.fingerprint.clone(),
            about: record.about.to_vec(),
            started: record.started,
            cause: Some(if record.has_ended { record.cause.clone() } else { String::new() }),
            is_retry_allowed: record.allowed == record.attempt,
            is_pinned_as_last: record.pin == Some(Pin::Last),
            steps: steps
                .map(|(name, (_, value))| (name.to_string(), value[..1].to_vec()))
                .collect(),
        })
    }

    pub(super) fn failed(&mut self, after: &str, now: Instant) -> Vec<String> {
        let later = self.0.names().filter(|id| ***id > *after);
        let mut ids: Vec<_> = later.map(|id| id.to_string()).collect();
        ids.sort_unstable();
        let has_failed = |record: &mut Record| {
            record.state(now) == RecordState::Crashed && record.pin != Some(Pin::Due)
        };
        ids.into_iter()
            .filter(|id| self.0.get(id, now).is_some_and(has_failed))
            .take(PAGE)
            .collect()
    }
}
