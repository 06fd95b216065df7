//! Releases a lock that nobody else has touched, with no more than a conditional delete.
//!
//! The client knows the value that `take.lua` has written. A waiter, a renewal and a forced release all
//! rewrite it, so the delete fails exactly when there is more to do, and `release.lua` then takes over.
//!
//! Redis 8.4 and Valkey 9 have a command for such a delete. Elsewhere `free.lua` stands in for it, as
//! it does for several locks at once, where one script costs less than a command for each.

use std::fmt::Write;
use std::time::Duration;

use parking_lot::RwLock;
use redis::{Cmd, RedisResult, Value};

use super::fault;
use super::info::Info;
use super::script::{Call, Script, whole_millis};

static FREE: Script = Script::new(include_str!("lua/lock/free.lua"));

/// `header` is the route's, and has the client's id and label.
pub(super) fn call(
    header: &[String; 3],
    key: String,
    owner: u64,
    token: u64,
    ttl: Duration,
) -> Call {
    let ([_, client, label], deadline) = (header, token / 1000 + whole_millis(ttl));
    let mut value = String::with_capacity(96 + label.len());
    _ = write!(value, "dl0 {client} {label} {owner} {token} {deadline}");
    Call::new(&FREE, "free", [key]).arg(value)
}

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Delex,
    Delifeq,
}

impl Verb {
    fn of(info: &Info) -> Option<Self> {
        if info.version("valkey_version") >= (9, 0) {
            Some(Self::Delifeq)
        } else if info.version("redis_version") >= (8, 4) {
            Some(Self::Delex)
        } else {
            None
        }
    }

    fn command(self, call: &Call) -> Cmd {
        let mut command = Cmd::with_capacity(4, 256);
        match self {
            Self::Delex => command.arg("DELEX").arg(call.first_key()).arg("IFEQ"),
            Self::Delifeq => command.arg("DELIFEQ").arg(call.first_key()),
        };
        command.arg(call.args().next());
        command
    }
}

/// The servers' own command, from when INFO has shown that they have one, until it first fails. An
/// ACL may forbid it, and a proxy may close the connection at a command that it does not know.
#[derive(Default)]
pub(super) struct NativeDelete(RwLock<Option<Verb>>);

impl NativeDelete {
    pub(super) fn learn<'a>(&self, primaries: impl Iterator<Item = &'a Info>) {
        let mut verbs = primaries.map(Verb::of);
        let first = verbs.next().flatten();
        *self.0.write() = first.filter(|_| verbs.all(|other| other == first));
    }

    /// `None` if the group must go as a script.
    pub(super) fn command_for(&self, group: &[Call]) -> Option<Cmd> {
        match group {
            [call] if std::ptr::eq(call.script, &FREE) => Some((*self.0.read())?.command(call)),
            _ => None,
        }
    }

    /// Gives the answer that `free.lua` would. A refusal counts as a changed value: `release.lua` then
    /// does the work, or meets the same refusal and reports it.
    pub(super) fn read(&self, reply: RedisResult<Value>) -> RedisResult<Value> {
        let Err(error) = reply else { return reply };
        // Whatever the failure, the command itself may be its cause.
        *self.0.write() = None;
        if fault::meaning(&error).is_final() { Ok(Value::Int(0)) } else { Err(error) }
    }
}
