//! The layer in a tonic server, called by a tonic client.

use axum::extract::Request;
use axum::http::uri::PathAndQuery;
use distlock_tests::soon;
use futures_util::stream;
use tonic::codec::CompressionEncoding;
use tonic::metadata::MetadataMap;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Code, Response, Status, Streaming};
use tonic_prost::ProstCodec;
use tower::service_fn;

use crate::support::{Work, global, keyed, memory, send};

/// Serves a method that sends the number of its run, and ends with the status code it was sent.
async fn connect() -> Channel {
    let work = Work::instant();
    let method = service_fn(move |request: tonic::Request<i32>| {
        let work = work.clone();
        async move {
            let run = work.run().await.unwrap();
            let mut trailers = MetadataMap::new();
            trailers.insert("x-run", run.into());
            let end = Status::with_metadata(Code::from(*request.get_ref()), "", trailers);
            Ok(Response::new(stream::iter([Ok(run), Err(end)])))
        }
    });
    let routes = axum::Router::new().fallback(|request: Request| async {
        let grpc = tonic::server::Grpc::new(ProstCodec::default());
        grpc.send_compressed(CompressionEncoding::Gzip).server_streaming(method, request).await
    });
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", incoming.local_addr().unwrap());
    let server = Server::builder().layer(global(memory().await)).add_routes(Routes::from(routes));
    tokio::spawn(server.serve_with_incoming(incoming));
    Channel::from_shared(url).unwrap().connect().await.unwrap()
}

type Client = tonic::client::Grpc<Channel>;

async fn call(
    client: &mut Client,
    key: &str,
    end: Code,
) -> Result<Response<Streaming<u32>>, Status> {
    let mut request = tonic::Request::new(i32::from(end));
    request.metadata_mut().insert("idempotency-key", key.parse().unwrap());
    let path = PathAndQuery::from_static("/bank.Bank/Charge");
    client.ready().await.unwrap();
    soon("the server answers", client.server_streaming(request, path, ProstCodec::default())).await
}

#[tokio::test]
async fn a_replay_has_the_same_messages_and_trailers() {
    let mut client = Client::new(connect().await);
    for is_replay in [false, true] {
        let response = call(&mut client, "key", Code::Ok).await.unwrap();
        assert_eq!(response.metadata().contains_key("idempotent-replayed"), is_replay);
        let mut messages = response.into_inner();
        assert_eq!(messages.message().await.unwrap(), Some(1));
        let trailers = messages.trailers().await.unwrap().unwrap();
        assert_eq!(trailers.get("x-run").unwrap(), "1");
        assert_eq!(trailers.get("grpc-status").unwrap(), "0");
    }
}

#[tokio::test]
async fn a_status_counts_as_its_http_equivalent() {
    let mut client = Client::new(connect().await);
    for code in (1..=16).map(Code::from) {
        let mut run = async || {
            let response = call(&mut client, &format!("{code:?}"), code).await?;
            let status = response.into_inner().trailers().await.unwrap_err();
            assert_eq!(status.code(), code);
            Ok::<_, tonic::Status>(status.metadata().get("x-run").unwrap().clone())
        };
        let (first, retry) = (run().await.unwrap(), run().await);
        match code {
            Code::Unavailable | Code::ResourceExhausted => {
                assert!(retry.unwrap_err().message().contains("has failed"));
            }
            Code::Unauthenticated => assert_ne!(retry.unwrap(), first),
            _ => assert_eq!(retry.unwrap(), first, "{code:?}"),
        }
    }
}

#[tokio::test]
async fn a_rejection_is_a_grpc_status() {
    let mut client = Client::new(connect().await);
    call(&mut client, "key", Code::Ok).await.unwrap();
    let status = call(&mut client, "key", Code::NotFound).await.unwrap_err();
    assert_eq!(status.code(), Code::InvalidArgument);
    assert!(status.message().contains("another payload"), "{status}");
}

#[tokio::test]
async fn a_retry_that_accepts_no_compression_can_read_its_replay() {
    let plain = Client::new(connect().await);
    for mut client in [plain.clone().accept_compressed(CompressionEncoding::Gzip), plain] {
        let response = call(&mut client, "key", Code::Ok).await.unwrap();
        assert_eq!(response.into_inner().message().await.unwrap(), Some(1));
    }
}

#[derive(Clone, PartialEq, prost::Message)]
struct Order {
    #[prost(btree_map = "uint32, uint32", tag = "1")]
    amounts: std::collections::BTreeMap<u32, u32>,
}

#[tokio::test]
async fn a_map_in_another_order_is_a_retry_once_messages_are_decoded() {
    use prost::Message;
    let layer = global(memory().await)
        .grpc_message(|_, message| Some(Order::decode(message).ok()?.encode_to_vec()));
    let app = Work::instant().behind(layer);
    let order = async |path: &str, entries: [(u32, u32); 2]| {
        // Encodings that follow each other are merged, so this chooses the entries' order.
        let message =
            entries.map(|entry| Order { amounts: [entry].into() }.encode_to_vec()).concat();
        let frame = [&[0, 0, 0, 0, message.len() as u8], &message[..]].concat();
        let head = keyed("key").uri(path).header("content-type", "application/grpc");
        send(&app, head.body(frame.into()).unwrap()).await
    };
    order("/shop.Shop/Order", [(1, 5), (2, 6)]).await.assert_fresh("1");
    order("/shop.Shop/Order", [(2, 6), (1, 5)]).await.assert_replay("1");
    assert!(!order("/shop.Shop/Order", [(2, 5), (1, 6)]).await.is_replay());
    assert!(!order("/shop.Shop/Refund", [(1, 5), (2, 6)]).await.is_replay());
}
