//! A layer can take its lock as a reader, or by a permit.

use axum::Router;
use axum::routing::post;
use distlock_tests::millis;
use distlock_tower::LockLayer;

use crate::site::Site;
use crate::support::memory;

async fn site(layer: LockLayer) -> Site {
    let route = post(async || "done").route_layer(layer.wait(millis(0)));
    Site::axum(Router::new().route("/", route)).await
}

#[tokio::test]
async fn read_shares_with_readers_and_not_with_a_writer() {
    let client = memory().await;
    let site = site(LockLayer::from_fn(client.clone(), |_| Some("catalog")).read()).await;

    let reader = client.read_lock("catalog").acquire().await.unwrap();
    assert_eq!(site.post("/").await.summary(), (200, "done"));
    reader.release().await.unwrap();
    let _writer = client.lock("catalog").acquire().await.unwrap();
    site.post("/").await.assert_problem(429);
}

#[tokio::test]
async fn permits_bound_the_requests() {
    let client = memory().await;
    let site = site(LockLayer::from_fn(client.clone(), |_| Some("exports")).permits(2)).await;

    let _first = client.semaphore("exports", 2).acquire().await.unwrap();
    assert_eq!(site.post("/").await.summary(), (200, "done"));
    let _second = client.semaphore("exports", 2).acquire().await.unwrap();
    site.post("/").await.assert_problem(429);
}
