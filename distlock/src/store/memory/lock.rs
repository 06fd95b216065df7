//! Locks in memory. A lock's line grants nothing by itself: its first waiter is told to ask again.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use super::client::Caller;
use super::expiring::{Expires, Expiring};
use crate::error::Result;
use crate::store::lease::Renew;
use crate::store::lock::{
    Acquire, Acquired, Contention, Grant, Holder, LockInfo, Mode, Notice, REFRESH, Release,
    Released,
};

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
    round: u64,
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
            next.caller.turns.hint(name);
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
        let Acquire { name, owner, mode, round, .. } = op;
        let lock = self.by_name.get_or_default(&name, now);
        let is_own = |entry: &Entry| entry.is_of(caller, owner);
        let held: Vec<_> = lock.holders.iter().filter(|entry| is_own(entry)).collect();
        if let (Some(first), Some(last)) = (held.first(), held.last())
            && first.round >= round
        {
            let (tokens, leases) = (first.tokens.start..last.tokens.end, held.len());
            let own = lock.holders.iter_mut().filter(|entry| is_own(entry));
            for (entry, ttl) in own.zip(op.ttls) {
                entry.deadline = entry.deadline.max(now + ttl);
            }
            let grant =
                Grant::new(tokens.start, tokens.end - tokens.start, leases, Contention::Past);
            return Ok(Acquired::Granted(grant));
        }
        let has_turn = !held.is_empty();
        let mut others = lock.holders.iter().chain(&lock.line).filter(|entry| !is_own(entry));
        others.try_for_each(|entry| mode.agree_with(entry.mode))?;

        let entry = |deadline, tokens| Entry {
            caller: caller.clone(),
            owner: Some(owner),
            mode,
            deadline,
            tokens,
            round,
        };
        lock.holders.retain(|entry| !is_own(entry));
        match lock.line.iter().position(is_own) {
            Some(place) => lock.line[place] = entry(now + op.place, 0..0),
            None if has_turn => lock.line.push_front(entry(now + op.place, 0..0)),
            None => lock.line.push_back(entry(now + op.place, 0..0)),
        }
        let has_room = lock.has_room(mode);
        if !(has_room && lock.line.front().is_some_and(is_own)) {
            let ahead = lock.line.front().filter(|first| !is_own(first));
            let soonest = lock.holders.iter().chain(ahead).map(|it| it.deadline).min();
            let ask_in = soonest.map_or(Duration::ZERO, |soonest| soonest - now);
            return Ok(Acquired::Busy { ask_in, refresh: REFRESH, is_listening: true });
        }
        lock.line.pop_front();
        // Started from the wall clock, as on Redis, so that tokens also rise across a restart.
        let micros = clock.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
        let contention = Contention::of_line(!lock.line.is_empty());
        let mut grant = Grant::new(micros.max(self.last_token + 1), 0, 0, contention);
        while let Some(&ttl) = op.ttls.get(grant.leases).filter(|_| lock.has_room(mode)) {
            let tokens = grant.tokens.end..grant.tokens.end + u64::from(op.tokens);
            (grant.tokens.end, grant.leases) = (tokens.end, grant.leases + 1);
            lock.holders.push(entry(now + ttl, tokens));
        }
        self.last_token = grant.tokens.end - 1;
        lock.call_next(&name);
        Ok(Acquired::Granted(grant))
    }

    pub(super) fn renew(&mut self, caller: &Caller, op: &Renew, now: Instant) -> bool {
        let Some(lock) = self.by_name.get(&op.lease.name, now) else { return false };
        let is_ours = |entry: &&mut Entry| {
            entry.is_of(caller, op.lease.owner) && entry.tokens.start == op.lease.token
        };
        let Some(held) = lock.holders.iter_mut().find(is_ours) else { return false };
        held.deadline = held.deadline.max(now + op.ttl);
        true
    }

    pub(super) fn release(&mut self, caller: &Caller, op: &Release, now: Instant) -> bool {
        let Some(lock) = self.by_name.get(&op.name, now) else { return false };
        let (only, linger) = match op.what {
            Released::Lease { token, linger } => (Some(token), linger),
            Released::Request => (None, Duration::ZERO),
        };
        let mut was_there = false;
        for entry in lock.holders.iter_mut().chain(&mut lock.line) {
            if entry.is_of(caller, op.owner) && only.is_none_or(|token| entry.tokens.start == token)
            {
                (entry.owner, entry.deadline, was_there) = (None, now + linger, true);
            }
        }
        // Looking it up again drops what has ended, unless it lingers.
        if let Some(lock) = self.by_name.get(&op.name, now) {
            lock.call_next(&op.name);
        }
        was_there
    }

    pub(super) fn force_release(&mut self, name: &str, newest: u64, now: Instant) -> bool {
        let Some(lock) = self.by_name.get(name, now) else { return false };
        let before = lock.holders.len();
        for ended in lock.holders.extract_if(.., |entry| entry.tokens.start <= newest) {
            if let Some(owner) = ended.owner {
                _ = ended.caller.notices.send(Notice::Revoked { name: name.into(), owner });
            }
        }
        lock.call_next(name);
        lock.holders.len() < before
    }

    pub(super) fn inspect(
        &mut self,
        name: &str,
        now: Instant,
        clock: SystemTime,
    ) -> Option<LockInfo> {
        let describe = |entry: &Entry| Holder {
            label: entry.caller.label.clone(),
            time_left: Duration::from_millis((entry.deadline - now).as_millis() as u64),
            token: entry.tokens.start,
            age: Some(
                clock
                    .duration_since(UNIX_EPOCH + Duration::from_micros(entry.tokens.start))
                    .unwrap_or_default(),
            ),
        };
        let lock = self.by_name.get(name, now).filter(|lock| !lock.holders.is_empty())?;
        let holders = lock.holders.iter().map(describe).collect();
        Some(LockInfo { name: name.to_owned(), holders, waiting: lock.line.len() })
    }

    pub(super) fn names(&self) -> Vec<Arc<str>> {
        self.by_name.names().cloned().collect()
    }
}
