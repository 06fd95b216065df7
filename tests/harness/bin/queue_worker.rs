//! A process that consumes a queue on command. Its arguments are the store's URL, the
//! queue's name and the TTL in milliseconds.
//!
//! | order | answer |
//! |---|---|
//! | `hold` | the attempt, once it has a message, which it keeps |
//! | `consume` | `ok`, after which it consumes until it is killed |
//! | `risk` | `ok`, after which it consumes eight at a time until the message `[0, 0]` ends it |
//!
//! `consume` needs one Redis server. It takes messages `[number, due time in µs]`. It counts them at the key `deliveries`, and
//! keeps each number's least lateness by the server's clock in the sorted set `lateness`.

use std::future::pending;

use distlock::{Client, Queue, Received};
use distlock_tests::{PATIENCE, connect_plainly, millis};
use redis::aio::MultiplexedConnection;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

const RECORD: &str = "local time = redis.call('TIME')
    redis.call('ZADD', KEYS[1], 'LT', time[1] * 1000000 + time[2] - ARGV[2], ARGV[1])
    redis.call('INCR', KEYS[2])";

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let [_, url, name, ttl] = &std::env::args().collect::<Vec<_>>()[..] else {
        panic!("give a URL, a name and a TTL");
    };
    let client = Client::builder(url.as_str()).timeout(PATIENCE).connect().await;
    let queue = client.expect("the client connects").queue(name);
    let queue = queue.ttl(millis(ttl.parse().expect("a TTL"))).max_attempts(u32::MAX);
    println!("ready");
    let (mut orders, mut held) = (BufReader::new(stdin()).lines(), Vec::new());
    while let Some(order) = orders.next_line().await.expect("readable input") {
        match &*order {
            "hold" => {
                let delivery = queue.recv().await.expect("a delivery");
                println!("{}", delivery.attempt());
                held.push(delivery);
            }
            "consume" => {
                tokio::spawn(consume(queue.clone(), connect_plainly(url).await));
                println!("ok");
            }
            "risk" => {
                tokio::spawn(risk(queue.clone().max_attempts(3)));
                println!("ok");
            }
            _ => panic!("unknown order: {order}"),
        }
    }
}

async fn consume(queue: Queue<[u64; 2]>, data: MultiplexedConnection) {
    let record = move |job: Received<[u64; 2]>| {
        let (mut data, mut command) = (data.clone(), redis::cmd("EVAL"));
        command.arg(&[RECORD, "2", "lateness", "deliveries"]).arg(job.message());
        async move { command.exec_async(&mut data).await }
    };
    queue.consume(32, pending::<()>(), record).await.expect("the options are valid");
}

async fn risk(queue: Queue<[u64; 2]>) {
    let handle = async |job: Received<[u64; 2]>| {
        // The poison acts once the others have been taken, and while they are still at work.
        tokio::time::sleep(millis(150)).await;
        if *job.message() == [0, 0] {
            std::process::exit(1);
        }
        tokio::time::sleep(millis(150)).await;
        Ok::<_, String>(())
    };
    queue.consume(8, pending::<()>(), handle).await.expect("the options are valid");
}
