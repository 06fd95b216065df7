//! Orders that start with `queue`, all on one queue. A delivery is kept under its text.
//!
//! | order | answer |
//! |---|---|
//! | `send TEXT [delay=]` | the id |
//! | `schedule KEY TEXT delay=` | the id |
//! | `recv [ttl=] [attempts=]` | `TEXT ATTEMPT ID` |
//! | `ack TEXT`, `retry TEXT delay=`, `fail TEXT ERROR` | `ok` |
//! | `cancel ID`, `unschedule KEY`, `resend ID`, `purge ID` | whether it did |
//! | `counts` | the four counts |
//! | `dead` | `ID JSON ATTEMPTS ERROR` for each dead letter, with commas between |

use distlock::{MessageId, Queue};

use crate::order::Order;
use crate::{Answer, Process, ok};

pub fn orders(process: &Process) -> Queue<String> {
    process.client.queue("orders")
}

pub async fn obey(process: &Process, order: Order) -> Answer {
    let mut queue = orders(process);
    if let Some(ttl) = order.time("ttl") {
        queue = queue.ttl(ttl);
    }
    if let Some(attempts) = order.number("attempts") {
        queue = queue.max_attempts(attempts);
    }
    let delay = order.time("delay");
    let delivery = || process.deliveries.take(order.word(1));
    let id = || order.word(1).parse::<MessageId>();
    match order.word(0) {
        "send" => {
            let text = order.word(1).to_owned();
            let id = match delay {
                Some(delay) => queue.send_after(&text, delay).await?,
                None => queue.send(&text).await?,
            };
            Ok(id.to_string())
        }
        "schedule" => {
            let (key, text) = (order.word(1), order.word(2).to_owned());
            Ok(queue.schedule(key, &text, delay.expect("a delay")).await?.to_string())
        }
        "unschedule" => Ok(queue.unschedule(order.word(1)).await?.to_string()),
        "recv" => {
            let delivery = queue.recv().await?;
            let text = delivery.message().clone();
            let answer = format!("{text} {} {}", delivery.attempt(), delivery.id());
            process.deliveries.put(&text, delivery);
            Ok(answer)
        }
        "ack" => delivery().ack().await.and(ok()),
        "retry" => delivery().retry_after(delay.expect("a delay")).await.and(ok()),
        "fail" => delivery().fail(order.word(2)).await.and(ok()),
        "cancel" => Ok(queue.cancel(&id()?).await?.to_string()),
        "resend" => Ok(queue.resend_dead_letter(&id()?).await?.to_string()),
        "purge" => Ok(queue.purge_dead_letter(&id()?).await?.to_string()),
        "counts" => {
            let distlock::QueueCounts { ready, delayed, in_flight, dead, .. } =
                queue.counts().await?;
            Ok(format!("ready={ready} delayed={delayed} in_flight={in_flight} dead={dead}"))
        }
        "dead" => {
            let letters = queue.dead_letters(None).await?.into_iter().map(|letter| {
                let json = String::from_utf8_lossy(&letter.payload);
                format!("{} {json} {} {}", letter.id, letter.attempts, letter.error)
            });
            Ok(letters.collect::<Vec<_>>().join(", "))
        }
        _ => order.unknown(),
    }
}
