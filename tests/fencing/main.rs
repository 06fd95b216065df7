//! The fencing example, on a real PostgreSQL.

#[allow(dead_code, reason = "the other examples' tests use the rest")]
#[path = "../examples/example.rs"]
mod example;
mod postgres;

use distlock_tests::{Port, RedisServer};

use self::example::Example;
use self::postgres::Postgres;

#[tokio::test]
async fn a_paused_holder_loses_no_update_unless_only_the_write_is_fenced() {
    let (postgres, redis) = (Postgres::start().await, RedisServer::start().await);
    let (postgres_url, redis_url) = (postgres.url(), redis.url());
    for store in [&[][..], &["--redis", &redis_url]] {
        let arguments = [&["--postgres", &postgres_url], store].concat();
        let ending = Example::start("fencing", &arguments).end().await;
        assert_eq!(ending.code, Some(0), "{ending:?}");

        let (on_write, on_both) = ending.output.split_once("\n\n").expect("two races");
        assert!(on_write.contains("Alice writes 110: accepted"), "{on_write}");
        assert!(on_write.contains("The balance is 101, with 10 lost"), "{on_write}");
        assert!(on_both.contains("Alice writes 110: refused"), "{on_both}");
        assert!(on_both.contains("The balance is 111, with 0 lost"), "{on_both}");
    }
}

#[tokio::test]
async fn a_database_that_is_down_is_named_as_the_cause() {
    let closed = Port::reserve();
    let url = format!("postgres://test@{}/postgres", closed.address());
    let ending = Example::start("fencing", &["--postgres", &url]).end().await;
    assert_eq!(ending.code, Some(1), "{ending:?}");
    assert!(ending.errors.contains("--postgres"), "{ending:?}");
}
