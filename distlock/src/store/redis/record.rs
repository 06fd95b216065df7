//! Idempotency operations as script calls.

use std::time::Duration;

use redis::Value;

use super::layout::Layout;
use super::script::{Call, Script, script};
use super::{OnRedis, parse};
use crate::error::Result;
use crate::store::ops::record::{
    Begin, Ending, Finish, Forget, Forgotten, Found, InspectRecord, RecordInfo, RecordState,
};

pub(super) static RECORD: Script = script!("record/begin", "record/finish", "dispatch");

fn call(layout: &Layout, id: &str, op: &str) -> Call {
    Call::new(&RECORD, [layout.record(id)]).arg(op)
}

impl OnRedis for Begin {
    fn call(&self, layout: &Layout) -> Call {
        let call = call(layout, &self.id, "begin").arg(self.owner).arg(&self.fingerprint);
        call.millis(self.ttl).millis(self.retain).arg(self.at_most_once).arg(self.waits)
    }

    fn decode(&self, reply: Value) -> Result<Found> {
        let (state, detail): (String, Value) = parse(reply)?;
        Ok(match state.as_str() {
            "claimed" => Found::Claimed { attempt: parse(detail)? },
            "running" => Found::Running(Duration::from_millis(parse(detail)?)),
            "done" => Found::Done(parse(detail)?),
            "mismatch" => Found::Mismatch,
            _ => Found::Blocked,
        })
    }
}

impl OnRedis for Finish {
    fn call(&self, layout: &Layout) -> Call {
        let (ending, result): (&str, &[u8]) = match &self.ending {
            Ending::Done(result) => ("done", result),
            Ending::Freed => ("freed", &[]),
            Ending::Unstarted => ("unstarted", &[]),
            Ending::Crashed => ("crashed", &[]),
        };
        call(layout, &self.id, "finish").arg(self.owner).arg(ending).arg(result)
    }

    fn decode(&self, reply: Value) -> Result<bool> {
        parse(reply)
    }
}

impl OnRedis for Forget {
    fn call(&self, layout: &Layout) -> Call {
        call(layout, &self.id, "forget").arg(self.last_owner.as_deref().unwrap_or_default())
    }

    fn decode(&self, reply: Value) -> Result<Forgotten> {
        let (state, owner): (String, String) = parse(reply)?;
        Ok(match state.as_str() {
            "gone" => Forgotten::Gone,
            "running" => Forgotten::Running,
            _ => Forgotten::Kept(owner),
        })
    }
}

impl OnRedis for InspectRecord {
    fn call(&self, layout: &Layout) -> Call {
        call(layout, &self.id, "inspect")
    }

    fn decode(&self, reply: Value) -> Result<Option<RecordInfo>> {
        let (state, attempts, millis): (String, u32, u64) = parse(reply)?;
        let state = match state.as_str() {
            "running" => RecordState::Running,
            "done" => RecordState::Done,
            "crashed" => RecordState::Crashed,
            _ => return Ok(None),
        };
        Ok(Some(RecordInfo { state, attempts, time_left: Duration::from_millis(millis) }))
    }
}
