//! Random commands, and the moment of expiry.

use std::collections::BTreeSet;
use std::time::Instant;

use distlock_redis_model::{Redis, replay_on};
use distlock_tests::{PATIENCE, RedisServer};
use fastrand::Rng;
use redis::Value;

use crate::{Call, START, call};

/// A word in lower case stands for one of `choices`. A command's first key is mostly of its type.
const TIMELESS: &[&str] = &[
    "GET string",
    "MGET string key key",
    "SET string value",
    "SET string value NX",
    "SET string value BOGUS",
    "INCRBY string integer",
    "DEL key key",
    "EXISTS key key key",
    "HGET hash name",
    "HMGET hash name name",
    "HGETALL hash",
    "HSET hash name value",
    "HSET hash name value name value",
    "HSETNX hash name value",
    "HDEL hash name name name",
    "HINCRBY hash name integer",
    "ZADD set score name",
    "ZADD set score name score name score name",
    "ZADD set flag score name score name",
    "ZADD set flag flag score name",
    "ZREM set name name name",
    "ZSCORE set name",
    "ZRANK set name",
    "ZCARD set",
    "ZCOUNT set bound bound",
    "ZRANGE set integer integer",
    "ZRANGE set integer integer WITHSCORES",
    "ZRANGEBYSCORE set bound bound",
    "ZRANGEBYSCORE set bound bound WITHSCORES",
    "ZRANGEBYSCORE set -INF bound LIMIT integer integer WITHSCORES",
    "PING",
    "BOGUS key",
];

const ONLY_IN_SCRIPTS: &[&str] = &[
    "SET string value PX ttl",
    "SET string value NX PX ttl",
    "PEXPIRE key ttl",
    "PTTL key",
    "TIME",
    "PUBLISH name value",
    "SPUBLISH name value",
];

fn choices(placeholder: &str) -> Option<&'static [&'static str]> {
    Some(match placeholder {
        "key" => &["s", "t", "h", "z", "other"],
        "string" => &["s", "s", "t", "t", "other"],
        "hash" => &["h", "h", "h", "h", "other"],
        "set" => &["z", "z", "z", "z", "other"],
        "name" => &["a", "b", "B", "10", "9", ""],
        "value" => &["", "x", "é\r\n", "0", "7", "-7", "07", "1.5", "9223372036854775807"],
        "integer" => &["0", "0", "1", "1", "2", "9", "-1", "-1", "-2", "-9", "+1", "-0", "x"],
        "ttl" => &["1", "2", "3", "5", "40", "40", "0", "-1", "1.5", "9223372036854775807"],
        "flag" => &["NX", "xx"],
        "score" => &[
            "0",
            "-0",
            "1",
            "1",
            "2",
            "-1.5",
            "0.1",
            "1e-5",
            "1e17",
            "1000000000123456",
            "inf",
            "-inf",
            "nan",
        ],
        "bound" => {
            &["-inf", "-inf", "+inf", "+inf", "(-inf", "(inf", "-0", "(0", "1", "(1", "2", "x"]
        }
        _ => return None,
    })
}

fn random_call(rng: &mut Rng, now: u64) -> Call {
    let needs_script = rng.u8(..4) == 0;
    let template = rng.choice(if needs_script { ONLY_IN_SCRIPTS } else { TIMELESS }).unwrap();
    let mut words: Vec<_> = template
        .split(' ')
        .map(|word| choices(word).map_or(word, |choices| rng.choice(choices).unwrap()))
        .collect();
    if rng.u8(..12) == 0 {
        words.truncate(rng.usize(1..=words.len()));
    }
    if needs_script || rng.bool() {
        words.splice(..0, ["EVAL", "return redis.pcall(unpack(ARGV))", "0"]);
    }
    call(now, &words)
}

#[tokio::test]
async fn random_commands_have_the_same_effects() {
    let server = RedisServer::start().await;
    let mut connection = server.connection().await;
    for seed in 0..20 {
        let (mut rng, mut now) = (Rng::with_seed(seed), START);
        let mut calls = Vec::new();
        for _ in 0..400 {
            now += rng.u64(..200);
            calls.push(random_call(&mut rng, now));
        }
        if let Err(difference) = replay_on(&mut connection, &calls).await {
            panic!("seed {seed}: {difference}");
        }
    }
}

/// A replay expires keys by a rule of its own, so only the real clock can confirm that rule.
#[tokio::test]
async fn a_key_expires_in_the_same_millisecond() {
    let server = RedisServer::start().await;
    let mut connection = server.connection().await;
    let (mut set, mut look) = (redis::pipe(), redis::pipe());
    set.pset_ex("key", "", 1).ignore().pexpire_time("key");
    look.cmd("TIME").exists("key").cmd("TIME");

    let (mut ages_seen, started) = (BTreeSet::new(), Instant::now());
    while !(ages_seen.contains(&1) && ages_seen.contains(&2)) {
        assert!(started.elapsed() < PATIENCE, "saw the key only at the ages {ages_seen:?}");
        let (Value::Int(deadline @ 0..),) = set.query_async(&mut connection).await.unwrap() else {
            continue;
        };
        let mut model = Redis::new();
        let set_at = deadline as u64 - 1;
        model.execute(set_at * 1000, &[b"SET", b"key", b"", b"PX", b"1"]);
        // However fast the server is, it is watched until the key is past the ages that matter.
        let mut age = 0;
        while age <= 2 {
            let [before, exists, after]: [Value; 3] =
                look.query_async(&mut connection).await.unwrap();
            let now = micros(&before);
            age = now / 1000 - set_at;
            if now / 1000 == micros(&after) / 1000 {
                assert_eq!(model.execute(now, &[b"EXISTS", b"key"]), exists);
                ages_seen.insert(age);
            }
        }
    }
}

fn micros(time: &Value) -> u64 {
    let (seconds, micros): (u64, u64) = redis::from_redis_value_ref(time).unwrap();
    seconds * 1_000_000 + micros
}
