//! Locks in memory. The store has one client, whose own line is fair, so it keeps only holders.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::expiring::{Expires, Expiring};
use super::{InMemory, Memory};
use crate::error::Result;
use crate::store::ops::{
    Acquire, Answer, ForceRelease, Grant, Holder, Inspect, LockInfo, Mode, Notice, Release, Renew,
    Topic,
};

#[derive(Default)]
pub(super) struct Locks {
    held: Expiring<Vec<Hold>>,
    last_token: u64,
}

struct Hold {
    /// `None` once it is released and only lingers.
    owner: Option<u64>,
    mode: Mode,
    deadline: Instant,
    tokens: Range<u64>,
}

impl Expires for Vec<Hold> {
    fn outlives(&mut self, now: Instant) -> bool {
        self.retain(|hold| hold.deadline > now);
        !self.is_empty()
    }
}

impl Locks {
    fn hold(&mut self, name: &str, owner: u64, now: Instant) -> Option<&mut Hold> {
        self.held.get(name, now)?.iter_mut().find(|hold| hold.owner == Some(owner))
    }

    fn reserve(&mut self, count: u32) -> Range<u64> {
        // Started from the wall clock, as on Redis, so that tokens also rise across a restart.
        let clock = std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as u64);
        let first = clock.max(self.last_token + 1);
        self.last_token = first + u64::from(count) - 1;
        first..self.last_token + 1
    }
}

fn has_room(holds: &[Hold], mode: Mode) -> bool {
    holds.iter().all(|hold| hold.mode == mode)
        && match mode {
            Mode::Exclusive => false,
            Mode::Read => true,
            Mode::Permit(permits) => holds.len() < permits as usize,
        }
}

impl InMemory for Acquire {
    fn apply(self, memory: &Memory, now: Instant) -> Result<Answer> {
        let mut locks = memory.locks.lock();
        let deadline = now + self.ttl;
        if let Some(hold) = locks.hold(&self.name, self.owner, now) {
            hold.deadline = hold.deadline.max(deadline);
            return Ok(Answer::Granted(Grant { tokens: hold.tokens.clone(), lasts: self.ttl }));
        }
        if let Some(holds) = locks.held.get(&self.name, now) {
            holds.iter().try_for_each(|hold| self.mode.agree_with(hold.mode))?;
            if !has_room(holds, self.mode) {
                let soonest = holds.iter().map(|hold| hold.deadline - now).min();
                return Ok(Answer::Busy(soonest.unwrap_or_default()));
            }
        }
        let tokens = locks.reserve(self.tokens);
        let mut holds = locks.held.remove(&self.name).unwrap_or_default();
        let owner = Some(self.owner);
        holds.push(Hold { owner, mode: self.mode, deadline, tokens: tokens.clone() });
        locks.held.insert(self.name, holds, now);
        Ok(Answer::Granted(Grant { tokens, lasts: self.ttl }))
    }
}

pub(super) fn renew(memory: &Memory, renew: &Renew, now: Instant) -> bool {
    let mut locks = memory.locks.lock();
    let Some(hold) = locks.hold(&renew.claim.name, renew.claim.owner, now) else { return false };
    hold.deadline = hold.deadline.max(now + renew.ttl);
    true
}

impl InMemory for Release {
    fn apply(self, memory: &Memory, now: Instant) -> Result<bool> {
        let mut locks = memory.locks.lock();
        let Some(hold) = locks.hold(&self.name, self.owner, now) else { return Ok(false) };
        (hold.owner, hold.deadline) = (None, now + self.linger);
        // Looking it up again drops it, unless it lingers.
        locks.held.get(&self.name, now);
        memory.announce(Topic::Lock(&self.name));
        Ok(true)
    }
}

impl InMemory for ForceRelease {
    fn apply(self, memory: &Memory, now: Instant) -> Result<bool> {
        let mut locks = memory.locks.lock();
        let Some(holds) = locks.held.get(&self.name, now) else { return Ok(false) };
        let ended: Vec<Hold> =
            holds.extract_if(.., |hold| hold.tokens.start <= self.newest.token).collect();
        for owner in ended.iter().filter_map(|hold| hold.owner) {
            _ = memory.notices.send(Notice::Revoked { name: self.name.clone(), owner });
        }
        memory.announce(Topic::Lock(&self.name));
        Ok(!ended.is_empty())
    }
}

impl InMemory for Inspect {
    fn apply(self, memory: &Memory, now: Instant) -> Result<Option<LockInfo>> {
        let describe = |hold: &Hold| Holder {
            label: memory.settings.label.clone(),
            time_left: Duration::from_millis((hold.deadline - now).as_millis() as u64),
            token: hold.tokens.start,
        };
        Ok(memory.locks.lock().held.get(&self.name, now).map(|holds| LockInfo {
            name: self.name.to_string(),
            holders: holds.iter().map(describe).collect(),
            waiting: memory.topics.is_wanted(&format!("{:?}", Topic::Lock(&self.name))).into(),
        }))
    }
}

impl Memory {
    pub(in crate::store) fn lock_names(&self) -> Vec<Arc<str>> {
        self.locks.lock().held.names().cloned().collect()
    }
}
