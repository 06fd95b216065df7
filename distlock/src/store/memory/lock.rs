//! Locks in memory. A lock's line grants nothing by itself: its first waiter is told to ask again.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use super::client::Caller;
use super::expiring::{Expires, Expiring};
use crate::error::Result;
use crate::store::lease::Renew;
use crate::store::lock::{Acquire, Acquired, Grant, Holder, LockInfo, Mode, Notice, Release};

#[derive(Default)]
pub(super) struct Locks {
    by_name: Expiring<Lock>,
    last_token: u64,
}

#[derive(Default)]
struct Lock {
    holders: Vec<Entry>,
    line: VecDeque<Entry>,
}

struct Entry {
    caller: Arc<Caller>,
    /// `None` once it is released and only lingers.
    owner: Option<u64>,
    mode: Mode,
    deadline: Instant,
    tokens: Range<u64>,
}

impl Entry {
    fn is_of(&self, caller: &Caller, owner: u64) -> bool {
        (self.caller.number, self.owner) == (caller.number, Some(owner))
    }
}

impl Expires for Lock {
    fn outlives(&mut self, now: Instant) -> bool {
        self.holders.retain(|entry| entry.deadline > now);
        self.line.retain(|entry| entry.deadline > now);
        !(self.holders.is_empty() && self.line.is_empty())
    }
}

impl Lock {
    fn has_room(&self, mode: Mode) -> bool {
        let is_shared = match mode {
            Mode::Exclusive => false,
            Mode::Read => true,
            Mode::Permit(permits) => self.holders.len() < permits as usize,
        };
        self.holders.first().is_none_or(|first| first.mode == mode && is_shared)
    }

    fn call_next(&self, name: &str) {
        if let Some(next) = self.line.front().filter(|next| self.has_room(next.mode)) {
            _ = next.caller.notices.send(Notice::Turn { name: name.into() });
        }
    }
}

impl Locks {
    pub(super) fn acquire(
        &mut self,
        caller: &Arc<Caller>,
        op: Acquire,
        now: Instant,
        clock: SystemTime,
    ) -> Result<Acquired> {
        let Acquire { name, owner, mode, ttl, .. } = op;
        let lock = self.by_name.get_or_default(&name, now);
        if let Some(held) = lock.holders.iter_mut().find(|entry| entry.is_of(caller, owner)) {
            held.deadline = held.deadline.max(now + ttl);
            return Ok(Acquired::Granted(Grant { tokens: held.tokens.clone(), lasts: ttl }));
        }
        lock.holders.iter().chain(&lock.line).try_for_each(|entry| mode.agree_with(entry.mode))?;
        let place = lock.line.iter().position(|entry| entry.is_of(caller, owner));
        let (caller, owner) = (caller.clone(), Some(owner));
        let entry = Entry { caller, owner, mode, deadline: now + op.place, tokens: 0..0 };
        if place.unwrap_or(lock.line.len()) > 0 || !lock.has_room(mode) {
            match place {
                Some(place) => lock.line[place] = entry,
                None => lock.line.push_back(entry),
            }
            let soonest = lock.holders.iter().chain(lock.line.front()).map(|it| it.deadline).min();
            let lease_left = soonest.unwrap_or(now) - now;
            return Ok(Acquired::Busy { lease_left, is_listening: true });
        }
        // Started from the wall clock, as on Redis, so that tokens also rise across a restart.
        let micros = clock.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
        let grant = Grant::new(micros.max(self.last_token + 1), op.tokens.into(), ttl);
        self.last_token = grant.tokens.end - 1;
        lock.line.pop_front();
        lock.holders.push(Entry { deadline: now + ttl, tokens: grant.tokens.clone(), ..entry });
        lock.call_next(&name);
        Ok(Acquired::Granted(grant))
    }

    pub(super) fn renew(&mut self, caller: &Caller, op: &Renew, now: Instant) -> bool {
        let Some(lock) = self.by_name.get(&op.lease.name, now) else { return false };
        let is_ours = |entry: &&mut Entry| {
            entry.is_of(caller, op.lease.owner) && entry.tokens.start == op.lease.token
        };
        let held = lock.holders.iter_mut().find(is_ours);
        held.map(|held| held.deadline = held.deadline.max(now + op.ttl)).is_some()
    }

    pub(super) fn release(&mut self, caller: &Caller, op: &Release, now: Instant) -> bool {
        let Some(lock) = self.by_name.get(&op.name, now) else { return false };
        lock.line.retain(|entry| !entry.is_of(caller, op.owner));
        let held = lock.holders.iter_mut().find(|entry| entry.is_of(caller, op.owner));
        let was_held = held.map(|held| (held.owner, held.deadline) = (None, now + op.linger));
        // Looking it up again drops the hold, unless it lingers.
        self.by_name.get(&op.name, now).into_iter().for_each(|lock| lock.call_next(&op.name));
        was_held.is_some()
    }

    pub(super) fn force_release(&mut self, name: &str, newest: u64, now: Instant) -> bool {
        let Some(lock) = self.by_name.get(name, now) else { return false };
        let before = lock.holders.len();
        for ended in lock.holders.extract_if(.., |entry| entry.tokens.start <= newest) {
            let notice = ended.owner.map(|owner| Notice::Revoked { name: name.into(), owner });
            notice.into_iter().for_each(|notice| _ = ended.caller.notices.send(notice));
        }
        lock.call_next(name);
        lock.holders.len() < before
    }

    pub(super) fn inspect(&mut self, name: &str, now: Instant) -> Option<LockInfo> {
        let describe = |entry: &Entry| Holder {
            label: entry.caller.label.clone(),
            time_left: Duration::from_millis((entry.deadline - now).as_millis() as u64),
            token: entry.tokens.start,
        };
        let lock = self.by_name.get(name, now).filter(|lock| !lock.holders.is_empty())?;
        let holders = lock.holders.iter().map(describe).collect();
        Some(LockInfo { name: name.to_owned(), holders, waiting: lock.line.len() })
    }

    pub(super) fn names(&self) -> Vec<Arc<str>> {
        self.by_name.names().cloned().collect()
    }
}
