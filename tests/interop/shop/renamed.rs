//! A project whose only dependencies are Tokio, and distlock under the name `locks`.

use locks::{Client, Error, distributed_lock, idempotent};

#[idempotent(key = "charge_<order>", scope = "charges", payload = cents)]
#[distributed_lock(key = "order_<order>", ttl = "10s", on_lost = "continue")]
async fn charge(order: u64, cents: u64) -> Result<Option<u64>, Error> {
    Ok(locks::current().map(|lease| lease.token()))
}

#[tokio::test]
async fn both_attributes_work() {
    Client::connect("memory://").await.unwrap().install().unwrap();
    let token = charge(1, 100).await.unwrap();
    assert!(token.is_some());
    assert_eq!(charge(1, 100).await.unwrap(), token);
}
