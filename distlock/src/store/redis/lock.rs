//! Lock operations as script calls.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use redis::Value;

use super::batcher::CallReply;
use super::fault::parse;
use super::layout::{Layout, redisson_channel};
use super::script::{Call, Script, script};
use super::server::{Server, renewal};
use super::{checks, if_held};
use crate::error::{Error, Result};
use crate::limits::FOREVER;
use crate::store::lease::{LeaseId, Renew, Reply, Subject};
use crate::store::lock::{Acquire, Acquired, Grant, Holder, LockInfo, LockStore, Mode, Release};
use crate::store::topics::Subscription;

static LOCK: Script = script!(
    "lock/token",
    "lock/quick",
    "lock/state",
    "lock/grant",
    "lock/acquire",
    "lock/release",
    "dispatch"
);
static RENEW: Script = script!("lock/token", "lock/state", "lock/grant", "lock/renew", "dispatch");
static ADMIN: Script = script!("lock/token", "lock/state", "lock/grant", "lock/admin", "dispatch");
static REDISSON: Script = script!("redisson/state", "redisson/ops", "redisson/admin", "dispatch");

/// A call with the lock's key and its token counter.
fn call(script: &'static Script, op: &'static str, layout: &Layout, name: &str) -> Call {
    if layout.redisson {
        return Call::new(&REDISSON, op, [layout.lock(name), layout.token_counter(name)]);
    }
    Call::new(script, op, [layout.lock(name)]).common_key(layout.token_counter(name))
}

fn acquire_call(layout: &Layout, op: &Acquire) -> Call {
    if (op.mode, op.tokens, op.round, layout.redisson) == (Mode::Exclusive, 1, 1, false) {
        return call(&LOCK, "seize", layout, &op.name)
            .arg(op.owner)
            .millis(op.ttl)
            .millis(op.place);
    }
    let mode = match op.mode {
        Mode::Exclusive => 0,
        Mode::Read => -1,
        Mode::Permit(permits) => i64::from(permits),
    };
    let call = call(&LOCK, "acquire", layout, &op.name).arg(op.owner).arg(mode).millis(op.ttl);
    call.arg(op.tokens).arg(op.round).millis(op.place)
}

fn read_acquired(reply: Value, ttl: Duration, is_listening: bool) -> Result<Acquired> {
    if let Value::Int(_) = reply {
        return Ok(Acquired::Granted(Grant::new(parse(reply)?, 1, ttl)));
    }
    let (token, tokens, millis) = parse(reply)?;
    Ok(match (tokens, Duration::from_millis(millis)) {
        (0, lease_left) => Acquired::Busy { lease_left, is_listening },
        (tokens, lasts) => Acquired::Granted(Grant::new(token, tokens, lasts)),
    })
}

fn renew_call(layout: &Layout, op: &Renew) -> Call {
    renewal(if layout.redisson { &REDISSON } else { &RENEW }, layout.lock(&op.lease.name), op)
}

impl LockStore for Arc<Server> {
    fn check_mode(&self, mode: Mode) -> Result<()> {
        if self.layout.redisson && mode != Mode::Exclusive {
            return Err(Error::config("Redisson mode has no read locks or semaphores"));
        }
        Ok(())
    }

    fn acquire(&self, op: Acquire) -> Reply<Acquired> {
        let (ttl, is_listening) = (op.ttl, self.listener.is_listening());
        let read = move |reply: CallReply| read_acquired(reply.value, ttl, is_listening);
        let reply = self.run(acquire_call(&self.layout, &op), read);
        if !self.has_replicas() {
            return reply;
        }
        let server = self.clone();
        Box::pin(async move {
            let acquired = reply.await?;
            if let Acquired::Granted(grant) = &acquired {
                let (name, owner, token) = (op.name, op.owner, grant.tokens.start);
                let lease = LeaseId { subject: Subject::Lock, name, owner, token };
                let renew = Renew { lease, ttl, patience: FOREVER };
                server.confirm(renew_call(&server.layout, &renew)).await?;
            }
            Ok(acquired)
        })
    }

    fn renew(&self, op: Renew) -> Reply<bool> {
        self.run_renewal(renew_call(&self.layout, &op))
    }

    fn release(&self, op: Release) -> Reply<bool> {
        let call = call(&LOCK, "release", &self.layout, &op.name).arg(op.owner).millis(op.linger);
        self.run(call, CallReply::was_there)
    }

    fn watch(&self, name: &str) -> Option<Subscription> {
        self.layout.redisson.then(|| self.listener.topics.subscribe(redisson_channel(name)))
    }

    fn force_release(&self, name: &str, newest: &Holder) -> Reply<bool> {
        let call = call(&ADMIN, "force_release", &self.layout, name);
        self.run(call.arg(newest.token).arg(&newest.label), CallReply::was_there)
    }

    fn inspect(&self, name: &str) -> Reply<Option<LockInfo>> {
        let (mut call, name) = (call(&ADMIN, "inspect", &self.layout, name), name.to_owned());
        // With one key it also works while its slot moves.
        call.common_key = None;
        self.run(call, |reply| {
            let (waiting, holders): (usize, Vec<Value>) = reply.parse()?;
            let describe = |holder| {
                let (label, millis, token) = parse(holder)?;
                Ok(Holder { label, time_left: Duration::from_millis(millis), token })
            };
            let holders: Vec<Holder> = holders.into_iter().map(describe).collect::<Result<_>>()?;
            Ok((!holders.is_empty()).then_some(LockInfo { name, holders, waiting }))
        })
    }

    fn names(&self) -> BoxFuture<'_, Result<Vec<Arc<str>>>> {
        checks::lock_names(self).boxed()
    }

    fn ping(&self) -> BoxFuture<'_, Result<()>> {
        checks::ping(self).boxed()
    }

    fn if_held<'a>(
        &'a self,
        leases: &'a [&LeaseId],
        commands: &'a redis::Pipeline,
    ) -> BoxFuture<'a, Result<Vec<Value>>> {
        if_held::run(self, leases, commands).boxed()
    }
}
