//! The replay accepts what agrees, and notices each kind of difference.

use distlock_redis_model::replay_on;
use distlock_tests::RedisServer;

use crate::{START, assert_agreement, call};

const ACQUIRE: &str = "
    if not redis.call('SET', KEYS[1], cmsgpack.pack(redis.call('TIME')), 'NX', 'PX', ARGV[1]) then
      return redis.call('PTTL', KEYS[1])
    end
    redis.pcall('PUBLISH', 'granted', KEYS[1])
    return {'granted', redis.call('HINCRBY', KEYS[2], KEYS[1], 1)}";

#[tokio::test]
async fn a_recording_with_expiry_and_flushes_agrees() {
    let script = redis::Script::new(ACQUIRE);
    let by_source = |now| call(now, &["EVAL", ACQUIRE, "2", "lock", "grants", "10"]);
    let by_sha1 = |now| call(now, &["EVALSHA", script.get_hash(), "2", "lock", "grants", "10"]);
    let deadline = (START / 1000 + 10) * 1000;
    assert_agreement(&[
        call(START, &["PING"]),
        call(START, &["INFO"]),
        by_sha1(START),
        by_source(START),
        by_sha1(deadline + 999),
        by_sha1(deadline + 1000),
        call(deadline + 50_000, &["SCRIPT", "FLUSH"]),
        // The clock steps back to before the deadline of a key that has expired unseen.
        by_sha1(START),
        by_source(START),
        call(START, &["FLUSHALL"]),
        by_sha1(START),
        call(START, &["EVAL", ACQUIRE, "-1"]),
        call(START, &["EVAL", ACQUIRE, "x"]),
    ])
    .await;
}

#[tokio::test]
async fn each_kind_of_planted_difference_is_reported() {
    let server = RedisServer::start().await;
    let mut connection = server.connection().await;
    for (body, place, detail) in [
        ("return n", "call 1", "answered int(1), and Redis int(2)"),
        ("error('failure ' .. n)", "call 1", "failure 2"),
        ("redis.call('PUBLISH', 'c', n)", "call 1", "published"),
        ("redis.call('PUBLISH', 'c', n) redis.call('PUBLISH', 'c', 3 - n)", "call 1", "published"),
        ("redis.call('SET', KEYS[n], 'v')", "final contents", "KEYS"),
        ("redis.call('SET', 'a', n)", "final contents", "\"GET\""),
        ("redis.call('HSET', 'a', 'f', n)", "final contents", "HGETALL"),
        ("redis.call('ZADD', 'a', n, 'm')", "final contents", "ZRANGE"),
        ("redis.call('SET', 'a', 'v', 'PX', n)", "final contents", "PTTL"),
    ] {
        // Only the real server has `cjson`.
        let script = format!("local n = pcall(function() return cjson end) and 2 or 1 {body}");
        let calls = [call(START, &["PING"]), call(START, &["EVAL", &script, "2", "a", "b"])];
        let report = replay_on(&mut connection, &calls).await.expect_err(body);
        assert!(report.starts_with(place) && report.contains(detail), "{body}: {report}");
    }
}
