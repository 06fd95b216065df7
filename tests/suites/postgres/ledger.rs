//! Exactly once, between real processes, through kills, freezes, cut connections and a failover.

use std::cell::Cell;

use distlock_tests::{Port, Postgres, Proxy, Then, Worker, eventually, millis, secs, within};
use fastrand::Rng;
use futures_util::StreamExt;
use futures_util::future::join_all;
use tokio::process::Command;
use tokio::time::sleep;

use crate::callers::{KILLS_AND_FREEZES, insist, kill_or_freeze};
use crate::support::{Outcome, Shop};

const KEYS: usize = 10_000;
const CALLERS: usize = 5;

#[tokio::test]
async fn every_key_is_one_row_and_one_message_through_every_fault() -> Outcome {
    let Shop { mut server, .. } = Shop::open().await?;
    let (mut standby, proxy) = (Some(server.add_standby().await), Proxy::start(server.address()));
    let ports = [Port::reserve(), Port::reserve()];
    let addresses = ports.each_ref().map(Port::address);
    let start = async |index: usize| {
        let arguments = [Postgres::url_at(proxy.address()), addresses[index].to_string()];
        Worker::spawn(Command::new(Worker::binary("ledger_server")).args(arguments)).await
    };
    let (mut workers, done) = (vec![start(0).await, start(1).await], Cell::new(0));

    let pay = async |key: usize| {
        let bodies =
            join_all((0..CALLERS).map(|caller| insist(addresses, caller, "/ledger", key))).await;
        assert!(bodies.iter().all(|body| *body == bodies[0]), "key {key}: {bodies:?}");
        done.set(done.get() + 1);
        format!("{key} {}", bodies[0])
    };
    let payments =
        futures_util::stream::iter(0..KEYS).map(pay).buffer_unordered(48).collect::<Vec<_>>();

    let faults = async {
        let mut rng = Rng::with_seed(1);
        for fault in 0..KILLS_AND_FREEZES {
            while done.get() < fault * (KEYS - 1000) / KILLS_AND_FREEZES {
                sleep(millis(5)).await;
            }
            assert!(done.get() < KEYS, "the load ended at fault {fault}");
            kill_or_freeze(&mut workers, &mut rng, &start).await;
            match fault % 10 {
                0 => proxy.cut_all(),
                5 => proxy.drop_reply_to("COMMIT", Then::StaySilent),
                _ => proxy.drop_reply_to("COMMIT", Then::Cut),
            }
            if let Some((heir, link)) = standby.take_if(|_| fault == KILLS_AND_FREEZES / 2) {
                let end = "select count(pg_terminate_backend(pid)) from pg_stat_activity \
                           where wait_event = 'SyncRep' and query = 'COMMIT'";
                eventually("a commit is ended while it waits for the standby", async || {
                    link.heal();
                    sleep(millis(200)).await;
                    link.silence();
                    sleep(millis(50)).await;
                    server.number(end).await > 0
                })
                .await;
                link.refuse();
                // Its callers retry meanwhile, and must not be told of it.
                sleep(secs(2)).await;
                server.fail_over_to(heir).await;
            }
        }
    };
    let (mut told, ()) =
        within(secs(900), "the run ends", async { tokio::join!(payments, faults) }).await;

    let booked = server.execute("select key || ' row ' || id || '.' from ledger").await;
    let mut booked: Vec<String> = booked.iter().map(|row| sqlx::Row::get(row, 0)).collect();
    told.sort();
    booked.sort();
    assert!(
        booked == told,
        "{} rows for {KEYS} keys, or other rows than the callers were told",
        booked.len()
    );
    for count in ["count(*)", "count(distinct payload)"] {
        assert_eq!(
            server.number(&format!("select {count} from distlock.messages")).await,
            KEYS as i64
        );
    }
    let retried = server.number("select count(*) from distlock.results where attempt > 1").await;
    println!(
        "{retried} keys took several attempts, and {} replies to COMMIT were lost",
        proxy.dropped_replies()
    );
    assert!(retried > 0 && proxy.dropped_replies() > 0);
    Ok(())
}
