//! Orders that start with `once`: idempotent functions, whose result is `LABEL:ATTEMPT`.
//!
//! | order | answer |
//! |---|---|
//! | `call KEY [payload=JSON] [ttl=] [wait=] [max_size=] [at_most_once] [gated] [decline]` | the result, or `declined` |
//! | `forget KEY` | whether there was a record |
//! | `function KEY`, `method KEY` | the result, under the attribute's own scope |

use distlock::{Error, idempotent};

use crate::order::Order;
use crate::{Answer, Process};

enum Failure {
    Declined,
    Refused(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

pub async fn obey(process: &Process, order: Order) -> Answer {
    let key = order.word(1);
    match order.word(0) {
        "call" => call(process, key, &order).await,
        "forget" => Ok(process.client.idempotent("charges", key).forget().await?.to_string()),
        "function" => charge(process, key, 100).await,
        "method" => process.charge(key).await,
        _ => order.unknown(),
    }
}

async fn call(process: &Process, key: &str, order: &Order) -> Answer {
    let mut call = process.client.idempotent("charges", key);
    if let Some(json) = order.text("payload") {
        call = call.payload(&serde_json::from_str::<serde_json::Value>(json).expect("JSON"));
    }
    if let Some(ttl) = order.time("ttl") {
        call = call.ttl(ttl);
    }
    if let Some(wait) = order.time("wait") {
        call = call.wait(wait);
    }
    if let Some(bytes) = order.number("max_size") {
        call = call.max_result_size(bytes as usize);
    }
    if order.has("at_most_once") {
        call = call.at_most_once();
    }
    let work = async {
        process.gate.pass(order).await;
        if order.has("decline") { Err(Failure::Declined) } else { Ok(receipt(process)) }
    };
    match call.run(work).await {
        Ok(receipt) => Ok(receipt),
        Err(Failure::Declined) => Ok("declined".to_owned()),
        Err(Failure::Refused(error)) => Err(error),
    }
}

#[idempotent(key = "charge_<key>", payload = cents)]
async fn charge(process: &Process, key: &str, cents: u64) -> Answer {
    Ok(receipt(process))
}

impl Process {
    #[idempotent(key = "charge_<key>")]
    async fn charge(&self, key: &str) -> Answer {
        Ok(receipt(self))
    }
}

pub fn receipt(process: &Process) -> String {
    format!("{}:{}", process.label, distlock::attempt().expect("an attempt").number())
}
