//! `http VARIANT LOCK_PORT DATA_PORT NAMES MILLIS`: the lock taken by hand, by the attribute or by
//! the layer, under 64 connections that claim `NAMES` coupons.

use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Result, ensure};
use axum::Router;
use axum::extract::{Path, State};
use axum::http::{Request, Response, StatusCode};
use axum::routing::post;
use axum::serve::ListenerExt;
use distlock::redis::AsyncCommands;
use distlock::redis::aio::MultiplexedConnection;
use distlock::{Client, distributed_lock};
use distlock_tower::LockLayer;
use http_body_util::BodyExt;
use hyper::client::conn::http1;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::shared::{Order, Stores, TTL, Turns, in_tasks, rate, section};

pub const CONNECTIONS: usize = 64;

#[derive(Clone)]
struct Shop {
    locks: Client,
    data: MultiplexedConnection,
}

async fn unguarded(Path(id): Path<u64>, State(mut shop): State<Shop>) -> StatusCode {
    section(&mut shop.data, &format!("count-{id}"))
        .await
        .map_or(StatusCode::BAD_GATEWAY, |()| StatusCode::OK)
}

async fn by_hand(Path(id): Path<u64>, shop: State<Shop>) -> Result<StatusCode, distlock::Error> {
    let guard = shop.locks.lock(format!("coupon_{id}")).ttl(TTL).acquire().await?;
    let status = unguarded(Path(id), shop).await;
    guard.release().await?;
    Ok(status)
}

#[distributed_lock(key = "coupon_<id>", ttl = "10s", client = shop.locks)]
async fn annotated(Path(id): Path<u64>, shop: State<Shop>) -> StatusCode {
    unguarded(Path(id), shop).await
}

pub async fn claims(mut order: Order, stores: &mut Stores) -> Result<Value> {
    let variant: String = order.next()?;
    let (locks, mut data) =
        (stores.distlock(order.next()?).await?, stores.plain(order.next()?).await?);
    let (names, duration): (usize, _) = (order.next()?, order.millis()?);
    let layer = LockLayer::path::<u64>(locks.clone(), "coupon_<id>")?.ttl(TTL);
    let app = Router::new()
        .route("/hand/{id}", post(by_hand))
        .route("/attribute/{id}", post(annotated))
        .route("/layer/{id}", post(unguarded).route_layer(layer))
        .with_state(Shop { locks, data: data.clone() });
    let (address, _server) = serve(app).await?;

    let end = Instant::now() + duration;
    let claim = |index| {
        let path = format!("/{variant}/{}", index % names);
        async move {
            let mut caller = Caller::connect(address).await?;
            let mut turns = Turns::until(end);
            while turns.another() {
                caller.send(Request::post(&path).body(String::new())?).await?;
            }
            Ok(turns)
        }
    };
    let turns = in_tasks((0..CONNECTIONS).map(claim)).await?;
    let keys: Vec<String> = (0..names).map(|id| format!("count-{id}")).collect();
    let counted: u64 = data.mget::<_, Vec<u64>>(keys).await?.into_iter().sum();
    ensure!(counted == turns.iter().map(|turns| turns.all).sum::<u64>(), "an update was lost");
    Ok(json!({ "rate": rate(&turns, duration) }))
}

/// Serves until the set is dropped.
pub async fn serve(app: Router) -> Result<(SocketAddr, JoinSet<()>)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (address, mut server) = (listener.local_addr()?, JoinSet::new());
    let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
    server.spawn(async { _ = axum::serve(listener, app).await });
    Ok((address, server))
}

pub struct Caller(http1::SendRequest<String>);

impl Caller {
    pub async fn connect(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let (sender, connection) = http1::handshake(hyper_util::rt::TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    pub async fn send(&mut self, request: Request<String>) -> Result<Response<()>> {
        self.0.ready().await?;
        let (parts, body) = self.0.send_request(request).await?.into_parts();
        body.collect().await?;
        ensure!(parts.status.is_success(), "the server answered {}", parts.status);
        Ok(Response::from_parts(parts, ()))
    }
}
