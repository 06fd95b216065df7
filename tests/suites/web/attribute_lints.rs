//! The attributes add no warning to a function that has none.

#![deny(warnings, clippy::pedantic)]

use async_trait::async_trait;
use axum::extract::Path;
use axum::response::IntoResponse;
use distlock::{Error, distributed_lock, idempotent};

use crate::support::memory;

type Number = Result<u8, Error>;

#[rustfmt::skip]
mod on_one_line {
    use super::{Number, async_trait, distributed_lock, idempotent};

    #[distributed_lock(key = "k")]
    pub async fn locked() -> Number { Ok(1) }

    #[idempotent(key = "k_<id>", scope = "once")]
    pub async fn once(id: u8) -> Number { Ok(id) }

    #[idempotent(key = "k_<id>", scope = "stacked")]
    #[distributed_lock(key = "k_<id>", detach)]
    pub async fn stacked(id: u8, _unused: String, _: String) -> Number { Ok(1) }

    #[async_trait]
    pub trait Shop { async fn sell(&self, id: u8, note: String) -> Number; }

    #[async_trait]
    impl Shop for () {
        #[idempotent(key = "k_<id>", scope = "sell")]
        #[distributed_lock(key = "k_<id>")]
        async fn sell(&self, id: u8, _: String) -> Number { Ok(1) }
    }
}

#[distributed_lock(key = ["a_<id>", "b_<id>"], ttl = "1m", wait = "500ms", detach)]
async fn handler(Path(id): Path<u8>) -> impl IntoResponse {
    id.to_string()
}

#[idempotent(key = "k_<id>", payload = (id, items), retain = "24h", scope = "sums")]
async fn with_an_item(id: u8, mut items: Vec<u8>) -> Number {
    const TIP: u8 = 1;
    items.push(TIP);
    Ok(items.iter().sum())
}

#[distributed_lock(key = "k", on_error = |_| ())]
async fn with_an_inner_attribute() {
    #![allow(unused_variables)]
    let unused = 1;
}

/// None of these spells a parameter.
#[distributed_lock(key = ["chat#general", "{tag}:jobs", "room_service", "jobs:room", "100%sure", "#room_<room>"])]
async fn with_constant_keys(room: u8) -> Number {
    Ok(room)
}

/// Its import of `idempotent` is in use, though the lock expands both.
mod lock_first {
    use distlock::{distributed_lock, idempotent};

    #[distributed_lock(key = "k_<id>")]
    #[idempotent(key = "k_<id>", scope = "lock first")]
    pub async fn stacked(id: u8, _: String) -> super::Number {
        Ok(id)
    }
}

#[tokio::test]
async fn they_all_run() -> Result<(), Error> {
    use on_one_line::{Shop, locked, once, stacked};

    let client = memory().await;
    assert_eq!(client.as_default(locked()).await?, 1);
    assert_eq!(client.as_default(once(1)).await?, 1);
    assert_eq!(client.as_default(stacked(1, String::new(), String::new())).await?, 1);
    assert_eq!(client.as_default(().sell(1, String::new())).await?, 1);
    assert_eq!(client.as_default(handler(Path(1))).await.into_response().status(), 200);
    assert_eq!(client.as_default(with_an_item(1, Vec::new())).await?, 1);
    assert_eq!(client.as_default(with_constant_keys(1)).await?, 1);
    assert_eq!(client.as_default(lock_first::stacked(1, String::new())).await?, 1);
    client.as_default(with_an_inner_attribute()).await;
    Ok(())
}
