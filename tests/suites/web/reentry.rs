//! Attributes and layers that nest on one name.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::extract::{Path, State};
use axum::routing::post;
use axum::{Extension, Router};
use distlock::{Client, Error, ErrorKind, Lease, distributed_lock};
use distlock_tests::{Fixture, assert_fails, contract, is_taken};
use distlock_tower::LockLayer;

use crate::site::Site;
use crate::support::token;

contract!(
    a_nested_call_enters_with_the_same_token,
    nested_siblings_take_turns,
    a_spawned_task_does_not_enter,
    an_attribute_enters_the_lock_of_the_layers_around_it,
);

#[distributed_lock(key = "coupon_<id>", wait = "0s", client = client)]
async fn inner(client: Client, id: u64) -> Result<u64, Error> {
    Ok(token())
}

async fn a_nested_call_enters_with_the_same_token(store: &Fixture) {
    #[distributed_lock(key = "coupon_1", client = client)]
    async fn outer(client: &Client, rival: &Client) -> Result<(), Error> {
        assert_eq!(inner(client.clone(), 1).await?, token());
        let held = rival.inspect("coupon_1").await?.expect("the inner call released nothing");
        assert_eq!(held.holders[0].token, token());
        Ok(())
    }

    let (client, rival) = (store.client().await, store.client().await);
    outer(&client, &rival).await.unwrap();
    assert!(!is_taken(&rival, "coupon_1").await);
}

async fn nested_siblings_take_turns(store: &Fixture) {
    #[distributed_lock(key = "name")]
    async fn sibling(occupied: &AtomicBool) -> Result<(), Error> {
        assert!(!occupied.swap(true, Ordering::SeqCst));
        tokio::task::yield_now().await;
        occupied.store(false, Ordering::SeqCst);
        Ok(())
    }

    #[distributed_lock(key = "name")]
    async fn parent() -> Result<((), ()), Error> {
        let occupied = AtomicBool::new(false);
        tokio::try_join!(sibling(&occupied), sibling(&occupied))
    }

    store.client().await.as_default(parent()).await.unwrap();
}

async fn a_spawned_task_does_not_enter(store: &Fixture) {
    #[distributed_lock(key = "coupon_1", client = client)]
    async fn outer(client: Client) -> Result<(), Error> {
        assert_fails(tokio::spawn(inner(client, 1)).await.unwrap(), ErrorKind::Busy);
        Ok(())
    }

    outer(store.client().await).await.unwrap();
}

async fn an_attribute_enters_the_lock_of_the_layers_around_it(store: &Fixture) {
    async fn handler(id: Path<u64>, client: State<Client>, lease: Extension<Lease>) -> String {
        (inner(client.0, id.0).await.unwrap() == lease.token()).to_string()
    }

    let client = store.client().await;
    let layer = LockLayer::path::<u64>(client.clone(), "coupon_<id>").unwrap().wait(Duration::ZERO);
    let route = post(handler).route_layer(layer.clone()).route_layer(layer);
    let site = Site::axum(Router::new().route("/{id}", route).with_state(client.clone())).await;

    assert_eq!(site.post("/1").await.summary(), (200, "true"));
    assert!(!is_taken(&client, "coupon_1").await);
}
