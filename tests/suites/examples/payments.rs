//! `cargo run --example payments`.

use distlock_tests::{RedisServer, soon};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::example::Example;

async fn assert_charges_once_each(arguments: &[&str]) {
    let ending = Example::start("payments", arguments).end().await;
    assert_eq!(ending.code, Some(0), "{ending:#?}");
    for step in [
        "first call: 201 Created\n  {\"charge\":1,",
        "retry: 201 Created, replayed\n  {\"charge\":1,",
        "another amount: 422",
        "concurrent duplicate: 409",
        "its original: 201 Created\n  {\"charge\":2,",
        "retry after disconnect: 201 Created, replayed\n  {\"charge\":3,",
        "three charges",
    ] {
        assert!(ending.output.contains(step), "no {step:?} in {ending:#?}");
    }
}

#[tokio::test]
async fn charges_once_each_with_nothing_installed() {
    assert_charges_once_each(&[]).await;
}

#[tokio::test]
async fn charges_once_each_on_a_redis_that_it_has_used_before() {
    let redis = RedisServer::start().await;
    for records in [3, 6] {
        assert_charges_once_each(&["--redis", &redis.url()]).await;
        assert_eq!(redis.keys("distlock:once:*").await.len(), records);
    }
}

#[tokio::test]
async fn serves_a_form_and_replays_it() {
    let mut server = Example::start("payments", &["--serve", "127.0.0.1:0"]);
    let greeting = server.line().await;
    let (_, address) = greeting.split_once("http://").unwrap();
    for (form, is_replay) in [("amount=100&currency=EUR", false), ("currency=EUR&amount=100", true)]
    {
        let request = format!(
            "POST /payments/form HTTP/1.0\r\nX-Account: 1\r\nIdempotency-Key: b\r\n\
             Content-Type: application/x-www-form-urlencoded\r\nContent-Length: 23\r\n\r\n{form}"
        );
        let mut socket = TcpStream::connect(address).await.unwrap();
        socket.write_all(request.as_bytes()).await.unwrap();
        let mut response = String::new();
        soon("the server answers", socket.read_to_string(&mut response)).await.unwrap();
        assert!(response.ends_with(r#"{"charge":1,"amount":100,"currency":"EUR"}"#), "{response}");
        assert_eq!(response.contains("idempotent-replayed: true"), is_replay);
    }
}
