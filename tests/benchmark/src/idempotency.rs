//! `idempotency VARIANT PORT first|replay MILLIS`: 64 connections, each one user, that send payments
//! with a new key each time or with one key again and again.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use anyhow::{Result, ensure};
use axum::Router;
use axum::http::Request;
use axum::http::header::{CONTENT_TYPE, COOKIE, SET_COOKIE};
use axum::routing::post;
use axum_idempotent::{IdempotentLayer, IdempotentOptions};
use distlock_tower::{IdempotencyLayer, Scope};
use fred::prelude::{ClientLike, Config, ConnectionConfig};
use ruts::store::redis::RedisStore;
use ruts::{CookieOptions, Session, SessionLayer};
use serde_json::{Value, json};

use crate::http::{CONNECTIONS, Caller, serve};
use crate::shared::{Order, Stores, Turns, in_tasks, rate, url};

type PeerStore = RedisStore<fred::clients::Client>;

/// axum-idempotent, as its README sets it up. It covers only requests that have a session.
async fn with_peer(payments: Router, port: u16) -> Result<(Router, fred::clients::Client)> {
    let mut connection = ConnectionConfig::default();
    connection.tcp.nodelay = Some(true);
    let client =
        fred::clients::Client::new(Config::from_url(&url(port))?, None, Some(connection), None);
    client.init().await?;
    let store = Arc::new(RedisStore::new(Arc::new(client.clone())).await?);
    let options =
        IdempotentOptions::default().use_idempotency_key_header(Some("Idempotency-Key"), true);
    let log_in = async |session: Session<PeerStore>| {
        let hour = ruts::store::Ttl::new(3600).expect("an hour is a valid TTL");
        session.set("user", &1, hour, None).await.expect("the session is stored");
    };
    let app = payments
        .layer(IdempotentLayer::<PeerStore>::new(options))
        .route("/login", post(log_in))
        .layer(SessionLayer::new(store).with_cookie_options(CookieOptions::build().name("session")))
        .layer(tower_cookies::CookieManagerLayer::new());
    Ok((app, client))
}

pub async fn payments(mut order: Order, stores: &mut Stores) -> Result<Value> {
    let (variant, port): (String, u16) = (order.next()?, order.next()?);
    let (replays, duration) = (order.next::<String>()? == "replay", order.millis()?);
    let charges = Arc::new(AtomicU64::new(0));
    let counter = charges.clone();
    let charge = async move |_: String| {
        format!(r#"{{"charge":{}}}"#, counter.fetch_add(1, Ordering::Relaxed))
    };
    let app = Router::new().route("/payments", post(charge));
    let (app, peer) = if variant == "distlock" {
        let log_in = async || [(SET_COOKIE, format!("session={}", uuid::Uuid::new_v4()))];
        let layer = IdempotencyLayer::new(stores.distlock(port).await?, Scope::header(COOKIE));
        (app.layer(layer).route("/login", post(log_in)), None)
    } else {
        let (app, client) = with_peer(app, port).await?;
        (app, Some(client))
    };
    let (address, _server) = serve(app).await?;

    let end = Instant::now() + duration;
    let pay = |_| async move {
        let mut caller = Caller::connect(address).await?;
        let login = caller.send(Request::post("/login").body(String::new())?).await?;
        let cookie =
            login.headers()[SET_COOKIE].to_str()?.split(';').next().unwrap_or_default().to_owned();
        let mut turns = Turns::until(end);
        while turns.another() {
            let key = if replays { 0 } else { turns.all };
            let head =
                Request::post("/payments").header(COOKIE, &cookie).header("idempotency-key", key);
            let body = r#"{"amount":100,"currency":"EUR","card":"tok_4242"}"#.to_owned();
            caller.send(head.header(CONTENT_TYPE, "application/json").body(body)?).await?;
        }
        Ok(turns)
    };
    let turns = in_tasks((0..CONNECTIONS).map(pay)).await?;
    let keys = if replays { CONNECTIONS as u64 } else { turns.iter().map(|turns| turns.all).sum() };
    ensure!(charges.load(Ordering::Relaxed) == keys, "{variant} did not charge once for each key");
    if let Some(client) = peer {
        client.quit().await?;
    }
    Ok(json!({ "rate": rate(&turns, duration) }))
}
