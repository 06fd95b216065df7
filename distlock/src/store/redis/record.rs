//! Idempotency operations as script calls.

use std::sync::Arc;
use std::time::Duration;

use redis::Value;

use super::fault::parse;
use super::group::CallReply;
use super::script::{Call, Script, script};
use super::server::{Server, renewal};
use crate::error::Result;
use crate::limits::FOREVER;
use crate::store::LARGE;
use crate::store::lease::{Renew, Reply};
use crate::store::record::{
    Begin, Finish, Forgotten, Found, RecordInfo, RecordState, RecordStore, SaveStep, Saved,
};
use crate::store::topics::Subscription;

static RECORD: Script = script!("record/steps", "record/begin", "record/finish", "dispatch");

fn call(server: &Server, op: &'static str, id: &str) -> Call {
    Call::new(&RECORD, op, [server.layout.record(id)])
}

fn send_begin(server: &Server, op: &Begin) -> Reply<CallReply> {
    let call = call(server, "begin", &op.id).arg(op.owner).arg(&op.fingerprint).millis(op.ttl);
    let is_replicated = server.may_wait(&call);
    let call = call.millis(op.retain).arg(op.at_most_once).arg(op.waits).arg(LARGE);
    server.run_confirmed(call.arg(is_replicated).arg(op.creates), Ok)
}

/// `None` if the script had no room for the answer, or the record has changed since.
async fn read_found(server: &Server, op: &Begin, reply: CallReply) -> Result<Option<Found>> {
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
        "large" => return Box::pin(read_large(server, &op.id, parse(detail)?)).await,
        "again" => return Ok(None),
        "mismatch" => Found::Mismatch,
        _ => Found::Blocked,
    }))
}

async fn read_large(
    server: &Server,
    id: &str,
    (last_owner, bytes): (String, usize),
) -> Result<Option<Found>> {
    let read = server.large_reads.join_or(format!("{id} {last_owner}"), || {
        let mut call = call(server, "result", id).arg(&last_owner);
        call.bytes = bytes;
        server.run(call, |reply| {
            let (is_there, result): (bool, Vec<u8>) = reply.parse()?;
            Ok(is_there.then(|| Arc::new(result)))
        })
    });
    Ok(read.await?.map(|result| Found::Done(Arc::unwrap_or_clone(result))))
}

impl RecordStore for Arc<Server> {
    fn begin(&self, op: Begin) -> Reply<Found> {
        let (server, mut reply) = (self.clone(), send_begin(self, &op));
        Box::pin(async move {
            loop {
                match read_found(&server, &op, reply.await?).await? {
                    Some(found) => return Ok(found),
                    None => reply = send_begin(&server, &op),
                }
            }
        })
    }

    fn renew(&self, op: Renew) -> Reply<bool> {
        self.run_renewal(renewal(&RECORD, self.layout.record(&op.lease.name), &op))
    }

    fn save_step(&self, op: SaveStep) -> Reply<Saved> {
        let keep_for = if op.pins { FOREVER } else { Duration::ZERO };
        let call = call(self, "save_step", &op.id).arg(op.owner).arg(&*op.name).arg(op.serial);
        self.run_replicated(call.millis(keep_for).data(&op.value), |reply| match reply.value {
            Value::Int(0) => Ok(Saved::Lost),
            Value::Int(_) => Ok(Saved::Written),
            _ => reply.parse().map(|(stored,)| Saved::Ended(stored)),
        })
    }

    fn finish(&self, op: Finish) -> Reply<bool> {
        let call =
            call(self, "finish", &op.id).arg(op.owner).arg(op.ending.word()).millis(op.retain);
        match op.ending.result() {
            Some(result) => self.run_replicated(call.data(result), CallReply::was_there),
            None => self.run(call, CallReply::was_there),
        }
    }

    fn forget(&self, id: &str, last_owner: Option<&str>) -> Reply<Forgotten> {
        self.run(call(self, "forget", id).arg(last_owner.unwrap_or_default()), |reply| {
            let (state, owner): (String, String) = reply.parse()?;
            Ok(match state.as_str() {
                "gone" => Forgotten::Gone,
                "running" => Forgotten::Running,
                _ => Forgotten::Kept(owner),
            })
        })
    }

    fn inspect(&self, id: &str) -> Reply<Option<RecordInfo>> {
        self.run(call(self, "inspect", id), |reply| {
            let (state, attempts, millis): (String, u32, u64) = reply.parse()?;
            let state = match state.as_str() {
                "running" => RecordState::Running,
                "done" => RecordState::Done,
                "crashed" => RecordState::Crashed,
                _ => return Ok(None),
            };
            Ok(Some(RecordInfo { state, attempts, time_left: Duration::from_millis(millis) }))
        })
    }

    fn watch(&self, id: &str) -> Subscription {
        self.listener.topics.subscribe(self.layout.record(id))
    }
}
