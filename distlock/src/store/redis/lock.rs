//! Lock operations as script calls.

use std::time::Duration;

use redis::Value;

use super::layout::Layout;
use super::script::{Call, Script, script};
use super::{OnRedis, parse};
use crate::error::Result;
use crate::store::ops::{
    Acquire, Answer, ForceRelease, Grant, Holder, Inspect, LockInfo, Mode, Notice, Release,
};

static LOCK: Script =
    script!("lock/quick", "lock/state", "lock/grant", "lock/acquire", "lock/release", "dispatch");
static RENEW: Script = script!("lock/state", "lock/grant", "lock/renew", "dispatch");
static ADMIN: Script = script!("lock/state", "lock/grant", "lock/admin", "dispatch");
static REDISSON: Script = script!("redisson/state", "redisson/ops", "redisson/admin", "dispatch");

pub(super) fn renewal_script(layout: &Layout) -> &'static Script {
    if layout.redisson { &REDISSON } else { &RENEW }
}

/// A call with the lock's key and its token counter.
fn call(script: &'static Script, layout: &Layout, name: &str) -> Call {
    if layout.redisson {
        return Call::new(&REDISSON, [layout.lock(name), layout.token_counter(name)]);
    }
    Call::new(script, [layout.lock(name)]).common_key(layout.token_counter(name))
}

fn grant(first_token: u64, count: u64, millis: u64) -> Grant {
    let tokens = first_token..first_token.saturating_add(count);
    Grant { tokens, lasts: Duration::from_millis(millis) }
}

impl OnRedis for Acquire {
    fn call(&self, layout: &Layout) -> Call {
        let call = call(&LOCK, layout, &self.name);
        if (self.mode, self.tokens, self.round, layout.redisson) == (Mode::Exclusive, 1, 1, false) {
            return call.arg("seize").arg(self.owner).millis(self.ttl).millis(self.place);
        }
        let mode = match self.mode {
            Mode::Exclusive => 0,
            Mode::Read => -1,
            Mode::Permit(permits) => i64::from(permits),
        };
        call.arg("acquire")
            .arg(self.owner)
            .arg(mode)
            .millis(self.ttl)
            .arg(self.tokens)
            .arg(self.round)
            .millis(self.place)
    }

    fn decode(&self, reply: Value) -> Result<Answer> {
        if let Value::Int(_) = reply {
            return Ok(Answer::Granted(Grant { lasts: self.ttl, ..grant(parse(reply)?, 1, 0) }));
        }
        Ok(match parse(reply)? {
            (_, 0, millis) => Answer::Busy(Duration::from_millis(millis)),
            (token, count, millis) => Answer::Granted(grant(token, count, millis)),
        })
    }
}

impl OnRedis for Release {
    fn call(&self, layout: &Layout) -> Call {
        call(&LOCK, layout, &self.name).arg("release").arg(self.owner).millis(self.linger)
    }

    fn decode(&self, reply: Value) -> Result<bool> {
        parse(reply)
    }
}

impl OnRedis for ForceRelease {
    fn call(&self, layout: &Layout) -> Call {
        let call = call(&ADMIN, layout, &self.name);
        call.arg("force_release").arg(self.newest.token).arg(&self.newest.label)
    }

    fn decode(&self, reply: Value) -> Result<bool> {
        parse(reply)
    }
}

impl OnRedis for Inspect {
    fn call(&self, layout: &Layout) -> Call {
        let mut call = call(&ADMIN, layout, &self.name).arg("inspect");
        // With one key it also works while its slot moves.
        call.common_key = None;
        call
    }

    fn decode(&self, reply: Value) -> Result<Option<LockInfo>> {
        let (waiting, holders): (usize, Vec<Value>) = parse(reply)?;
        let describe = |holder| {
            let (label, millis, token) = parse(holder)?;
            Ok(Holder { label, time_left: Duration::from_millis(millis), token })
        };
        let holders: Vec<Holder> = holders.into_iter().map(describe).collect::<Result<_>>()?;
        Ok((!holders.is_empty()).then(|| LockInfo {
            name: self.name.to_string(),
            holders,
            waiting,
        }))
    }
}

/// Reads `<kind> <owner> <round> <first token> <tokens> <lease> <key>` from the client's channel.
pub(super) fn notice(layout: &Layout, message: &[u8]) -> Option<Notice> {
    let mut words = str::from_utf8(message).ok()?.splitn(7, ' ');
    let kind = words.next()?;
    let mut number = || words.next()?.parse::<u64>().ok();
    let (owner, round) = (number()?, number()?);
    let grant = grant(number()?, number()?, number()?);
    let name = layout.lock_name(words.next()?)?;
    match kind {
        "granted" => Some(Notice::Granted { name, owner, round, grant }),
        "revoked" => Some(Notice::Revoked { name, owner }),
        _ => None,
    }
}
