//! A process that takes locks on command. Its argument is the store's URL.
//!
//! | order | answer |
//! |---|---|
//! | `acquire NAME TTL_MILLIS` | the token, once it holds the lock |
//! | `set KEY VALUE` | `ok`, after writing through `if_held` |
//! | `release` | `ok` |
//! | `sections NAME TASKS EACH` | how many empty sections ran |
//! | `sell NAME TASKS EACH [URL]` | how many coupons it sold from the stock at the key `NAME`, on the server at `URL` |
//! | `clock` | its wall clock, in seconds since 1970 |
//!
//! A call that fails is answered with its `ErrorKind`.

use std::time::UNIX_EPOCH;

use distlock::{Client, Error, Guard};
use distlock_tests::{PATIENCE, connect_plainly, millis};
use futures_util::future::try_join_all;
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

struct Session {
    url: String,
    client: Client,
    guard: Option<Guard>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let url = std::env::args().nth(1).expect("the store's URL");
    let client = Client::builder(url.as_str()).timeout(PATIENCE).connect().await;
    let mut session = Session { url, client: client.expect("the client connects"), guard: None };
    println!("ready");
    let mut orders = BufReader::new(stdin()).lines();
    while let Some(order) = orders.next_line().await.expect("readable input") {
        match session.obey(&order).await {
            Ok(answer) => println!("{answer}"),
            Err(error) => println!("{:?}", error.kind()),
        }
    }
}

impl Session {
    async fn obey(&mut self, order: &str) -> Result<String, Error> {
        Ok(match order.split(' ').collect::<Vec<_>>()[..] {
            ["acquire", name, ttl] => {
                let lock = self.client.lock(name).ttl(millis(number(ttl))).wait_forever();
                self.guard.insert(lock.acquire().await?).token().to_string()
            }
            ["set", key, value] => {
                let guard = self.guard.as_ref().expect("a lock was acquired");
                guard.if_held::<()>(redis::pipe().set(key, value)).await?;
                "ok".to_owned()
            }
            ["release"] => {
                self.guard.take().expect("a lock was acquired").release().await?;
                "ok".to_owned()
            }
            ["sections", name, tasks, each] => {
                let section = async || {
                    tokio::task::yield_now().await;
                    true
                };
                self.contend(name, number(tasks), number(each), section).await?.to_string()
            }
            ["sell", name, tasks, each, ref data_url @ ..] => {
                let data = connect_plainly(data_url.first().unwrap_or(&self.url.as_str())).await;
                let section = async || sell_one(data.clone(), name).await;
                self.contend(name, number(tasks), number(each), section).await?.to_string()
            }
            ["clock"] => UNIX_EPOCH.elapsed().expect("a clock after 1970").as_secs().to_string(),
            _ => panic!("unknown order: {order}"),
        })
    }

    /// Runs `section` under the lock, `each` times in each task, and counts its successes.
    async fn contend(
        &self,
        name: &str,
        tasks: u64,
        each: u64,
        section: impl AsyncFn() -> bool,
    ) -> Result<u64, Error> {
        let lock = self.client.lock(name).wait_forever();
        let task = async || {
            let mut successes = 0;
            for _ in 0..each {
                successes += u64::from(lock.run(section()).await?);
            }
            Ok::<_, Error>(successes)
        };
        Ok(try_join_all((0..tasks).map(|_| task())).await?.into_iter().sum())
    }
}

/// A read and then a write, which oversells unless the lock excludes.
async fn sell_one(mut data: MultiplexedConnection, key: &str) -> bool {
    let stock: u64 = data.get(key).await.expect("the stock is read");
    if stock > 0 {
        let () = data.set(key, stock - 1).await.expect("the stock is written");
    }
    stock > 0
}

fn number(word: &str) -> u64 {
    word.parse().expect("a number")
}
