//! `arrive VARIANT LOCK_PORT DATA_PORT RATE MILLIS`: requests come at random times, RATE a second on
//! average, whether or not the earlier ones have ended.
//!
//! With a data port, each runs the critical section under one name. With 0, each takes a name that was
//! never used. A request's time counts from when it was due, so a stall shows in all that it delays.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::locks::Locker;
use crate::shared::{Order, Stores, section};

pub async fn arrive(mut order: Order, stores: &mut Stores) -> Result<Value> {
    let (variant, lock_port, data_port): (String, u16, u16) =
        (order.next()?, order.next()?, order.next()?);
    let (rate, duration): (f64, _) = (order.next()?, order.millis()?);
    let locker = Locker::of(&variant, lock_port, stores).await?;
    let data = if data_port == 0 { None } else { Some(stores.plain(data_port).await?) };
    let request = move |due: Instant| {
        let (locker, mut data) = (locker.clone(), data.clone());
        let name =
            if data.is_some() { format!("{variant}-hot") } else { Uuid::new_v4().to_string() };
        async move {
            let work = async {
                let Some(data) = &mut data else { return Ok(()) };
                section(data, "count").await
            };
            locker.run(&name, work).await?;
            anyhow::Ok(due.elapsed().as_micros() as u64)
        }
    };
    // On a thread, because Tokio's timers tick only once a millisecond.
    let runtime = tokio::runtime::Handle::current();
    let requests = tokio::task::spawn_blocking(move || {
        let (mut due, mut requests) = (Instant::now(), Vec::new());
        let end = due + duration;
        while due < end {
            due += Duration::from_secs_f64(-(1.0 - fastrand::f64()).ln() / rate);
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            requests.push(runtime.spawn(request(due)));
        }
        requests
    });
    let times = try_join_all(requests.await?).await?.into_iter().collect::<Result<Vec<_>>>()?;
    Ok(json!({ "times_us": times }))
}
