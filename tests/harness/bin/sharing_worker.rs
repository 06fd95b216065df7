//! A process that takes shared locks and several names on command. Its arguments are the store's
//! URL and the key prefix. Its leases last one second.
//!
//! | order | answer |
//! |---|---|
//! | `read NAME` | `ok`, once it holds the lock as a reader, which it keeps |
//! | `permit NAME PERMITS` | `ok`, once it holds a permit, which it keeps |
//! | `transfer SEED COUNT` | how many leases it lost, after `COUNT` transfers in each of four tasks |
//!
//! A transfer moves money between two of the keys `account_0` to `account_9` on one Redis server,
//! and counts itself at the key `transfers`.

use std::time::Duration;

use distlock::{Client, Error, ErrorKind};
use distlock_tests::{PATIENCE, connect_plainly, secs};
use fastrand::Rng;
use futures_util::future::join_all;
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

const TTL: Duration = secs(1);

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let [_, url, prefix] = &std::env::args().collect::<Vec<_>>()[..] else {
        panic!("give a URL and a prefix");
    };
    let client = Client::builder(url.as_str()).prefix(prefix).timeout(PATIENCE).connect().await;
    let client = client.expect("the client connects");
    println!("ready");
    let (mut orders, mut guards) = (BufReader::new(stdin()).lines(), Vec::new());
    while let Some(order) = orders.next_line().await.expect("readable input") {
        let lock = match order.split(' ').collect::<Vec<_>>()[..] {
            ["read", name] => client.read_lock(name),
            ["permit", name, permits] => client.semaphore(name, permits.parse().expect("permits")),
            ["transfer", seed, count] => {
                let mut random = Rng::with_seed(seed.parse().expect("a seed"));
                let (data, count) = (connect_plainly(url).await, count.parse().expect("a count"));
                let tasks = (0..4).map(|_| transfers(&client, &data, random.fork(), count));
                println!("{}", join_all(tasks).await.into_iter().sum::<u64>());
                continue;
            }
            _ => panic!("unknown order: {order}"),
        };
        guards.push(lock.ttl(TTL).acquire().await.expect("the lock is granted"));
        println!("ok");
    }
}

/// Returns how many of the transfers lost their lease.
async fn transfers(
    client: &Client,
    data: &MultiplexedConnection,
    mut random: Rng,
    count: u64,
) -> u64 {
    let mut lost = 0;
    for _ in 0..count {
        let from = random.u8(..10);
        let accounts = [from, (from + random.u8(1..10)) % 10].map(|id| format!("account_{id}"));
        let lock = client.lock_all(&accounts).ttl(TTL).wait_forever();
        match lock.run(transfer(data.clone(), &accounts, random.i64(1..100))).await.flatten() {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::Lost => lost += 1,
            Err(error) => panic!("a transfer failed: {error}"),
        }
    }
    lost
}

/// A read and then a write, which changes the total unless the lock excludes.
async fn transfer(
    mut data: MultiplexedConnection,
    accounts @ [from, to]: &[String; 2],
    amount: i64,
) -> Result<(), Error> {
    let (payer, payee): (i64, i64) = data.mget(accounts).await.expect("the balances are read");
    let mut write = redis::pipe();
    write.set(from, payer - amount).set(to, payee + amount).incr("transfers", 1);
    distlock::current().expect("the accounts are locked").if_held(&write).await
}
