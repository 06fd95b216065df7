//! Workflows between real processes, through kills and freezes. `checkout_server` has the checkout.

use std::cell::Cell;
use std::collections::BTreeMap;

use distlock::{Client, QueueCounts};
use distlock_tests::{Port, RedisServer, Worker, eventually_within, millis, secs, within};
use fastrand::Rng;
use futures_util::{StreamExt, stream};
use sqlx::Row;
use tokio::process::Command;
use tokio::time::sleep;

use crate::callers::{KILLS_AND_FREEZES, LONG_FREEZE, freeze, insist, kill_or_freeze, post};
use crate::support::{Outcome, Shop};

#[derive(Clone, Copy)]
struct Run {
    checkouts: usize,
    faults: usize,
    /// Otherwise each fault is a long freeze, and no key may be left failed.
    has_kills: bool,
}

const WITH_KILLS: Run = Run { checkouts: 5000, faults: KILLS_AND_FREEZES, has_kills: true };
const FREEZES_ONLY: Run = Run { checkouts: 1000, faults: 25, has_kills: false };

impl Run {
    fn stock(self) -> i64 {
        self.checkouts as i64 * 3 / 4
    }
}

#[tokio::test]
async fn every_checkout_that_began_adds_up_on_postgresql() -> Outcome {
    on_postgresql(WITH_KILLS).await
}

#[tokio::test]
async fn every_checkout_that_began_adds_up_on_redis() -> Outcome {
    on_redis(WITH_KILLS).await
}

#[tokio::test]
async fn freezes_leave_no_failed_checkout_on_postgresql() -> Outcome {
    on_postgresql(FREEZES_ONLY).await
}

#[tokio::test]
async fn freezes_leave_no_failed_checkout_on_redis() -> Outcome {
    on_redis(FREEZES_ONLY).await
}

async fn on_postgresql(run: Run) -> Outcome {
    let shop = Shop::open().await?;
    let heads = async || {
        let heads = "select encode(value, 'escape') from distlock.steps where name = ''";
        shop.server.execute(heads).await.iter().map(|row| row.get(0)).collect()
    };
    let endings = check_out_through_faults(run, &shop, &shop.server.url(), heads).await?;
    let left = shop.server.number("select remaining from stock").await;
    assert_eq!(left + endings["sold"], run.stock());
    assert!(endings.contains_key("sold out") || !run.has_kills);
    assert_eq!(shop.server.number("select count(*) from distlock.steps").await, 0);
    Ok(())
}

async fn on_redis(run: Run) -> Outcome {
    let (shop, redis) = (Shop::open().await?, RedisServer::start().await);
    let heads = async || {
        let mut heads = Vec::new();
        for record in redis.keys("distlock:once:*").await {
            let stored: Option<String> = redis.query(&["HGET", &record, "step:"]).await;
            heads.extend(stored.and_then(|stored| Some(stored.split_once(' ')?.1.to_owned())));
        }
        heads
    };
    check_out_through_faults(run, &shop, &redis.url(), heads).await.map(drop)
}

/// `heads` gives what the store has of each unfinished workflow: its count, `is_last` and its input.
/// Answers how many checkouts have each ending.
async fn check_out_through_faults(
    run: Run,
    shop: &Shop,
    store: &str,
    heads: impl AsyncFn() -> Vec<String>,
) -> Outcome<BTreeMap<&'static str, i64>> {
    let effects = "create table effects (kind text, checkout bigint, key text unique)";
    shop.server.execute(&format!("{effects}; update stock set remaining = {}", run.stock())).await;
    let ports = [Port::reserve(), Port::reserve()];
    let addresses = ports.each_ref().map(Port::address);
    let start = async |index: usize| {
        let arguments = [store.to_owned(), shop.server.url(), addresses[index].to_string()];
        Worker::spawn(Command::new(Worker::binary("checkout_server")).args(arguments)).await
    };
    let (mut workers, done, struck) =
        (vec![start(0).await, start(1).await], Cell::new(0), Cell::new(0));

    // The callers and the faults keep pace with each other.
    let due_at = |fault| fault * (run.checkouts - 200) / run.faults;
    let buy = async |order: usize| {
        while struck.get() < run.faults && order > due_at(struck.get()) + 100 {
            sleep(millis(5)).await;
        }
        let (path, first) = (format!("/{order}"), order % 2);
        if Rng::with_seed(order as u64).bool() {
            insist(addresses, first, &path, order).await;
        } else {
            // It never retries a request that was sent.
            while tokio::net::TcpStream::connect(addresses[first]).await.is_err() {
                sleep(millis(20)).await;
            }
            post(addresses[first], &path, order).await;
        }
        done.set(done.get() + 1);
    };
    let faults = async {
        let mut rng = Rng::with_seed(1);
        for fault in 0..run.faults {
            while done.get() < due_at(fault) {
                sleep(millis(5)).await;
            }
            if run.has_kills {
                kill_or_freeze(&mut workers, &mut rng, &start).await;
            } else {
                freeze(&workers[rng.usize(..2)], LONG_FREEZE).await;
            }
            struck.set(fault + 1);
        }
    };
    let callers = stream::iter(0..run.checkouts).for_each_concurrent(32, buy);
    within(secs(900), "the run ends", async { tokio::join!(callers, faults) }).await;

    let tickets = Client::connect(store).await?.queue::<()>("distlock.workflow.checkout");
    let is_idle = async || tickets.counts().await.is_ok_and(|left| left == QueueCounts::default());
    eventually_within(secs(120), "every workflow has ended", is_idle).await;

    let failed = heads().await;
    for head in &failed {
        let (_, order) = head.split_once(" true ").ok_or(format!("abandoned: {head}"))?;
        insist(addresses, 0, &format!("/{order}"), 0).await;
    }
    let endings = endings(shop).await?;
    let began: i64 = endings.values().sum();
    println!("{began} began, and {} failed in a last attempt: {endings:?}", failed.len());
    assert!(began as usize > run.checkouts * 2 / 3 && endings["refunded"] > 0);
    assert!(failed.len() <= if run.has_kills { run.faults } else { 0 });
    Ok(endings)
}

/// Fails if a checkout's effects are those of no ending, as they are if one has happened twice.
async fn endings(shop: &Shop) -> Outcome<BTreeMap<&'static str, i64>> {
    let effects = "
        select checkout, bool_or(kind = 'ended'),
            string_agg(kind, ' ' order by kind) filter (where kind not in ('began', 'ended'))
        from effects group by checkout";
    let mut endings = BTreeMap::new();
    for row in shop.server.execute(effects).await {
        let (order, has_ended): (i64, bool) = (row.get(0), row.get(1));
        let ending = match (has_ended, row.get(2)) {
            (true, Some("charge mail order ship" | "charge order ship")) => "sold",
            (true, Some("charge refund")) => "refunded",
            (true, Some("decline")) => "declined",
            (true, None) => "sold out",
            other => return Err(format!("checkout {order} has {other:?}").into()),
        };
        *endings.entry(ending).or_default() += 1;
    }
    Ok(endings)
}
