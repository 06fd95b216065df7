//! Redisson mode against Redisson itself. It needs Java and Maven, so `tests/run --all` runs it.

mod fleet;

use std::time::Instant;

use distlock::{Client, ErrorKind};
use distlock_tests::{
    admitted, assert_fails, eventually, is_taken, line_up, millis, pass_through, secs, soon,
};
use futures_util::future::join_all;
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;

use crate::fleet::Fleet;

/// A plain name, and one that Redisson does not wrap in braces.
const NAMES: [&str; 2] = ["coupon_100", "{shop}:coupon"];

/// Runs each `async fn(Fleet)` on one server and on a cluster.
macro_rules! on_both_topologies {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            #[tokio::test]
            async fn standalone() {
                super::$test(super::Fleet::standalone().await).await;
            }

            #[tokio::test]
            async fn cluster() {
                super::$test(super::Fleet::cluster().await).await;
            }
        })+
    };
}

on_both_topologies!(
    each_side_excludes_the_other,
    each_sides_release_wakes_the_other,
    tokens_are_shared_with_fenced_locks,
    each_side_can_force_the_others_lock_open,
    a_mixed_sale_sells_exactly_its_stock,
);

async fn each_side_excludes_the_other(Fleet { mut java, rust, store: _store }: Fleet) {
    for name in NAMES {
        let guard = rust.lock(name).ttl(secs(2)).acquire().await.unwrap();
        // Past the TTL, so the lock rests on renewals.
        tokio::time::sleep(millis(2500)).await;
        assert_eq!(java.ask(&format!("try {name}")).await, "false");
        guard.release().await.unwrap();
        // Twice, for a hold count above one.
        for _ in 0..2 {
            assert_eq!(java.ask(&format!("try {name}")).await, "true");
        }
        for _ in 0..2 {
            assert!(is_taken(&rust, name).await);
            java.ask(&format!("unlock {name}")).await;
        }
        assert!(!is_taken(&rust, name).await);
    }
}

async fn each_sides_release_wakes_the_other(mut fleet: Fleet) {
    for name in NAMES {
        let mut guard = fleet.rust.lock(name).ttl(secs(3600)).acquire().await.unwrap();
        let mut waits = Vec::new();
        for _ in 0..6 {
            // Unless it is woken, Redisson sleeps for the hour that the lease has left.
            fleet.until_listeners(name, false).await;
            fleet.java.tell(&format!("lock {name}")).await;
            fleet.until_listeners(name, true).await;
            guard.release().await.unwrap();
            assert_eq!(soon("Java is woken", fleet.java.answer()).await, "locked");

            fleet.until_listeners(name, false).await;
            let started = Instant::now();
            let waiter = line_up(fleet.rust.lock(name).ttl(secs(3600)));
            fleet.until_listeners(name, true).await;
            fleet.java.ask(&format!("unlock {name}")).await;
            guard = admitted(waiter).await;
            waits.push(started.elapsed());
        }
        // Unless it is woken, a Rust waiter asks again after 800 ms.
        assert!(waits.iter().filter(|&&wait| wait < millis(750)).count() >= 3, "{waits:?}");
    }
}

async fn tokens_are_shared_with_fenced_locks(Fleet { mut java, rust, store: _store }: Fleet) {
    for name in NAMES {
        let mut tokens = Vec::new();
        for _ in 0..3 {
            tokens.push(java.ask(&format!("fence {name}")).await.parse::<u64>().unwrap());
            java.ask(&format!("unlock {name}")).await;
            tokens.push(pass_through(&rust, name).await);
        }
        assert_eq!(tokens, [1, 2, 3, 4, 5, 6]);

        // Waiters that share a grant must all stay below Java's next token.
        java.ask(&format!("fence {name}")).await;
        let batch = join_all((0..10).map(|_| pass_through(&rust, name)));
        let unlock = format!("unlock {name}");
        let (tokens, _) = tokio::join!(batch, java.ask(&unlock));
        let next: u64 = java.ask(&format!("fence {name}")).await.parse().unwrap();
        assert!(tokens.iter().all(|token| (8..next).contains(token)), "{tokens:?} then {next}");
    }
}

async fn each_side_can_force_the_others_lock_open(Fleet { mut java, rust, store: _store }: Fleet) {
    java.ask("lock name").await;
    assert_eq!(rust.inspect("name").await.unwrap().unwrap().holders.len(), 1);
    assert!(rust.force_release("name").await.unwrap());
    assert_eq!(java.ask("holds name").await, "false");

    let guard = rust.lock("name").acquire().await.unwrap();
    assert_eq!(java.ask("force name").await, "true");
    java.ask("lock name").await;
    assert_fails(guard.if_held::<()>(redis::pipe().set("{name}:a", 1)).await, ErrorKind::Lost);
    assert_fails(guard.release().await, ErrorKind::Lost);
    assert_eq!(java.ask("holds name").await, "true");
}

async fn a_mixed_sale_sells_exactly_its_stock(Fleet { mut java, rust, store }: Fleet) {
    const STOCK: u32 = 2000;
    // Neither side makes enough attempts to sell it all, so both have to take part.
    const BUYERS: u32 = 10;
    const EACH: u32 = 150;
    let mut data = store.server_of("stock").connection().await;
    let () = data.set("stock", STOCK).await.unwrap();

    java.tell(&format!("sell sale stock {BUYERS} {EACH}")).await;
    eventually("Java has begun", async || data.get("stock").await != Ok(STOCK)).await;
    let buyers = join_all((0..BUYERS).map(|_| buy(&rust, data.clone(), EACH))).await;
    let sales: Vec<u32> = buyers.concat();
    let (by_rust, by_java) = (sales.len() as u32, java.answer().await.parse::<u32>().unwrap());
    let left: u32 = data.get("stock").await.unwrap();
    // Where Rust sold an item but not the one before it, the lock had come from Java.
    let turns = sales.iter().filter(|&item| !sales.contains(&(item + 1))).count();
    println!("stock {STOCK}: Java sold {by_java}, Rust {by_rust} in {turns} turns, {left} left");
    assert_eq!((by_java + by_rust, left), (STOCK, 0));
    assert!(turns > 1, "the two sides did not contend");
}

/// Reads and then writes, which oversells unless the lock excludes. Returns the items it got.
async fn buy(client: &Client, mut data: MultiplexedConnection, attempts: u32) -> Vec<u32> {
    let mut items = Vec::new();
    for _ in 0..attempts {
        let guard = client.lock("sale").wait_forever().acquire().await.unwrap();
        let left: u32 = data.get("stock").await.unwrap();
        if left > 0 {
            let () = data.set("stock", left - 1).await.unwrap();
            items.push(left);
        }
        guard.release().await.unwrap();
    }
    items
}
