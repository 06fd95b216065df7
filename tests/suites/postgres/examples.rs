//! The examples that take `--postgres`.

use distlock_tests::{Port, Postgres, RedisServer};

use crate::example::Example;
use crate::sale::{assert_distlock_stops_the_overselling, assert_hang_ups_do_no_harm};

#[tokio::test]
async fn the_flash_sale_sells_exactly_its_stock() {
    let postgres = Postgres::start().await;
    let sale = Example::start("flash_sale", &["--postgres", &postgres.url()]).end().await;
    assert_distlock_stops_the_overselling(&sale);
}

#[tokio::test]
async fn the_flash_sale_sells_exactly_its_stock_while_callers_hang_up() {
    let postgres = Postgres::start().await;
    let sale = Example::start("flash_sale", &["--hang-ups", "--postgres", &postgres.url()]);
    assert_hang_ups_do_no_harm(&sale.end().await);
}

#[tokio::test]
async fn a_payment_whose_server_dies_after_the_commit_is_one_row() {
    let postgres = Postgres::start().await;
    let ending = Example::start("payments", &["--postgres", &postgres.url()]).end().await;
    assert_eq!(ending.code, Some(0), "{ending:#?}");
    let replay = "retry on another server: 200 OK, replayed\n  booked as row 1";
    assert!(ending.output.contains(replay), "{ending:#?}");
    assert_eq!(postgres.number("select count(*) from distlock_example.ledger").await, 1);
}

#[tokio::test]
async fn every_crashed_checkout_is_finished_with_one_charge() {
    let postgres = Postgres::start().await;
    let run = Example::start("checkout", &["--postgres", &postgres.url()]).end().await;
    assert_eq!((run.code, run.output.matches("with 1 charge").count()), (Some(0), 5), "{run:#?}");
}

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
