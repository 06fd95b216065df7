//! `cargo run --example singleton`.

use std::collections::BTreeMap;

use distlock_tests::RedisServer;

use crate::example::Example;

#[tokio::test]
async fn three_replicas_run_every_tick_once_while_the_leader_is_killed() {
    let redis = RedisServer::start().await;
    let replica = || {
        Example::start("singleton", &["--store", &redis.url(), "--period", "200", "--ticks", "30"])
    };
    let (mut leader, mut output) = (replica(), String::new());
    while !output.contains("leads") {
        output += &(leader.line().await + "\n");
    }
    let others = [replica(), replica()];
    while redis.keys("distlock-example:once:*").await.len() < 8 {
        tokio::time::sleep(distlock_tests::millis(20)).await;
    }
    leader.process.start_kill().expect("SIGKILL is delivered");
    output += &leader.end().await.output;
    for other in others {
        let ending = other.end().await;
        assert_eq!((ending.code, &*ending.errors), (Some(0), ""));
        output += &ending.output;
    }

    let mut attempts = BTreeMap::<u64, Vec<&str>>::new();
    for (tick, attempt) in
        output.lines().filter_map(|it| it.strip_prefix("tick ")?.split_once(", attempt "))
    {
        attempts.entry(tick.parse().unwrap()).or_default().push(attempt);
    }
    let ticks = Vec::from_iter(attempts.keys());
    assert!(ticks.len() >= 30 && ticks.windows(2).all(|pair| pair[0] + 1 == *pair[1]), "{output}");
    // Only a tick that the kill cut short runs again, and it knows that.
    let repeated: Vec<_> = attempts.values().filter(|runs| runs.len() > 1).collect();
    assert!(repeated.is_empty() || repeated == [&["1", "2"]], "{output}");
    assert!(output.matches("leads").count() >= 2, "{output}");
}
