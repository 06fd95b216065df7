//! Runs a recording on the model and on a real server, and compares them.

mod real;

use redis::Value;
use redis::aio::MultiplexedConnection;

use crate::commands::is;
use crate::{Redis, reply};
use real::RealServer;

type Published = Vec<(Vec<u8>, Vec<u8>)>;

/// Runs commands at their virtual times, in microseconds, on a new model and on a real Redis 7,
/// which it empties first. Reports the first difference in a reply, in what was published, or in
/// the final keys, values and expiries.
///
/// Only scripts see virtual time on the real server, so TIME, PUBLISH and whatever sets or reads
/// an expiry must be inside one.
pub async fn replay_on(
    connection: &mut MultiplexedConnection,
    calls: &[(u64, Vec<Vec<u8>>)],
) -> Result<(), String> {
    let real = RealServer::emptied(connection).await;
    let real = real.map_err(|error| format!("cannot empty the server: {error}"))?;
    let mut both = Both { model: Redis::new(), real };
    for (index, (now, words)) in calls.iter().enumerate() {
        let words: Vec<_> = words.iter().map(Vec::as_slice).collect();
        both.agree_on(*now, &words).await.map_err(|report| format!("call {index}, {report}"))?;
    }
    let end = calls.last().map_or(0, |(now, _)| *now);
    both.agree_on_contents(end).await.map_err(|report| format!("final contents, {report}"))
}

struct Both<'a> {
    model: Redis,
    real: RealServer<'a>,
}

impl Both<'_> {
    async fn agree_on_contents(&mut self, now: u64) -> Result<(), String> {
        let keys = self.agree_on(now, &[b"KEYS", b"*"]).await?;
        for key in redis::from_redis_value::<Vec<Vec<u8>>>(keys).expect("a list of keys") {
            // Two of these answer WRONGTYPE, and so the types are compared as well.
            self.agree_on(now, &[b"GET", &key]).await?;
            self.agree_on(now, &[b"HGETALL", &key]).await?;
            self.agree_on(now, &[b"ZRANGE", &key, b"0", b"-1", b"WITHSCORES"]).await?;
            self.agree_on(now, &[b"EVAL", b"return redis.call('PTTL', KEYS[1])", b"1", &key])
                .await?;
        }
        Ok(())
    }

    async fn agree_on(&mut self, now: u64, words: &[&[u8]]) -> Result<Value, String> {
        let report = |problem: String| format!("at {now}, {}: {problem}", describe(words));
        let real = self.real.execute(now, words).await;
        let (real, real_published) = real.map_err(|error| report(format!("no answer: {error}")))?;
        let model = self.model.execute(now, words);
        if !replies_agree(words[0], &model, &real) {
            return Err(report(format!("the model answered {model:?}, and Redis {real:?}")));
        }
        let (ours, theirs) = (by_channel(self.model.take_published()), by_channel(real_published));
        if ours != theirs {
            return Err(report(format!("the model published {ours:?}, and Redis {theirs:?}")));
        }
        Ok(model)
    }
}

fn replies_agree(command: &[u8], model: &Value, real: &Value) -> bool {
    match (model, real) {
        // Redis ends a failed script's error with a hash and a line, which would be the shim's.
        (Value::ServerError(_), Value::ServerError(error)) if model != real => {
            let cut = error.details().and_then(|details| details.rsplit_once(" script: "));
            cut.is_some_and(|(text, _)| *model == reply::error(&format!("{} {text}", error.code())))
        }
        (Value::BulkString(model), Value::BulkString(real)) if is(command, "info") => {
            let lines = |text| <[u8]>::split(text, |byte| *byte == b'\n');
            lines(model).all(|line| lines(real).any(|theirs| theirs == line))
        }
        (Value::Array(model), Value::Array(real)) if is(command, "keys") => {
            sorted(model, 1) == sorted(real, 1)
        }
        (Value::Array(model), Value::Array(real)) if is(command, "hgetall") => {
            sorted(model, 2) == sorted(real, 2)
        }
        _ => model == real,
    }
}

fn sorted(items: &[Value], group_size: usize) -> Vec<&[Value]> {
    let mut groups: Vec<_> = items.chunks(group_size).collect();
    groups.sort_by_cached_key(|group| format!("{group:?}"));
    groups
}

/// Keeps the order within each channel only. A script may choose its channels by `pairs`, whose
/// order over long strings differs between stock Lua and Redis's.
fn by_channel(mut published: Published) -> Vec<(String, String)> {
    published.sort_by(|(one, _), (other, _)| one.cmp(other));
    let text = |bytes: &[u8]| bytes.escape_ascii().to_string();
    published.iter().map(|(channel, payload)| (text(channel), text(payload))).collect()
}

fn describe(words: &[&[u8]]) -> String {
    const MAX_SHOWN: usize = 200;
    let show = |word: &&[u8]| format!("\"{}\"", word[..word.len().min(MAX_SHOWN)].escape_ascii());
    words.iter().map(show).collect::<Vec<_>>().join(" ")
}
