//! Holds the model to a real Redis 7.0.

mod commands;
mod replay;
mod scripts;

use distlock_redis_model::replay_on;
use distlock_tests::RedisServer;

type Call = (u64, Vec<Vec<u8>>);

/// In microseconds, and long past, so a real clock that shows through is noticed.
const START: u64 = 1_000_000_000_123_456;

fn call(now: u64, words: &[&str]) -> Call {
    (now, words.iter().map(|word| word.as_bytes().to_vec()).collect())
}

async fn assert_agreement(calls: &[Call]) {
    let server = RedisServer::start().await;
    if let Err(difference) = replay_on(&mut server.connection().await, calls).await {
        panic!("{difference}");
    }
}
