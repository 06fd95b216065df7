//! What the layer does when a caller goes away, with axum and with plain hyper.

use std::convert::Infallible;

use axum::Router;
use axum::http::Response;
use axum::routing::post;
use distlock::Client;
use distlock_tests::{Rig, is_taken, pass_through};
use distlock_tower::LockLayer;
use tower::{Layer, service_fn};

use crate::site::Site;
use crate::support::{Gate, memory};

/// An axum and a hyper server, whose handlers pass a gate under the lock `coupon_1`.
async fn gated_sites(client: &Client) -> [(Site, Gate); 2] {
    let [axum_gate, hyper_gate] = [Gate::default(), Gate::default()];

    let gate = axum_gate.clone();
    let layer = LockLayer::path::<u64>(client.clone(), "coupon_<id>").unwrap().wait_forever();
    let route = post(async move || gate.pass().await).route_layer(layer);
    let axum = Site::axum(Router::new().route("/{id}", route)).await;

    let gate = hyper_gate.clone();
    let layer = LockLayer::from_fn(client.clone(), |parts| {
        parts.uri.path().strip_prefix('/').map(|id| format!("coupon_{id}"))
    });
    let hyper = Site::hyper(layer.wait_forever().layer(service_fn(move |_| {
        let gate = gate.clone();
        async move {
            gate.pass().await;
            Ok::<_, Infallible>(Response::new(String::new()))
        }
    })));

    [(axum, axum_gate), (hyper.await, hyper_gate)]
}

#[tokio::test]
async fn a_disconnect_does_not_tear_the_critical_section() {
    let client = memory().await;
    for (site, gate) in gated_sites(&client).await {
        let request = site.start("/1");
        gate.until_reached().await;

        site.disconnect(request).await;

        assert!(is_taken(&client, "coupon_1").await);
        gate.open();
        pass_through(&client, "coupon_1").await;
        assert!(gate.was_passed());
    }
}

#[tokio::test]
async fn a_request_that_is_dropped_while_waiting_leaves_the_line() {
    let rig = Rig::start().await;
    let (client, rival) = (rig.direct_client().await, rig.direct_client().await);
    for (site, gate) in gated_sites(&client).await {
        let taken = rival.lock("coupon_1").acquire().await.unwrap();
        let request = site.start("/1");
        rig.until_queued("coupon_1", 1).await;

        site.disconnect(request).await;

        rig.until_queued("coupon_1", 0).await;
        taken.release().await.unwrap();
        pass_through(&client, "coupon_1").await;
        assert!(!gate.was_reached());
    }
}

#[tokio::test]
async fn a_request_that_stays_is_served_in_its_turn() {
    let rig = Rig::start().await;
    let (client, rival) = (rig.direct_client().await, rig.direct_client().await);
    for (site, gate) in gated_sites(&client).await {
        gate.open();
        let taken = rival.lock("coupon_1").acquire().await.unwrap();
        let request = site.start("/1");
        rig.until_queued("coupon_1", 1).await;
        assert!(!gate.was_reached());

        taken.release().await.unwrap();

        assert_eq!(request.await.unwrap().status, 200);
        assert!(!rig.has_lock("coupon_1").await, "the release comes before the response");
    }
}
