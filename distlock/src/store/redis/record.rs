//! Idempotency operations as script calls.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::{BoxFuture, try_join_all};
use redis::Value;

use super::fault::parse;
use super::group::CallReply;
use super::scan::Scan;
use super::script::{Call, Script, script};
use super::store::{RedisStore, renewal};
use crate::error::Result;
use crate::limits::FOREVER;
use crate::store::lease::{Renew, Reply};
use crate::store::record::{
    Begin, Description, Finish, Found, PAGE, Pin, RecordState, RecordStore, Remedy, Repair,
    Repaired, SaveStep, Saved, Stamp,
};
use crate::store::topics::Subscription;

static RECORD: Script = script!("record/steps", "record/begin", "record/finish", "dispatch");
static ON_CALL: Script =
    script!("record/steps", "record/begin", "record/finish", "record/on_call", "dispatch");

/// How many records a listing asks about at once, so that other calls soon have their turn.
const LOOKED_AT_TOGETHER: usize = 128;

fn call(store: &RedisStore, op: &'static str, id: &str) -> Call {
    Call::new(&RECORD, op, [store.layout.record(id)])
}

fn on_call(store: &RedisStore, op: &'static str, id: &str) -> Call {
    Call::new(&ON_CALL, op, [store.layout.record(id)])
}

fn send_begin(store: &RedisStore, op: &Begin) -> Reply<CallReply> {
    let call = call(store, "begin", &op.id).arg(op.owner).arg(&op.fingerprint).millis(op.ttl);
    // One word, since Redis makes a Lua string of each argument.
    let flags =
        [(op.at_most_once, 'o'), (op.waits, 'w'), (store.may_wait(&call), 'r'), (op.creates, 'c')];
    let flags: String =
        flags.iter().filter(|(is_set, _)| *is_set).map(|(_, letter)| letter).collect();
    store.run_confirmed(call.millis(op.retain).arg(flags).data(&op.about), Ok)
}

/// `None` if the script had no room for the answer, or the record has changed since.
async fn read_found(store: &RedisStore, op: &Begin, reply: CallReply) -> Result<Option<Found>> {
    let queued = reply.queued;
    if let Value::Int(_) = reply.value {
        return Ok(Some(Found::Claimed { queued, attempt: reply.parse()?, steps: Vec::new() }));
    }
    let (state, detail): (String, Value) = reply.parse()?;
    Ok(Some(match state.as_str() {
        "resumed" => {
            let (attempt, steps): (u32, Value) = parse(detail)?;
            Found::Claimed { queued, attempt, steps: parse(steps)? }
        }
        "running" => Found::Running(Duration::from_millis(parse(detail)?)),
        "done" => Found::Done(parse(detail)?),
        "large" => return Box::pin(read_large(store, &op.id, parse(detail)?)).await,
        "again" => return Ok(None),
        "mismatch" => Found::Mismatch,
        _ => Found::Blocked(parse(detail)?),
    }))
}

async fn read_large(
    store: &RedisStore,
    id: &str,
    (last_owner, bytes): (String, usize),
) -> Result<Option<Found>> {
    let read = store.large_reads.join_or(format!("{id} {last_owner}"), || {
        let mut call = call(store, "result", id).arg(&last_owner);
        call.bytes = bytes;
        store.run(call, |reply| {
            let (is_there, result): (bool, Vec<u8>) = reply.parse()?;
            Ok(is_there.then(|| Arc::new(result)))
        })
    });
    Ok(read.await?.map(|result| Found::Done(Arc::unwrap_or_clone(result))))
}

/// A script reads only so much, and leaves the rest of its group to be asked for again.
async fn until_there_is_room(
    store: &RedisStore,
    op: &'static str,
    id: &str,
    mut reply: Reply<CallReply>,
) -> Result<(String, Value)> {
    loop {
        let (state, detail): (String, Value) = reply.await?.parse()?;
        if state != "again" {
            return Ok((state, detail));
        }
        reply = store.run(on_call(store, op, id), Ok);
    }
}

async fn if_failed(store: &RedisStore, id: &str) -> Result<Option<String>> {
    let first = store.run(on_call(store, "triage", id), Ok);
    let (state, _) = until_there_is_room(store, "triage", id, first).await?;
    Ok((state == "failed").then(|| id.to_owned()))
}

fn describe(state: RecordState, fields: Value) -> Result<Description> {
    let (attempts, millis, owner, fingerprint, about, started, cause, allowed, is_last, steps) =
        parse(fields)?;
    Ok(Description {
        state,
        attempts,
        time_left: Duration::from_millis(millis),
        owner,
        fingerprint,
        about,
        started: Option::map(started, |millis| UNIX_EPOCH + Duration::from_millis(millis)),
        cause,
        is_retry_allowed: allowed,
        is_pinned_as_last: is_last,
        steps: parse(steps)?,
    })
}

impl RecordStore for Arc<RedisStore> {
    fn begin(&self, op: Begin) -> Reply<Found> {
        let (store, mut reply) = (self.clone(), send_begin(self, &op));
        Box::pin(async move {
            loop {
                match read_found(&store, &op, reply.await?).await? {
                    Some(found) => return Ok(found),
                    None => reply = send_begin(&store, &op),
                }
            }
        })
    }

    fn renew(&self, op: Renew) -> Reply<bool> {
        self.run_renewal(renewal(&RECORD, self.layout.record(&op.lease.name), &op))
    }

    fn save_step(&self, op: SaveStep) -> Reply<Saved> {
        let keep_for = if op.pin.is_some() { FOREVER } else { Duration::ZERO };
        let call = call(self, "save_step", &op.id).arg(op.owner).arg(&*op.name).arg(op.serial);
        let call = call.arg(op.pin.map_or("", Pin::word));
        self.run_replicated(call.millis(keep_for).data(&op.value), |reply| match reply.value {
            Value::Int(0) => Ok(Saved::Lost),
            Value::Int(_) => Ok(Saved::Written),
            _ => reply.parse().map(|(stored,)| Saved::Ended(stored)),
        })
    }

    fn finish(&self, op: Finish) -> Reply<bool> {
        let call =
            call(self, "finish", &op.id).arg(op.owner).arg(op.ending.word()).millis(op.retain);
        let call = call.arg(&*op.cause);
        match op.ending.result() {
            Some(result) => self.run_replicated(call.data(result), CallReply::was_there),
            None => self.run(call, CallReply::was_there),
        }
    }

    fn repair(&self, Repair { id, seen, remedy }: Repair) -> Reply<Repaired> {
        let (word, result, retain) = remedy.parts();
        let call = on_call(self, "repair", &id).arg(seen.owner).arg(seen.has_succeeded);
        let call = call.arg(word).millis(retain).data(&result);
        let read = |reply: CallReply| {
            let (state, owner, has_succeeded): (String, _, _) = reply.parse()?;
            Ok(match state.as_str() {
                "done" => Repaired::Done,
                "gone" => Repaired::Gone,
                "running" => Repaired::Running,
                _ => Repaired::Changed(Stamp { owner, has_succeeded }),
            })
        };
        match remedy {
            Remedy::Forget => self.run(call, read),
            Remedy::AllowRetry | Remedy::Resolve { .. } => self.run_confirmed(call, read),
        }
    }

    fn inspect(&self, id: &str) -> Reply<Option<Description>> {
        let (store, id) = (self.clone(), id.to_owned());
        let first = self.run(on_call(self, "inspect", &id), Ok);
        Box::pin(async move {
            let (state, fields) = until_there_is_room(&store, "inspect", &id, first).await?;
            let state = match state.as_str() {
                "running" => RecordState::Running,
                "done" => RecordState::Done,
                "crashed" => RecordState::Crashed,
                _ => return Ok(None),
            };
            describe(state, fields).map(Some)
        })
    }

    /// Redis lists keys in no order, so each page takes a whole scan.
    fn failed<'a>(&'a self, after: &'a str) -> BoxFuture<'a, Result<Vec<String>>> {
        Box::pin(async move {
            let (mut scan, mut page) =
                (Scan::start(self, "once").await?, BTreeSet::<String>::new());
            while let Some(keys) = scan.next().await? {
                let end = page.last().filter(|_| page.len() == PAGE).cloned();
                let may_be_in_page =
                    |id: &&str| *id > after && end.as_deref().is_none_or(|end| *id < end);
                let ids = keys.iter().filter_map(|key| self.layout.rest_of("once", key));
                // A longer prefix can begin like our keys.
                let ids: Vec<_> =
                    ids.filter(|id| !id.contains(':')).filter(may_be_in_page).collect();
                for ids in ids.chunks(LOOKED_AT_TOGETHER) {
                    let failed = try_join_all(ids.iter().map(|id| if_failed(self, id))).await?;
                    page.extend(failed.into_iter().flatten());
                }
                while page.len() > PAGE {
                    page.pop_last();
                }
            }
            Ok(Vec::from_iter(page))
        })
    }

    fn name_of(&self, owner: u64) -> String {
        format!("{}:{owner}", self.layout.client_id)
    }

    fn watch(&self, id: &str) -> Subscription {
        self.listener.topics.subscribe(self.layout.record(id))
    }
}
