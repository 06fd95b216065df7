//! `cargo run --example admin`.

use distlock::{Client, Error};
use distlock_tests::{Port, RedisServer, soon};

use crate::example::Example;

async fn admin(redis: &RedisServer, command: &[&str]) -> String {
    let url = redis.url();
    let run = Example::start("admin", &[&["--redis", &url], command].concat()).end().await;
    assert_eq!(run.code, Some(0), "{run:#?}");
    run.output
}

#[tokio::test]
async fn shows_a_stuck_lock_and_frees_it() {
    let redis = RedisServer::start().await;
    assert_eq!(admin(&redis, &["ping"]).await, "Redis answers\n");
    let client = Client::builder(redis.url()).label("web-1").connect().await.unwrap();
    let stuck = client.lock("coupon_100").acquire().await.unwrap();

    let holder = format!(r#"held by "web-1" with token {}"#, stuck.token());
    assert!(admin(&redis, &["inspect", "coupon_100"]).await.contains(&holder));
    let held = admin(&redis, &["held"]).await;
    assert!(held.contains("coupon_100") && held.ends_with("\n1 held\n"), "{held}");
    assert_eq!(admin(&redis, &["--prefix", "other", "held"]).await, "0 held\n");
    assert!(admin(&redis, &["--redisson", "inspect", "coupon_100"]).await.contains("is free"));

    assert!(admin(&redis, &["force-release", "coupon_100"]).await.contains("is released"));
    soon("the holder is told", stuck.lost()).await;
    assert!(admin(&redis, &["inspect", "coupon_100"]).await.contains("is free"));
    assert!(admin(&redis, &["force-release", "coupon_100"]).await.contains("was not held"));
}

#[tokio::test]
async fn shows_an_idempotency_keys_record() -> Result<(), Error> {
    let redis = RedisServer::start().await;
    let client = Client::connect(redis.url()).await?;
    client.idempotent("charges", "7").run(async { Ok::<_, Error>(()) }).await?;
    let shown = admin(&redis, &["inspect-key", "charges", "7"]).await;
    assert!(shown.starts_with(r#""7": Done, attempts: 1, "#), "{shown}");
    let shown = admin(&redis, &["inspect-key", "--http", "charges", "7"]).await;
    assert_eq!(shown, "\"7\" has no record\n");
    Ok(())
}

#[tokio::test]
async fn bad_arguments_fail_with_their_cause() {
    let closed = Port::reserve();
    let unreachable = format!("redis://:secret@{}", closed.address());
    for (arguments, cause) in [
        (&["ping"][..], "--redis"),
        (&["--redis", &unreachable, "ping"], "refused"),
        (&["--redis", "memory://", "inspect", ""], "1 to 1024 bytes"),
    ] {
        let run = Example::start("admin", arguments).end().await;
        assert!(matches!(run.code, Some(1 | 2)), "{run:#?}");
        assert!(run.errors.contains(cause) && !run.errors.contains("secret"), "{run:#?}");
    }
}
