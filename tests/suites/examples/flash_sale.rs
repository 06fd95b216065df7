//! `cargo run --example flash_sale`.

use distlock_tests::{Port, RedisServer, Sharded, eventually, soon};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::example::Example;
use crate::sale::{assert_distlock_stops_the_overselling, assert_hang_ups_do_no_harm};

const STOCK_KEYS: &str = "distlock-example:*";

fn flash_sale(arguments: &[&str]) -> Example {
    Example::start("flash_sale", arguments)
}

#[tokio::test]
async fn sells_exactly_its_stock_with_nothing_installed() {
    let sale = flash_sale(&[]).end().await;
    assert_distlock_stops_the_overselling(&sale);
    assert!(sale.output.contains("memory://"));
}

#[tokio::test]
async fn sells_exactly_its_stock_from_separate_processes_on_redis() {
    let redis = RedisServer::start().await;
    let sale = flash_sale(&["--redis", &redis.url()]).end().await;
    assert_distlock_stops_the_overselling(&sale);
    assert_eq!(redis.keys("distlock:token").await.len(), 1, "the locks were taken in Redis");
    assert_eq!(redis.keys(STOCK_KEYS).await, [""; 0]);
}

#[tokio::test]
async fn sells_exactly_its_stock_while_callers_hang_up() {
    assert_hang_ups_do_no_harm(&flash_sale(&["--hang-ups"]).end().await);
}

#[tokio::test]
async fn sells_exactly_its_stock_on_redis_while_callers_hang_up() {
    let redis = RedisServer::start().await;
    assert_hang_ups_do_no_harm(&flash_sale(&["--hang-ups", "--redis", &redis.url()]).end().await);
    assert_eq!(redis.keys(STOCK_KEYS).await, [""; 0]);
}

#[tokio::test]
async fn sells_exactly_its_stock_behind_a_proxy_that_routes_by_first_key() {
    let proxy = Sharded::stand_in().await;
    assert_distlock_stops_the_overselling(&flash_sale(&["--redis", &proxy.url()]).end().await);
}

#[tokio::test]
async fn sells_exactly_its_stock_on_a_server_that_refuses_several_slots() {
    let server = RedisServer::one_slot().await;
    assert_distlock_stops_the_overselling(&flash_sale(&["--redis", &server.url()]).end().await);
}

#[tokio::test]
async fn its_servers_die_with_it() {
    let redis = RedisServer::start().await;
    let mut sale = flash_sale(&["--redis", &redis.url()]);
    eventually("the servers sell", async || !redis.keys(STOCK_KEYS).await.is_empty()).await;

    sale.process.start_kill().unwrap();

    assert_eq!(soon("the servers exit too", sale.end()).await.code, None);
}

#[tokio::test]
async fn serves_the_urls_that_it_suggests_for_curl() {
    let mut server = flash_sale(&["--serve", "127.0.0.1:0"]);
    let mut left = 1000;
    while left > 996 {
        let line = server.line().await;
        let Some((_, url)) = line.split_once("POST http://") else { continue };
        let (address, path) = url.split(' ').next().unwrap().split_once('/').unwrap();

        let mut socket = TcpStream::connect(address).await.unwrap();
        socket.write_all(format!("POST /{path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
        let mut response = String::new();
        soon("the server answers", socket.read_to_string(&mut response)).await.unwrap();

        left -= 1;
        assert!(response.contains(&format!("{left} left")), "{response}");
    }
}

#[tokio::test]
async fn bad_arguments_fail_with_their_cause() {
    let closed = Port::reserve();
    let unreachable = format!("redis://:secret@{}", closed.address());
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = listener.local_addr().unwrap().to_string();
    for (arguments, cause) in [
        (["--stock", "5"], "unexpected argument"),
        (["--hang-ups", "often"], "invalid digit"),
        (["--serve", "nowhere"], "invalid socket address"),
        (["--serve", &taken], "cannot listen"),
        (["--redis", "not a URL"], "--redis"),
        (["--redis", "memory://"], "--redis"),
        (["--redis", &unreachable], "refused"),
    ] {
        let ending = flash_sale(&arguments).end().await;
        assert!(matches!(ending.code, Some(1 | 2)), "{ending:#?}");
        assert!(ending.errors.contains(cause) && !ending.errors.contains("secret"), "{ending:#?}");
    }
}
