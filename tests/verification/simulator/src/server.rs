//! The primary of a run, its replica, and what is noted of its work.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use distlock_history::{Event, Gap, Time};
use distlock_redis_model::{Redis, Snapshot};
use redis::Value;

use crate::executor::{Process, now};
use crate::journal::{breach, record};

/// The server's clock at the start of a run, in microseconds.
const EPOCH: u64 = 1_800_000_000_000_000;
/// How far a token may be ahead of that clock. Every restart takes longer.
const MAX_TOKEN_LEAD: u64 = 4000;

pub type Command = Vec<Vec<u8>>;

thread_local! {
    static SERVER: RefCell<Server> = RefCell::default();
}

#[derive(Default)]
pub struct Server {
    pub redis: Redis,
    /// The first token of each grant.
    pub first_tokens: HashSet<u64>,
    /// Each command and its time, if they are wanted.
    pub transcript: Option<Vec<(u64, Command)>>,
    pub has_replica: bool,
    pub has_delex: bool,
    /// Unless this is set, the replica has each write at once.
    pub lag: Option<Lag>,
    /// How many servers were at this address before.
    run: u64,
    /// Whether a client has left the key that tells others of this one.
    is_noticed: bool,
    /// The `run` that each client met first.
    first_met: HashMap<usize, u64>,
}

/// The replica has nothing that was written from `since`, and catches up at `until`.
#[derive(Clone, Copy)]
pub struct Lag {
    pub since: Time,
    pub until: Time,
}

pub fn with<T>(use_server: impl FnOnce(&mut Server) -> T) -> T {
    SERVER.with_borrow_mut(use_server)
}

/// In microseconds.
pub fn clock() -> u64 {
    EPOCH + now() / 1000
}

pub fn command(words: &[&str]) -> Value {
    with(|server| server.execute(&words.iter().map(|word| word.as_bytes().to_vec()).collect()))
}

pub fn query<T: redis::FromRedisValue>(words: &[&str]) -> T {
    redis::from_redis_value(command(words)).expect("a reply of that type")
}

impl Server {
    /// Puts another server in its place, with its keys or else with `keys`.
    pub fn replace(&mut self, keys: Option<Snapshot>) {
        if let Some(keys) = keys {
            self.redis.restart_from(keys);
            // No commands do that to a real server.
            self.transcript = None;
        }
        (self.run, self.is_noticed, self.lag) = (self.run + 1, false, None);
    }

    pub fn info(&self) -> Value {
        let (run, replicas) = (self.run, u8::from(self.has_replica));
        let version = if self.has_delex { "8.4.0" } else { "7.0.0" };
        let fields = format!(
            "redis_version:{version}\r\nrun_id:{run}\r\nrole:master\r\nconnected_slaves:{replicas}\r\n"
        );
        Value::BulkString(fields.into())
    }

    /// WAIT's answer and its time, on a connection that last wrote at `written`.
    pub fn wait(&self, command: &Command, written: Time) -> (Value, Time) {
        let number = |word: &[u8]| str::from_utf8(word).ok()?.parse::<u64>().ok();
        let give_up = now() + number(&command[2]).expect("a timeout") * 1_000_000;
        let acknowledged = match self.lag {
            _ if !self.has_replica => Time::MAX,
            Some(lag) if written >= lag.since => lag.until.max(now()),
            _ => now(),
        };
        match command[1] == b"0" {
            true => (Value::Int(0), now()),
            false => (Value::Int((acknowledged <= give_up).into()), acknowledged.min(give_up)),
        }
    }

    /// Notes a client that learns nothing from the key of F3's pause, since nobody has left it yet. One
    /// that knew an earlier server has no such excuse: it is to leave the key itself.
    pub fn note_pause(&mut self, command: &Command, Process(client): Process) {
        let [.., op, millis] = &command[..] else { return };
        if op != b"pause 1 1" {
            return;
        }
        let is_newcomer = *self.first_met.entry(client).or_insert(self.run) == self.run;
        if millis != b"0" {
            self.is_noticed = true;
        } else if is_newcomer && !self.is_noticed && self.run > 0 {
            record(Event::Gap(Gap::Newcomer { client, at: now() }));
        }
    }

    pub fn execute(&mut self, command: &Command) -> Value {
        let (now, words): (_, Vec<_>) = (clock(), command.iter().map(Vec::as_slice).collect());
        let reply = self.redis.execute(now, &words);
        if matches!(words[0], b"EVAL" | b"EVALSHA" | b"SCRIPT" | b"FLUSHALL") {
            self.transcript
                .iter_mut()
                .for_each(|transcript| transcript.push((now, command.clone())));
        }
        if words.iter().any(|&word| word.starts_with(b"seize ") || word.starts_with(b"acquire ")) {
            for answer in reply.as_sequence().unwrap_or_default() {
                if let [Value::Int(token), ..] =
                    answer.as_sequence().unwrap_or(std::slice::from_ref(answer))
                {
                    self.first_tokens.insert(*token as u64);
                    if *token as u64 > now + MAX_TOKEN_LEAD {
                        breach("TokenLead", format!("{token} at {now}"));
                    }
                }
            }
        }
        reply
    }
}
