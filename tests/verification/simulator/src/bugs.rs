//! Deliberate bugs, each of which the simulator must catch. None is in the shipped source: one in
//! Lua is written into the scripts as the model loads them, and one in the client into a copy of
//! the source, where the variable `PLANTED` switches it on.

use std::path::Path;
use std::{fs, io};

pub struct Bug {
    pub name: &'static str,
    /// Under `distlock/src`.
    pub file: &'static str,
    pub right: &'static str,
    /// In Rust, `PLANTED` stands for whether the bug is on.
    wrong: &'static str,
    /// The rule that it breaks.
    pub breaks: &'static str,
}

pub static BUGS: &[Bug] = &[
    Bug {
        name: "a release does not check its owner",
        file: "store/redis/lua/lock/free.lua",
        right: "replies[i] == ARGV[3 + 2 * i]",
        wrong: "replies[i]",
        breaks: "Overlap",
    },
    Bug {
        name: "DELEX deletes the value of another",
        file: "store/redis/free.rs",
        right: r#""IFEQ""#,
        wrong: r#"if PLANTED { "IFNE" } else { "IFEQ" }"#,
        breaks: "Overlap",
    },
    Bug {
        name: "a lock that a waiter has touched is not released",
        file: "store/redis/lock.rs",
        right: "reply.value == Value::Int(1)",
        wrong: "PLANTED || reply.value == Value::Int(1)",
        breaks: "IdleLock",
    },
    Bug {
        name: "a lease is kept beyond its slice",
        file: "lock/driver/release.rs",
        right: "Event::SliceEnded(batch)",
        wrong: "if PLANTED { Event::Hinted } else { Event::SliceEnded(batch) }",
        breaks: "Leftover",
    },
    Bug {
        name: "a kept lease gives its last token again",
        file: "lock/batch.rs",
        right: "self.unused_tokens.start += 1;",
        wrong: "self.unused_tokens.start += u64::from(!(PLANTED && self.phase == Phase::Slice));",
        breaks: "TokenOrder",
    },
    Bug {
        name: "a semaphore has one permit too many",
        file: "store/redis/lua/lock/grant.lua",
        right: "math.huge or mode)",
        wrong: "math.huge or mode + 1)",
        breaks: "TooManyPermits",
    },
    Bug {
        name: "tokens ignore the clock",
        file: "store/redis/lua/lock/token.lua",
        right: "math.max(now_us, last + 1)",
        wrong: "last + 1",
        breaks: "TokenOrder",
    },
    Bug {
        name: "the last in line goes first",
        file: "store/redis/lua/lock/acquire.lua",
        right: "line[#line + 1] = entry",
        wrong: "table.insert(line, 1, entry)",
        breaks: "Unfair",
    },
    Bug {
        name: "a waiter that changes its mode or TTL loses its place",
        file: "store/redis/lua/lock/acquire.lua",
        right: "line[position] = entry",
        wrong: "table.remove(line, position) table.insert(line, placed[MODE] == mode and \
                placed[TTL] == entry[TTL] and position or #line + 1, entry)",
        breaks: "Unfair",
    },
    Bug {
        name: "permits are granted one at a time",
        file: "store/redis/lua/lock/acquire.lua",
        right: "while ttls[leases + 1] and",
        wrong: "while leases == 0 and",
        breaks: "WrongWait",
    },
    Bug {
        name: "a long line stays in the lock's value",
        file: "store/redis/lua/lock/state.lua",
        right: "local CROWD = 8",
        wrong: "local CROWD = 8000",
        breaks: "Expensive",
    },
    Bug {
        name: "every idle consumer watches",
        file: "store/redis/lua/queue/watch.lua",
        right: "local WATCHERS = 2",
        wrong: "local WATCHERS = 2000",
        breaks: "Expensive",
    },
    Bug {
        name: "if_held checks nothing",
        file: "store/redis/lua/if_held.lua",
        right: "then return {'lost'} end",
        wrong: "then end",
        breaks: "LostUpdate",
    },
    Bug {
        name: "any attempt can end a claim",
        file: "store/redis/lua/record/finish.lua",
        right: "if holder ~= me and holder ~= me .. ':ended' then return 0 end",
        wrong: "if not holder then return 0 end holder = me",
        breaks: "SecondRun",
    },
    Bug {
        name: "a payload mismatch is ignored",
        file: "store/redis/lua/record/begin.lua",
        right: "if theirs ~= fingerprint then return {'mismatch', 0} end",
        wrong: "",
        breaks: "IgnoredMismatch",
    },
    Bug {
        name: "a send that is repeated adds a second message",
        file: "store/redis/lua/queue/send.lua",
        right: "if id then return tonumber(id) end",
        wrong: "",
        breaks: "DoubledMessage",
    },
    Bug {
        name: "a lease that ends loses its message",
        file: "store/redis/lua/queue/consume.lua",
        right: "schedule(waiting, id, attempts_left == 1 and SUSPECT or tonumber(expired[i + 1]))",
        wrong: "",
        breaks: "LostMessage",
    },
    Bug {
        name: "a client that connects during the pause ignores it",
        file: "store/redis/lua/pause.lua",
        right: "return redis.call('PTTL', KEYS[k])",
        wrong: "return tonumber(millis)",
        breaks: "Overlap",
    },
    Bug {
        name: "a new attempt is not given the steps of earlier ones",
        file: "store/redis/lua/record/begin.lua",
        right: "if not count then return attempt end",
        wrong: "if true then return attempt end",
        breaks: "SecondStep",
    },
    Bug {
        name: "a plain step is not marked before it runs",
        file: "idempotency/step/part.rs",
        right: "self.options.repeatable && !self.options.transactional",
        wrong: "PLANTED || self.options.repeatable",
        breaks: "SecondStep",
    },
    Bug {
        name: "a step gives a result that the store has refused",
        file: "idempotency/step/part.rs",
        right: "Saved::Lost => Err(Error::lost()),",
        wrong: "Saved::Lost => if PLANTED { Ok(None) } else { Err(Error::lost()) },",
        breaks: "SecondStep",
    },
    Bug {
        name: "a step's key differs from attempt to attempt",
        file: "idempotency/step/journal.rs",
        right: ".add(&*record.id)",
        wrong: ".add(&*record.id).add(if PLANTED { record.owner } else { 0 }.to_string())",
        breaks: "ChangedKey",
    },
    Bug {
        name: "recover is done with a workflow that is running",
        file: "workflow/recover.rs",
        right: "matches!(error.kind(), ErrorKind::Mismatch | ErrorKind::Indeterminate)",
        wrong: "error.kind() == ErrorKind::Mismatch || PLANTED && error.kind() == ErrorKind::InProgress",
        breaks: "Abandoned",
    },
    Bug {
        name: "a workflow that fails takes back its ticket",
        file: "workflow/run.rs",
        right: "sent.filter(|_| is_stored)",
        wrong: "sent.filter(|_| is_stored || PLANTED)",
        breaks: "Abandoned",
    },
    Bug {
        name: "nothing waits for a replica that is online",
        file: "store/redis/replicas.rs",
        right: "(online > 0 || min_replicas > 0)",
        wrong: "(online > 0 && !PLANTED || min_replicas > 0)",
        breaks: "LostMessage",
    },
    Bug {
        name: "a new server gives locks at once",
        file: "store/redis/post.rs",
        right: "server.pause == Pause::ToBegin",
        wrong: "server.pause == Pause::ToBegin && !PLANTED",
        breaks: "Overlap",
    },
    Bug {
        name: "holders are not told of a new server",
        file: "lock/driver/mod.rs",
        right: "self.core.verify(&granted.lease);",
        wrong: "if !PLANTED { self.core.verify(&granted.lease) }",
        breaks: "Overlap",
    },
    Bug {
        name: "a renewed lease counts from the reply",
        file: "lease/watchdog.rs",
        right: "Validity { sent, lasts: ttl }",
        wrong: "Validity { sent: if PLANTED { self.runtime.now() } else { sent }, lasts: ttl }",
        breaks: "NoMargin",
    },
    Bug {
        name: "a lease is renewed only once",
        file: "lease/watchdog.rs",
        right: "self.watch(&lease);",
        wrong: "if PLANTED { self.forget(&lease) } else { self.watch(&lease) }",
        breaks: "LeaseLost",
    },
    Bug {
        name: "a renewal waits until the lease is nearly over",
        file: "lease/watchdog.rs",
        right: "now + left / 3",
        wrong: "now + if PLANTED { left * 5 / 6 } else { left / 3 }",
        breaks: "LeaseLost",
    },
    Bug {
        name: "a cancelled wait is not withdrawn",
        file: "lock/driver/release.rs",
        right: "if traces.may_exist {",
        wrong: "if traces.may_exist && !PLANTED {",
        breaks: "Leftover",
    },
    Bug {
        name: "a lock is handed on while a write is on its way",
        file: "lock/driver/release.rs",
        right: "(writes_are_answered && ",
        wrong: "((writes_are_answered || PLANTED) && ",
        breaks: "LostUpdate",
    },
    Bug {
        name: "cancelled work frees its key",
        file: "idempotency/claimed.rs",
        right: r#"Decision::Fail("the work was cancelled".into())"#,
        wrong: r#"if PLANTED { Decision::Free } else { Decision::Fail("cancelled".into()) }"#,
        breaks: "SecondRun",
    },
    Bug {
        name: "a failed key is run again by default",
        file: "idempotency/look_up.rs",
        right: "at_most_once: !options.is_repeatable()",
        wrong: "at_most_once: !options.is_repeatable() && !PLANTED",
        breaks: "SecondRun",
    },
    Bug {
        name: "nothing_done does not free the key",
        file: "idempotency/inside.rs",
        right: "said_nothing_done = true",
        wrong: "said_nothing_done = !PLANTED",
        breaks: "WronglyFailed",
    },
    Bug {
        name: "a holder has no safety margin",
        file: "lease/state.rs",
        right: "lasts.saturating_sub(slack + lasts / 1000)",
        wrong: "if PLANTED { lasts } else { lasts.saturating_sub(slack + lasts / 1000) }",
        breaks: "NoMargin",
    },
    Bug {
        name: "a body is dropped with its caller",
        file: "outlive.rs",
        right: "if LeaseState::any_is_lost(&self.context.vital_leases) {",
        wrong: "if PLANTED || LeaseState::any_is_lost(&self.context.vital_leases) {",
        breaks: "CutShort",
    },
    Bug {
        name: "a body with no caller ignores the leases around it",
        file: "outlive.rs",
        right: "if leases.is_empty() {",
        wrong: "if PLANTED || leases.is_empty() {",
        breaks: "Unprotected",
    },
    Bug {
        name: "work that is dropped halfway frees its lock at once",
        file: "lock/section.rs",
        right: "if !self.settle.is_zero() {",
        wrong: "if !self.settle.is_zero() && !PLANTED {",
        breaks: "Overlap",
    },
    Bug {
        name: "a lock settles for longer than its TTL",
        file: "lock/section.rs",
        right: "self.settle.min(hold.lease.ttl)",
        wrong: "if PLANTED { self.settle } else { self.settle.min(hold.lease.ttl) }",
        breaks: "IdleLock",
    },
];

impl Bug {
    pub fn is_in_lua(&self) -> bool {
        self.file.ends_with(".lua")
    }

    pub(crate) fn plant_in_lua(&self, script: &str) -> String {
        script.replace(self.right, self.wrong)
    }
}

/// Writes every bug of the client into a copy of `distlock/src`.
pub fn plant_in_client(source: &Path) -> io::Result<()> {
    for bug in BUGS.iter().filter(|bug| !bug.is_in_lua()) {
        let is_on = format!(r#"std::env::var("PLANTED").is_ok_and(|name| name == {:?})"#, bug.name);
        let path = source.join(bug.file);
        let text = fs::read_to_string(&path)?;
        fs::write(path, text.replace(bug.right, &bug.wrong.replace("PLANTED", &is_on)))?;
    }
    Ok(())
}
