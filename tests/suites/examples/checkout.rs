//! `cargo run --example checkout`.

use distlock_tests::{Port, RedisServer};

use crate::example::Example;

#[tokio::test]
async fn finishes_every_checkout_with_one_charge_in_memory_and_on_redis() {
    let redis = RedisServer::start().await;
    for arguments in [&[][..], &["--redis", &redis.url()]] {
        let run = Example::start("checkout", arguments).end().await;
        assert_eq!(run.code, Some(0), "{run:#?}");
        let counts =
            ["CRASH", "charges 4200", "refunds 4200", "a receipt", "Shipped, with 1 charge"]
                .map(|text| run.output.matches(text).count());
        assert_eq!(counts, [4, 5, 1, 4, 4], "{run:#?}");
    }
}

#[tokio::test]
async fn an_unreachable_redis_fails_with_its_cause() {
    let closed = Port::reserve();
    let url = format!("redis://{}", closed.address());
    let run = Example::start("checkout", &["--redis", &url]).end().await;
    assert!(run.code == Some(1) && run.errors.contains("refused"), "{run:#?}");
}
