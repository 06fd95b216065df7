//! Orders that start with `lock`. `NAMES` has commas between. A lock's options are `read`,
//! `permits=`, `ttl=`, `wait=` (for ever unless given), `fixed` and `at_least=`.
//!
//! | order | answer |
//! |---|---|
//! | `acquire NAMES [options]` | the token |
//! | `try NAMES [options]` | `taken`, or `free` after a release |
//! | `release NAMES` | `ok` |
//! | `is_held NAMES` | `true` or `false` |
//! | `lost NAMES` | `ok`, once the lease has ended |
//! | `write NAME` | `ok`, after setting `{NAME}:data` through `if_held`; on PostgreSQL, if the store lists the lease |
//! | `fence NAME [gated]` | `ok`, after committing a fenced transaction, or `aborted` |
//! | `holders NAME` | `LABEL:TOKEN` for each, sorted |
//! | `waiting NAME` | how many clients wait |
//! | `held` | the names of all held locks |
//! | `force NAME` | whether it was held |
//! | `seat ROW NUMBER [gated]` | `ok`, from a function under the attribute |

use distlock::{Client, Lease, Lock, distributed_lock, redis};

use crate::order::Order;
use crate::{Answer, Process, ok};

pub async fn obey(process: &Process, order: Order) -> Answer {
    let Process { client, guards, .. } = process;
    let lease = || guards.look(order.word(1), |guard| Lease::clone(guard));
    match order.word(0) {
        "acquire" => {
            let guard = describe(client, &order).acquire().await?;
            let token = guard.token();
            guards.put(order.word(1), guard);
            Ok(token.to_string())
        }
        "try" => match describe(client, &order).try_acquire().await? {
            Some(guard) => guard.release().await.map(|()| "free".to_owned()),
            None => Ok("taken".to_owned()),
        },
        "release" => guards.take(order.word(1)).release().await.and(ok()),
        "is_held" => Ok(lease().is_held().to_string()),
        "lost" => {
            lease().lost().await;
            ok()
        }
        // PostgreSQL has no `if_held`, and only an exclusive lock can fence.
        "write" if process.pool.is_some() => {
            let mut holders =
                client.inspect(order.word(1)).await?.into_iter().flat_map(|l| l.holders);
            let is_listed = holders.any(|holder| holder.token == lease().token());
            Ok(if is_listed { "ok" } else { "Lost" }.to_owned())
        }
        "write" => {
            let key = format!("{{{}}}:data", order.word(1));
            lease().if_held::<()>(redis::pipe().set(key, &process.label)).await.and(ok())
        }
        "fence" => {
            let mut transaction = process.pool().begin().await.expect("a transaction");
            lease().fence(&mut transaction).await?;
            process.gate.pass(&order).await;
            Ok(transaction.commit().await.map_or("aborted", |()| "ok").to_owned())
        }
        "holders" => {
            let holders = client.inspect(order.word(1)).await?.into_iter().flat_map(|l| l.holders);
            let mut holders: Vec<_> = holders.map(|h| format!("{}:{}", h.label, h.token)).collect();
            holders.sort();
            Ok(holders.join(" "))
        }
        "waiting" => Ok(client.inspect(order.word(1)).await?.map_or(0, |l| l.waiting).to_string()),
        "held" => {
            let names: Vec<_> = client.held().await?.into_iter().map(|lock| lock.name).collect();
            Ok(names.join(" "))
        }
        "force" => Ok(client.force_release(order.word(1)).await?.to_string()),
        "seat" => book(order.word(1), order.word(2), process, &order).await,
        _ => order.unknown(),
    }
}

/// The lock whose names are the order's second word.
pub fn describe(client: &Client, order: &Order) -> Lock {
    let names = order.word(1);
    let mut lock = match order.number("permits") {
        _ if names.contains(',') => client.lock_all(names.split(',')),
        _ if order.has("read") => client.read_lock(names),
        Some(permits) => client.semaphore(names, permits),
        None => client.lock(names),
    };
    if let Some(ttl) = order.time("ttl") {
        lock = lock.ttl(ttl);
    }
    if let Some(time) = order.time("at_least") {
        lock = lock.hold_at_least(time);
    }
    if order.has("fixed") {
        lock = lock.renew(false);
    }
    match order.time("wait") {
        Some(wait) => lock.wait(wait),
        None => lock.wait_forever(),
    }
}

#[distributed_lock(key = "seat_<row>_<number>", wait = "0s")]
async fn book(row: &str, number: &str, process: &Process, order: &Order) -> Answer {
    process.gate.pass(order).await;
    ok()
}
