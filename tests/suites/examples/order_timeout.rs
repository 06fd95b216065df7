//! `cargo run --example order_timeout`.

use distlock_tests::{Port, RedisServer};

use crate::example::Example;

async fn assert_unpaid_orders_are_cancelled_once(arguments: &[&str]) {
    let run = Example::start("order_timeout", arguments).end().await;
    assert_eq!(run.code, Some(0), "{run:#?}");
    let cancellations =
        [1, 2, 3, 4].map(|id| run.output.matches(&format!("order {id}: cancelled")).count());
    assert_eq!(cancellations, [0, 1, 0, 1], "{run:#?}");
    assert!(run.output.contains("order 2: time is up (delivery 2)"), "{run:#?}");
    assert!(!run.output.contains("order 1: time is up"), "{run:#?}");
    assert!(run.output.contains("2 sold and 8 in stock"), "{run:#?}");
}

#[tokio::test]
async fn cancels_unpaid_orders_once_with_nothing_installed() {
    assert_unpaid_orders_are_cancelled_once(&[]).await;
}

#[tokio::test]
async fn cancels_unpaid_orders_once_in_each_run_on_one_redis() {
    let redis = RedisServer::start().await;
    for _ in 0..2 {
        assert_unpaid_orders_are_cancelled_once(&["--redis", &redis.url()]).await;
    }
    assert_eq!(redis.keys("distlock-example:*:once:*").await.len(), 4);
}

#[tokio::test]
async fn an_unreachable_redis_fails_with_its_cause() {
    let closed = Port::reserve();
    let url = format!("redis://{}", closed.address());
    let run = Example::start("order_timeout", &["--redis", &url]).end().await;
    assert!(run.code == Some(1) && run.errors.contains("refused"), "{run:#?}");
}
