//! What the model does that no real server can confirm.

use distlock_redis_model::{Redis, Snapshot, Work};
use redis::Value;

fn execute(redis: &mut Redis, words: &[&str]) -> Value {
    redis.execute(0, &words.iter().map(|word| word.as_bytes()).collect::<Vec<_>>())
}

#[test]
fn an_undeclared_key_fails_the_script_even_if_it_catches_the_error() {
    let mut redis = Redis::new();
    let script = "redis.pcall('DEL', KEYS[1], 'other') return 1";
    let reply = execute(&mut redis, &["EVAL", script, "1", "declared"]);
    assert!(
        reply.extract_error().unwrap_err().to_string().contains("'other', which is not in KEYS")
    );
    let reply = execute(&mut redis, &["EVAL", script, "2", "declared", "other"]);
    assert_eq!(reply, Value::Int(1));
}

#[test]
fn a_rewritten_script_keeps_its_sha1() {
    let mut redis = Redis::new();
    assert_eq!(execute(&mut redis, &["EVAL", "return 1", "0"]), Value::Int(1));
    redis.rewrite_scripts(|source| source.replace('1', "2"));
    let script = redis::Script::new("return 1");
    assert_eq!(execute(&mut redis, &["EVALSHA", script.get_hash(), "0"]), Value::Int(2));
}

#[test]
fn a_restart_keeps_only_the_snapshot_and_its_deadlines() {
    let mut redis = Redis::new();
    execute(&mut redis, &["SET", "saved", "old", "PX", "10"]);
    let snapshot = redis.snapshot();
    execute(&mut redis, &["SET", "saved", "new"]);
    execute(&mut redis, &["SET", "unsaved", "new"]);

    redis.restart_from(snapshot.clone());
    let values = execute(&mut redis, &["MGET", "saved", "unsaved"]);
    assert_eq!(values, Value::Array(vec![Value::BulkString(b"old".into()), Value::Nil]));
    assert_eq!(redis.execute(4_000, &[b"PTTL", b"saved"]), Value::Int(6));
    assert_eq!(redis.execute(11_000, &[b"EXISTS", b"saved"]), Value::Int(0));

    redis.restart_from(snapshot);
    redis.restart_from(Snapshot::default());
    assert_eq!(execute(&mut redis, &["KEYS", "*"]), Value::Array(Vec::new()));
}

#[test]
fn a_restart_unloads_scripts_but_keeps_their_rewrite() {
    let mut redis = Redis::new();
    redis.rewrite_scripts(|source| source.replace('1', "2"));
    execute(&mut redis, &["EVAL", "return 1", "0"]);
    redis.restart_from(redis.snapshot());
    let reply = execute(&mut redis, &["EVALSHA", redis::Script::new("return 1").get_hash(), "0"]);
    assert_eq!(reply.extract_error().unwrap_err().code(), Some("NOSCRIPT"));
    assert_eq!(execute(&mut redis, &["EVAL", "return 1", "0"]), Value::Int(2));
}

#[test]
fn work_counts_the_commands_in_scripts_and_the_bytes_of_writes() {
    let mut redis = Redis::new();
    let script = "redis.call('SET', KEYS[1], 'value') redis.call('GET', KEYS[1])";
    execute(&mut redis, &["EVAL", script, "1", "key"]);
    assert_eq!(redis.work(), Work { commands: 3, bytes_written: 8 });
}

#[test]
fn a_script_sees_no_address_and_no_random_number() {
    let script = "return tostring({}) .. ' ' .. tostring(math.random)";
    let reply = execute(&mut Redis::new(), &["EVAL", script, "0"]);
    assert_eq!(reply, Value::BulkString(b"table nil".into()));
}
