//! A real server, made to follow virtual time without any help from the model.
//!
//! The server keeps the deadlines itself, but so far in the future that none strikes.

use std::collections::BTreeMap;

use redis::aio::MultiplexedConnection;
use redis::{Cmd, RedisResult, Value};

use super::Published;
use crate::commands::is;

const DEADLINE_SHIFT_MILLIS: u64 = 10_000_000_000_000;
/// The list to which the shim adds what a script publishes.
const PUBLISHED: &str = "replay:published";
const SHIM: &str = include_str!("shim.lua");
const EXPIRE: &str = "
    for _, key in ipairs(redis.call('KEYS', '*')) do
      local deadline = redis.call('PEXPIRETIME', key)
      if deadline >= 0 and deadline < tonumber(ARGV[1]) then redis.call('DEL', key) end
    end";

pub(super) struct RealServer<'a> {
    connection: &'a mut MultiplexedConnection,
    sources_by_sha1: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl<'a> RealServer<'a> {
    pub(super) async fn emptied(connection: &'a mut MultiplexedConnection) -> RedisResult<Self> {
        redis::pipe().cmd("FLUSHALL").cmd("SCRIPT").arg("FLUSH").exec_async(connection).await?;
        Ok(Self { connection, sources_by_sha1: BTreeMap::new() })
    }

    pub(super) async fn execute(
        &mut self,
        now: u64,
        words: &[&[u8]],
    ) -> RedisResult<(Value, Published)> {
        let mut command = Cmd::new();
        match self.source_to_run(words).await? {
            Some(source) => {
                command.arg("EVAL").arg(SHIM).arg(&words[2..]);
                command.arg(source).arg(now).arg(DEADLINE_SHIFT_MILLIS)
            }
            None => command.arg(words),
        };
        let mut steps = redis::pipe();
        steps.cmd("EVAL").arg(EXPIRE).arg(0).arg(now / 1000 + DEADLINE_SHIFT_MILLIS);
        steps.add_command(command).lrange(PUBLISHED, 0, -1).del(PUBLISHED);
        let replies = self.connection.send_packed_commands(&steps, 0, 4).await?;
        let [expired, reply, published, _] = replies.try_into().expect("a reply for each step");
        expired.extract_error()?;
        Ok((reply, redis::from_redis_value(published)?))
    }

    /// Lets the server's own cache decide whether a script runs. If none does, the command can go
    /// as it is, and earn the server's own error.
    async fn source_to_run(&mut self, words: &[&[u8]]) -> RedisResult<Option<Vec<u8>>> {
        let mut ask = redis::cmd("SCRIPT");
        match words {
            [name, source, _, ..] if is(name, "eval") => {
                let loaded =
                    self.connection.send_packed_command(ask.arg("LOAD").arg(source)).await?;
                let Value::BulkString(sha1) = loaded else { return Ok(None) };
                self.sources_by_sha1.insert(sha1, source.to_vec());
                Ok(Some(source.to_vec()))
            }
            [name, sha1, _, ..] if is(name, "evalsha") => {
                let sha1 = sha1.to_ascii_lowercase();
                let (is_loaded,): (bool,) =
                    ask.arg("EXISTS").arg(&sha1).query_async(self.connection).await?;
                Ok(self.sources_by_sha1.get(&sha1).filter(|_| is_loaded).cloned())
            }
            _ => Ok(None),
        }
    }
}
