//! Version 1 of the stored format, which later releases must go on reading.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use distlock::Client;
use distlock_tests::{RedisServer, secs};

use crate::support::{counts, jobs_on, next, take};

const WAITING: &str = "distlock:queue:waiting:{jobs}";
const MESSAGES: &str = "distlock:queue:messages:{jobs}";
const LEASED: &str = "distlock:queue:leased:{jobs}";
const DEAD: &str = "distlock:queue:dead:{jobs}";

/// A ready and a delayed message, one whose lease has ended, one whose lease holds, and a dead one.
const FIXTURE: &str = "
    ZADD distlock:queue:waiting:{jobs} 1700000000000001 1700000000000001
    HSET distlock:queue:messages:{jobs} 1700000000000001 11
    ZADD distlock:queue:waiting:{jobs} 8000000000000000 1700000000000002
    HSET distlock:queue:messages:{jobs} 1700000000000002 22
    ZADD distlock:queue:leased:{jobs} 1700000030000003 0123456789abcdef0123456789abcdef:7
    HSET distlock:queue:messages:{jobs} 1700000000000003 33 1700000000000003:attempts 2
    HSET distlock:queue:messages:{jobs} 0123456789abcdef0123456789abcdef:7 1700000000000003_1700000000000003
    ZADD distlock:queue:leased:{jobs} 8000000000000000 0123456789abcdef0123456789abcdef:8
    HSET distlock:queue:messages:{jobs} 1700000000000004 44 1700000000000004:attempts 1
    HSET distlock:queue:messages:{jobs} 0123456789abcdef0123456789abcdef:8 1700000000000004_1700000000000004
    ZADD distlock:queue:dead:{jobs} 1700000000000005 1700000000000005
    HSET distlock:queue:messages:{jobs} 1700000000000005 55 1700000000000005:attempts 10
    HSET distlock:queue:messages:{jobs} 1700000000000005:error no_stock";

/// A timer that waits, and two keys that outlived a take: of a retry, and of a revived dead letter.
const TIMERS: &str = "
    ZADD distlock:queue:waiting:{jobs} 8000000000000000 1700000000000001
    ZADD distlock:queue:timers:{jobs} 8000000000000000 1700000000000001
    HSET distlock:queue:messages:{jobs} 1700000000000001 11
    HSET distlock:queue:messages:{jobs} 1700000000000001:key waiting key:waiting 1700000000000001
    ZADD distlock:queue:waiting:{jobs} 1700000000000002 1700000000000002
    ZADD distlock:queue:timers:{jobs} 1700000000000002 1700000000000002
    HSET distlock:queue:messages:{jobs} 1700000000000002 22 1700000000000002:attempts 1
    HSET distlock:queue:messages:{jobs} 1700000000000002:key retried key:retried 1700000000000002
    ZADD distlock:queue:waiting:{jobs} 1700000060000003 1700000000000003
    ZADD distlock:queue:timers:{jobs} 1700000000000003 1700000000000003
    HSET distlock:queue:messages:{jobs} 1700000000000003 33
    HSET distlock:queue:messages:{jobs} 1700000000000003:key revived key:revived 1700000000000003";

async fn server_with(commands: &str) -> RedisServer {
    let server = RedisServer::start().await;
    for line in commands.trim().lines() {
        // `_` stands for a space inside a word.
        let words: Vec<_> = line.split_whitespace().map(|word| word.replace('_', " ")).collect();
        server.query::<()>(&words.iter().map(String::as_str).collect::<Vec<_>>()).await;
    }
    server
}

#[tokio::test]
async fn a_queue_written_in_version_1_is_received() {
    let server = server_with(FIXTURE).await;
    let queue = jobs_on::<u64>(&server.url()).await;
    assert_eq!(counts(&queue).await, [2, 1, 1, 1]);

    let letter = queue.dead_letters(None).await.unwrap().remove(0);
    assert_eq!((letter.attempts, &*letter.error), (10, "no stock"));
    assert!(queue.resend_dead_letter(&letter.id).await.unwrap());
    for expected in
        [("1700000000000001", 11, 1), ("1700000000000003", 33, 3), ("1700000000000005", 55, 1)]
    {
        let delivery = next(&queue).await;
        assert_eq!(
            (&*delivery.id().to_string(), *delivery.message(), delivery.attempt()),
            expected
        );
        delivery.ack().await.unwrap();
    }
    assert!(queue.cancel(&"1700000000000002".parse().unwrap()).await.unwrap());
    assert_eq!(counts(&queue).await, [0, 0, 1, 0]);
}

#[tokio::test]
async fn a_timer_written_in_version_1_is_cleared_unless_it_was_taken() {
    let server = server_with(TIMERS).await;
    let queue = jobs_on::<u64>(&server.url()).await;
    for (key, was_waiting) in [("waiting", true), ("retried", false), ("revived", false)] {
        assert_eq!(queue.unschedule(key).await.unwrap(), was_waiting, "{key}");
    }
    assert_eq!((take(&queue).await, take(&queue).await), (22, 33));
    assert_eq!(server.keys(MESSAGES).await, [""; 0]);
}

#[tokio::test]
async fn a_queue_is_written_in_version_1() {
    let server = RedisServer::start().await;
    let queue = jobs_on::<u64>(&server.url()).await.max_attempts(1);
    let delayed = queue.send_at(&11, UNIX_EPOCH + secs(4_000_000_000)).await.unwrap().to_string();
    let dead = queue.send(&22).await.unwrap().to_string();
    next(&queue).await.fail("no stock").await.unwrap();
    let leased = queue.send(&33).await.unwrap().to_string();
    let due: f64 = server.query(&["ZSCORE", WAITING, &leased]).await;
    let _delivery = next(&queue).await;

    let scores = async |key| -> Vec<(String, f64)> {
        server.query(&["ZRANGE", key, "0", "-1", "WITHSCORES"]).await
    };
    assert_eq!(scores(WAITING).await, [(delayed.clone(), 4e15)]);
    assert_eq!(scores(DEAD).await, [(dead.clone(), dead.parse().unwrap())]);
    let (holder, deadline) = scores(LEASED).await.remove(0);
    assert!((30e6..90e6).contains(&(deadline - due)));
    let fields = [
        (delayed, "11"),
        (format!("{dead}:attempts"), "1"),
        (format!("{dead}:error"), "no stock"),
        (dead, "22"),
        (holder, &format!("{leased} {due}")),
        (format!("{leased}:attempts"), "1"),
        (leased, "33"),
    ];
    let stored: BTreeMap<String, String> = server.query(&["HGETALL", MESSAGES]).await;
    assert_eq!(stored, fields.map(|(field, value)| (field, value.to_owned())).into());
}

#[tokio::test]
async fn a_name_with_braces_is_tagged_with_its_slot() {
    let server = RedisServer::start().await;
    let client = Client::connect(server.url()).await.unwrap();
    client.queue("{0}a").send(&1).await.unwrap();
    assert_eq!(server.keys("distlock:queue:waiting:*").await, ["distlock:queue:waiting:{0}{0}a"]);
}
