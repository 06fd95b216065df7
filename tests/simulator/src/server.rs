//! The one Redis of a run, and what is noted of its work.

use std::cell::RefCell;
use std::collections::HashSet;

use distlock_redis_model::Redis;
use redis::Value;

use crate::executor::now;
use crate::journal::breach;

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
