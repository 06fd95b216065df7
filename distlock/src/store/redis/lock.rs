//! Lock operations as script calls.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use redis::Value;

use super::fault::parse;
use super::group::CallReply;
use super::info::ServerId;
use super::layout::{Layout, redisson_channel, redisson_token_counter};
use super::script::{Call, Script, script};
use super::store::{RedisStore, renewal};
use super::{free, health, if_held, scan};
use crate::error::{Error, ErrorKind, Result};
use crate::limits::FOREVER;
use crate::store::lease::{LeaseId, Renew, Reply, Subject};
use crate::store::lock::{
    Acquire, Acquired, Contention, Grant, Holder, LockInfo, LockStore, Mode, REFRESH, Release,
    Released,
};
use crate::store::topics::Subscription;

/// Far back in a long line, refreshing places is most of what Redis spends on waiting.
const SLOW_REFRESH: Duration = Duration::from_millis(1800);

/// What `acquire.lua` says of a line.
const SHORT: i64 = 0;
const IN_TAIL: i64 = 2;

static TAKE: Script =
    script!(["lock/token", "lock/take"], "lock/state", "lock/grant", "lock/acquire", "dispatch");
static LOCK: Script =
    script!("lock/token", "lock/state", "lock/grant", "lock/acquire", "lock/release", "dispatch");
static LONG_LINE: Script = script!(
    "lock/token",
    "lock/state",
    "lock/grant",
    "lock/tail",
    "lock/acquire",
    "lock/release",
    "lock/admin",
    "dispatch"
);
static RENEW: Script = script!("lock/token", "lock/state", "lock/grant", "lock/renew", "dispatch");
static ADMIN: Script = script!("lock/token", "lock/state", "lock/grant", "lock/admin", "dispatch");
static REDISSON: Script = script!("redisson/state", "redisson/ops", "redisson/admin", "dispatch");

/// A call with the lock's key and its token counter.
fn call(script: &'static Script, op: &'static str, layout: &Layout, name: &str) -> Call {
    if layout.redisson {
        return Call::new(&REDISSON, op, [layout.lock(name), redisson_token_counter(name)]);
    }
    with_counter(Call::new(script, op, [layout.lock(name)]))
}

/// Only for a line that is known to be long. While its slot moves, Cluster refuses a call that
/// names a key which does not exist.
fn call_with_tail(op: &'static str, layout: &Layout, name: &str) -> Call {
    with_counter(Call::new(&LONG_LINE, op, layout.lock_with_tail(name)))
}

fn with_counter(mut call: Call) -> Call {
    call.needs_counter = true;
    call
}

fn acquire_call(store: &RedisStore, op: &Acquire) -> Call {
    let layout = &*store.layout;
    let Acquire { name, owner, tokens, round, place, .. } = op;
    let is_lone_first_request = *tokens == 1 && *round == 1;
    let mode = match op.mode {
        Mode::Exclusive if is_lone_first_request && !layout.redisson => {
            return call(&TAKE, "seize", layout, name).arg(owner).millis(op.ttls[0]).millis(*place);
        }
        Mode::Exclusive => 0,
        Mode::Read => -1,
        Mode::Permit(permits) => i64::from(permits),
    };
    let call = match store.in_long_lines.lock().contains(owner) {
        true => call_with_tail("acquire", layout, name),
        false => call(&LOCK, "acquire", layout, name),
    };
    let call = call.arg(owner).arg(mode).arg(tokens).arg(round).millis(*place);
    op.ttls.iter().copied().fold(call, Call::millis)
}

fn read_acquired(store: &RedisStore, op: &Acquire, reply: &CallReply) -> Result<Acquired> {
    let (token, tokens, leases, contention) = match reply.value {
        Value::Int(token) => (token as u64, 1, 1, Contention::None),
        ref numbers => match parse::<Vec<i64>>(numbers.clone())?[..] {
            [0, millis, line] => return Ok(read_refusal(store, op, millis, line)),
            [token, tokens, leases, 1] => (token as u64, tokens, leases, Contention::Ongoing),
            [token, tokens, leases, ..] => (token as u64, tokens, leases, Contention::Past),
            _ => return Err(Error::unavailable("Redis's answer cannot be read").unanswered()),
        },
    };
    if op.round > 1 {
        store.in_long_lines.lock().remove(&op.owner);
    }
    let grant = Grant::new(token, tokens as u64, leases as usize, contention);
    Ok(Acquired::Granted(Grant { queued: reply.queued, ..grant }))
}

fn read_refusal(store: &RedisStore, op: &Acquire, ask_in_millis: i64, line: i64) -> Acquired {
    if line != SHORT && !op.place.is_zero() {
        store.in_long_lines.lock().insert(op.owner);
    }
    Acquired::Busy {
        ask_in: Duration::from_millis(ask_in_millis.max(0) as u64),
        refresh: if line == IN_TAIL { SLOW_REFRESH } else { REFRESH },
        is_listening: store.listener.is_listening(),
    }
}

/// Whether a grant counts. Nothing may be awaited after the roster's check, or a failover could fall
/// between that and the lease, and go unnoticed by this holder.
async fn accept(
    store: &RedisStore,
    op: &Acquire,
    grant: &Grant,
    grantor: Option<ServerId>,
) -> Result<()> {
    if store.route.min_replicas > 0 {
        let (name, owner, token) = (op.name.clone(), op.owner, grant.tokens.start);
        let lease = LeaseId { subject: Subject::Lock, name, owner, token };
        let renew = Renew { lease, ttl: op.ttls[0], patience: FOREVER };
        // WAIT needs a write on its own connection.
        if !store.run_replicated(renew_call(&store.layout, &renew), CallReply::parse).await? {
            return Err(Error::unavailable("the grant ended before the replicas had it"));
        }
    }
    store.route.roster.check_grant(grantor, store.route.endpoint.runtime.now())
}

/// Otherwise the grant would keep everyone else out for as long as its owner goes on trying.
async fn give_back(store: &Arc<RedisStore>, op: &Acquire, grant: &Grant) {
    // In Redisson's layout the next round gets the same token, so a late release could end it.
    if store.layout.redisson {
        return;
    }
    let release = |token| {
        let what = Released::Lease { token, linger: Duration::ZERO };
        store.release(Release::new(op.name.clone(), op.owner, what))
    };
    join_all(grant.tokens.clone().take(grant.leases).map(release)).await;
}

fn release_by_script(store: &RedisStore, op: &Release) -> Reply<bool> {
    let short = || call(&LOCK, "release", &store.layout, &op.name);
    let (call, token, linger) = match op.what {
        Released::Lease { token, linger } => (short(), token, linger),
        Released::Request if store.in_long_lines.lock().remove(&op.owner) => {
            (call_with_tail("release", &store.layout, &op.name), 0, Duration::ZERO)
        }
        Released::Request => (short(), 0, Duration::ZERO),
    };
    store.run(call.arg(op.owner).arg(token).millis(linger), CallReply::was_there)
}

fn read_inspection(reply: CallReply) -> Result<(usize, bool, Vec<Holder>)> {
    let (waiting, may_have_tail, holders): (usize, bool, Vec<Value>) = reply.parse()?;
    let describe = |holder| {
        let (label, millis, token, age): (_, _, _, Option<u64>) = parse(holder)?;
        let age = age.map(Duration::from_micros);
        Ok(Holder { label, time_left: Duration::from_millis(millis), age, token })
    };
    Ok((waiting, may_have_tail, holders.into_iter().map(describe).collect::<Result<_>>()?))
}

fn renew_call(layout: &Layout, op: &Renew) -> Call {
    renewal(if layout.redisson { &REDISSON } else { &RENEW }, layout.lock(&op.lease.name), op)
}

impl LockStore for Arc<RedisStore> {
    fn check_mode(&self, mode: Mode) -> Result<()> {
        if self.layout.redisson && mode != Mode::Exclusive {
            return Err(Error::config("Redisson mode has no read locks or semaphores"));
        }
        Ok(())
    }

    fn acquire(&self, op: Acquire) -> Reply<Acquired> {
        let mut call = acquire_call(self, &op);
        call.may_take_lock = true;
        let (endpoint, roster) = (&self.route.endpoint, &self.route.roster);
        let shard = endpoint.shard_of(self.slot_of(&call));
        if let Err(paused) = roster.check_shard(shard, endpoint.runtime.now()) {
            return Box::pin(async { Err(paused) });
        }
        let (store, reply) = (self.clone(), self.run(call, Ok));
        Box::pin(async move {
            let reply = reply.await?;
            let acquired = read_acquired(&store, &op, &reply)?;
            if let Acquired::Granted(grant) = &acquired
                && let Err(error) = accept(&store, &op, grant, reply.server).await
            {
                Box::pin(give_back(&store, &op, grant)).await;
                return Err(error.unanswered());
            }
            Ok(acquired)
        })
    }

    fn renew(&self, op: Renew) -> Reply<bool> {
        self.run_renewal(renew_call(&self.layout, &op))
    }

    fn release(&self, op: Release) -> Reply<bool> {
        let (Released::Lease { token, linger: Duration::ZERO }, Some(ttl)) =
            (op.what, op.uncontended_ttl)
        else {
            return release_by_script(self, &op);
        };
        let free = free::call(&self.route.header, self.layout.lock(&op.name), op.owner, token, ttl);
        let (store, reply) = (self.clone(), self.run(free, Ok));
        Box::pin(async move {
            let reply = reply.await?;
            if reply.value == Value::Int(1) {
                return Ok(true);
            }
            match release_by_script(&store, &op).await {
                Ok(was_there) => Ok(was_there || reply.resent),
                Err(error) if reply.resent => Err(error.unanswered()),
                Err(error) => Err(error),
            }
        })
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
        // With one key it also works while its slot moves, though it then misses a line's tail.
        call.needs_counter = false;
        let (store, reply) = (self.clone(), self.run(call, read_inspection));
        Box::pin(async move {
            let mut found = reply.await?;
            if let (_, true, _) = found {
                let with_tail = call_with_tail("inspect", &store.layout, &name);
                found = match store.run(with_tail, read_inspection).await {
                    Err(error) if error.kind() == ErrorKind::Unavailable => found,
                    whole => whole?,
                };
            }
            let (waiting, _, holders) = found;
            Ok((!holders.is_empty()).then_some(LockInfo { name, holders, waiting }))
        })
    }

    fn names(&self) -> BoxFuture<'_, Result<Vec<Arc<str>>>> {
        scan::lock_names(self).boxed()
    }

    #[cfg(feature = "postgres")]
    fn token_source(&self) -> crate::store::TokenSource {
        use crate::store::TokenSource::{Redis, Redisson};
        let database = self.route.endpoint.database();
        if self.layout.redisson { Redisson { database } } else { Redis { database } }
    }

    #[cfg(feature = "cli")]
    fn examine(&self) -> BoxFuture<'_, Result<Vec<crate::store::Finding>>> {
        super::examination::examine(self).boxed()
    }

    fn ping(&self) -> BoxFuture<'_, Result<()>> {
        health::ping(&self.route, &self.survey).boxed()
    }

    fn if_held<'a>(
        &'a self,
        leases: &'a [&LeaseId],
        commands: &'a redis::Pipeline,
    ) -> BoxFuture<'a, Result<Vec<Value>>> {
        if_held::run(self, leases, commands).boxed()
    }
}
