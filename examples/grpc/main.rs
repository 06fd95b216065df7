//! Both layers on a tonic server: ten withdrawals at once, each sent twice, and each made once.
//!
//! ```text
//! cargo run --example grpc
//! ```
//!
//! The messages and the routing are written by hand so that the example needs no `protoc`. With
//! generated code, put `add_service` in place of `add_routes`.

use std::collections::{BTreeMap, HashMap};
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::http::uri::PathAndQuery;
use axum::routing::post;
use distlock::Client;
use distlock_examples::{Outcome, finish};
use distlock_tower::{IdempotencyLayer, LockLayer, Scope};
use prost::Message;
use tokio::task::JoinSet;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Request, Response, Status};
use tonic_prost::ProstCodec;

const WITHDRAW: &str = "/bank.Bank/Withdraw";
static BALANCE: AtomicU64 = AtomicU64::new(1000);

#[derive(Clone, PartialEq, Message)]
struct Withdrawal {
    #[prost(uint64, tag = "1")]
    cents: u64,
    /// Sorted, so that equal messages are encoded alike. In generated code, that is `btree_map`.
    #[prost(btree_map = "string, string", tag = "2")]
    labels: BTreeMap<String, String>,
}

/// The same message as a caller with default settings has it: each map has an order of its own.
#[derive(Clone, PartialEq, Message)]
struct CallersWithdrawal {
    #[prost(uint64, tag = "1")]
    cents: u64,
    #[prost(map = "string, string", tag = "2")]
    labels: HashMap<String, String>,
}

#[derive(Clone, PartialEq, Message)]
struct Money {
    #[prost(uint64, tag = "1")]
    cents: u64,
}

/// Reads the balance and then writes it, which is right only under the lock.
async fn withdraw(request: Request<Withdrawal>) -> Result<Response<Money>, Status> {
    let left = BALANCE.load(Ordering::Relaxed).checked_sub(request.get_ref().cents);
    let cents = left.ok_or_else(|| Status::failed_precondition("the balance is too low"))?;
    tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    BALANCE.store(cents, Ordering::Relaxed);
    Ok(Response::new(Money { cents }))
}

/// Starts the server, and gives a channel to it.
async fn serve(client: Client) -> Outcome<Channel> {
    let bank = axum::Router::new().route(
        WITHDRAW,
        post(async |request: axum::extract::Request| {
            let mut grpc = tonic::server::Grpc::new(ProstCodec::default());
            grpc.unary(tower::service_fn(withdraw), request).await
        }),
    );
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into())?;
    let url = format!("http://{}", incoming.local_addr()?);

    let once = IdempotencyLayer::new(client.clone(), Scope::header("x-account")).grpc_message(
        |path, message| match path {
            WITHDRAW => Some(Withdrawal::decode(message).ok()?.encode_to_vec()),
            _ => None,
        },
    );
    // The first layer is the outermost, so a replay takes no lock. In a real service the account
    // comes from an authentication layer before these two.
    let server = Server::builder()
        .layer(once)
        .layer(LockLayer::from_fn(client, |request| {
            let account: u64 = request.headers.get("x-account")?.to_str().ok()?.parse().ok()?;
            Some(format!("account_{account}"))
        }))
        .add_routes(Routes::from(bank));
    tokio::spawn(server.serve_with_incoming(incoming));
    Ok(Channel::from_shared(url)?.connect().await?)
}

async fn send_twice(channel: Channel, key: u64) -> Outcome {
    let mut bank = tonic::client::Grpc::new(channel);
    for _ in 0..2 {
        let labels = [("branch", "north"), ("till", "4"), ("currency", "EUR")];
        let labels = labels.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        let mut request = Request::new(CallersWithdrawal { cents: 10, labels });
        request.metadata_mut().insert("x-account", 1.into());
        request.metadata_mut().insert("idempotency-key", key.into());
        bank.ready().await?;
        let path = PathAndQuery::from_static(WITHDRAW);
        let left: Response<Money> = bank.unary(request, path, ProstCodec::default()).await?;
        let is_replay = left.metadata().contains_key("idempotent-replayed");
        let mark = if is_replay { ", replayed" } else { "" };
        println!("withdrawal {key}: {} left{mark}", left.get_ref().cents);
    }
    Ok(())
}

async fn run() -> Outcome {
    let channel = serve(Client::connect("memory://").await?).await?;
    let withdrawals: JoinSet<_> = (0..10).map(|key| send_twice(channel.clone(), key)).collect();
    withdrawals.join_all().await.into_iter().collect::<Outcome>()?;
    println!("The balance went from 1000 to {}.", BALANCE.load(Ordering::Relaxed));
    Ok(())
}

#[tokio::main]
async fn main() -> ExitCode {
    finish(run().await)
}
