//! Idempotency operations as script calls.

use std::sync::Arc;
use std::time::Duration;

use redis::Value;

use super::batcher::CallReply;
use super::fault::parse;
use super::script::{Call, Script, script};
use super::server::{Server, renewal};
use crate::error::Result;
use crate::limits::FOREVER;
use crate::store::lease::{LeaseId, Renew, Reply, Subject};
use crate::store::record::{
    Begin, Ending, Finish, Forgotten, Found, RecordInfo, RecordState, RecordStore,
};
use crate::store::topics::Subscription;

static RECORD: Script = script!("record/begin", "record/finish", "dispatch");

fn call(server: &Server, op: &'static str, id: &str) -> Call {
    Call::new(&RECORD, op, [server.layout.record(id)])
}

fn renew_call(server: &Server, op: &Renew) -> Call {
    renewal(&RECORD, server.layout.record(&op.lease.name), op)
}

fn read_found(reply: CallReply) -> Result<Found> {
    let (state, detail): (String, Value) = reply.parse()?;
    Ok(match state.as_str() {
        "claimed" => Found::Claimed { attempt: parse(detail)? },
        "running" => Found::Running(Duration::from_millis(parse(detail)?)),
        "done" => Found::Done(parse(detail)?),
        "mismatch" => Found::Mismatch,
        _ => Found::Blocked,
    })
}

impl RecordStore for Arc<Server> {
    fn begin(&self, op: Begin) -> Reply<Found> {
        let call = call(self, "begin", &op.id).arg(op.owner).arg(&op.fingerprint).millis(op.ttl);
        let reply = self.run(call.millis(op.retain).arg(op.at_most_once).arg(op.waits), read_found);
        if !self.has_replicas() {
            return reply;
        }
        let lease = LeaseId { subject: Subject::Record, name: op.id, owner: op.owner, token: 0 };
        let (server, renew) = (self.clone(), Renew { lease, ttl: op.ttl, patience: FOREVER });
        Box::pin(async move {
            let found = reply.await?;
            if let Found::Claimed { .. } = found {
                server.confirm(renew_call(&server, &renew)).await?;
            }
            Ok(found)
        })
    }

    fn renew(&self, op: Renew) -> Reply<bool> {
        self.run_renewal(renew_call(self, &op))
    }

    fn finish(&self, op: Finish) -> Reply<bool> {
        let call = call(self, "finish", &op.id).arg(op.owner);
        let ending = match &op.ending {
            Ending::Done(result) => {
                return self.run_replicated(call.arg("done").arg(&**result), CallReply::was_there);
            }
            Ending::Freed => "freed",
            Ending::Unstarted => "unstarted",
            Ending::Crashed => "crashed",
        };
        self.run(call.arg(ending), CallReply::was_there)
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
