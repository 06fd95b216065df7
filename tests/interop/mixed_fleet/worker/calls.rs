//! Orders that start with `once`: idempotent functions, whose result is `LABEL:ATTEMPT`.
//!
//! | order | answer |
//! |---|---|
//! | `call KEY [options]` | the result, or `declined` |
//! | `forget KEY` | whether there was a record |
//! | `function KEY`, `method KEY` | the result, under the scope that the release gave the attribute |
//! | `charges` | the label in each committed row of the table `charges`, sorted |
//!
//! A call has the options `payload=JSON`, `ttl=`, `wait=`, `max_size=`, `at_most_once`, `repeatable` and
//! `transactional`, and its work `gated`, `decline` and `nothing_done`. Transactional work adds a row to
//! `charges`, and in the same transaction sends the message `send=` or clears the timer `unschedule=`.

use distlock::{Error, idempotent};

use crate::order::Order;
#[cfg(feature = "released")]
use crate::released::Repeatable;
use crate::{Answer, Process, queue};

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
    let key = || order.word(1);
    match order.word(0) {
        "call" => call(process, key(), &order).await,
        "forget" => Ok(process.client.idempotent("charges", key()).forget().await?.to_string()),
        "function" => charge(process, key(), 100).await,
        "method" => process.charge(key()).await,
        "charges" => {
            let labels = sqlx::query_scalar::<_, String>("select label from charges order by 1");
            Ok(labels.fetch_all(process.pool()).await.expect("the table is read").join(" "))
        }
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
    if order.has("repeatable") {
        call = call.repeatable();
    }
    if order.has("transactional") {
        call = call.transactional();
    }
    let work = async {
        if order.has("transactional") {
            write(process, order).await?;
        }
        process.gate.pass(order).await;
        if order.has("nothing_done") {
            distlock::nothing_done();
        }
        if order.has("decline") { Err(Failure::Declined) } else { Ok(receipt(process)) }
    };
    match call.run(work).await {
        Ok(receipt) => Ok(receipt),
        Err(Failure::Declined) => Ok("declined".to_owned()),
        Err(Failure::Refused(error)) => Err(error),
    }
}

async fn write(process: &Process, order: &Order) -> Result<(), Error> {
    let mut transaction = distlock::transaction().await?;
    let insert = sqlx::query("insert into charges values ($1)").bind(&process.label);
    insert.execute(&mut *transaction).await.expect("the row is written");
    let orders = queue::orders(process);
    if let Some(text) = order.text("send") {
        orders.within(&mut transaction).send(&text.to_owned()).await?;
    }
    if let Some(key) = order.text("unschedule") {
        orders.within(&mut transaction).unschedule(key).await?;
    }
    Ok(())
}

#[cfg_attr(feature = "released", idempotent(key = "charge_<key>", payload = cents))]
#[cfg_attr(not(feature = "released"), idempotent(key = "charge_<key>", scope = "charge", payload = cents))]
async fn charge(process: &Process, key: &str, cents: u64) -> Answer {
    Ok(receipt(process))
}

impl Process {
    #[cfg_attr(feature = "released", idempotent(key = "charge_<key>"))]
    #[cfg_attr(
        not(feature = "released"),
        idempotent(key = "charge_<key>", scope = "Process::charge")
    )]
    async fn charge(&self, key: &str) -> Answer {
        Ok(receipt(self))
    }
}

pub fn receipt(process: &Process) -> String {
    format!("{}:{}", process.label, distlock::attempt().expect("an attempt").number())
}
