//! Which lock `LockLayer::path` takes for a request.

use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::routing::{MethodRouter, post};
use distlock::Client;
use distlock_tower::LockLayer;

use crate::site::Site;
use crate::support::{held_names, memory};

/// A handler that answers with the names of the held locks.
fn names(client: &Client) -> MethodRouter {
    let handler = async |State(client): State<Client>| held_names(&client).await.join(" ");
    post(handler).with_state(client.clone())
}

#[tokio::test]
async fn every_spelling_of_a_number_is_one_lock() {
    let client = memory().await;
    let layer = LockLayer::path::<u64>(client.clone(), "coupon_<id>").unwrap().wait(Duration::ZERO);
    let route = names(&client).route_layer(layer);
    let site = Site::axum(Router::new().route("/coupons/{id}", route)).await;

    for path in ["/coupons/100", "/coupons/0100", "/coupons/+100", "/coupons/%3100"] {
        assert_eq!(site.post(path).await.summary(), (200, "coupon_100"));
    }
    let _taken = client.lock("coupon_100").acquire().await.unwrap();
    assert_eq!(site.post("/coupons/0100").await.status, 429);
    assert_eq!(site.post("/coupons/101").await.status, 200);
}

#[tokio::test]
async fn a_tuple_is_in_the_routes_order_and_placeholders_go_by_name() {
    let client = memory().await;
    let locked = |template| {
        let layer = LockLayer::path::<(String, u64)>(client.clone(), template).unwrap();
        names(&client).route_layer(layer)
    };
    let shop = Router::new()
        .route("/both/{id}", locked("<id>@<shop>"))
        .route("/one/{id}", locked("coupon_<id>"));
    let site = Site::axum(Router::new().nest("/{shop}", shop)).await;

    assert_eq!(site.post("/007/both/007").await.summary(), (200, "7@007"));
    assert_eq!(site.post("/007/one/007").await.summary(), (200, "coupon_7"));
}

#[tokio::test]
async fn several_templates_are_held_together() {
    let client = memory().await;
    let layer = LockLayer::path::<(u8, u8)>(client.clone(), ["account_<from>", "account_<to>"]);
    let route = names(&client).route_layer(layer.unwrap());
    let site = Site::axum(Router::new().route("/{from}/{to}", route)).await;

    assert_eq!(site.post("/2/1").await.summary(), (200, "account_1 account_2"));
    assert_eq!(site.post("/1/01").await.summary(), (200, "account_1"));
}

#[tokio::test]
async fn a_parameter_that_makes_no_name_is_a_400() {
    let client = memory().await;
    let number = LockLayer::path::<u8>(client.clone(), "<id>").unwrap();
    let text = LockLayer::path::<String>(client.clone(), "<id>").unwrap();
    let router = Router::new()
        .route("/number/{id}", names(&client).route_layer(number))
        .route("/text/{id}", names(&client).route_layer(text));
    let site = Site::axum(router).await;

    for path in ["/number/x", "/number/256", "/text/%FF", &format!("/text/{}", "x".repeat(1025))] {
        site.post(path).await.assert_problem(400);
    }
}

#[tokio::test]
async fn a_layer_that_does_not_fit_its_route_is_a_500() {
    let client = memory().await;
    let layer = LockLayer::path::<u64>(client.clone(), "coupon_<id>").unwrap();
    let route = names(&client).route_layer(layer.clone());
    let router = Router::new()
        .route("/renamed/{coupon}", route.clone())
        .route("/two/{shop}/{id}", route.clone())
        .route("/none", route);
    let site = Site::axum(router).await;
    for path in ["/renamed/1", "/two/1/1", "/none"] {
        site.post(path).await.assert_problem(500);
    }

    // Around the router, no route has been matched yet.
    let router = Router::new().route("/{id}", names(&client));
    let site = Site::hyper(tower::Layer::layer(&layer, router)).await;
    site.post("/1").await.assert_problem(500);
}
