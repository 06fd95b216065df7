//! P2's table, for responses.

use axum::Router;
use axum::body::Body;
use axum::extract::Path;
use axum::http::{Request, Response, StatusCode};
use axum::routing::post;
use distlock::RecordState::{Crashed, Done};
use distlock_tower::{IdempotencyLayer, LockLayer, Scope};
use tower::ServiceExt;

use crate::support::{Outcome, Shop, book, execute};

fn grpc_web(media: &str, frames: Vec<u8>) -> Response<Body> {
    Response::builder().header("content-type", media).body(frames.into()).expect("a response")
}

async fn respond(Path(how): Path<String>) -> Response<Body> {
    book().await.expect("a row");
    let (response, grpc) =
        (Response::builder(), Response::builder().header("content-type", "application/grpc"));
    let response = match how.split_once('-') {
        Some(("http", status)) => response.status(status),
        Some(("web", status)) => {
            // An empty message, and then the trailers.
            let frames = [b"\0\0\0\0\0\x80\0\0\0\x0fgrpc-status:", status.as_bytes(), b"\r\n"];
            return grpc_web("application/grpc-web+proto", frames.concat());
        }
        // The same for a success, with each frame in base64.
        Some(("text", "0")) => {
            let frames = "AAAAAAA=gAAAAA9ncnBjLXN0YXR1czowDQo=";
            return grpc_web("application/grpc-web-text", frames.into());
        }
        Some(("grpc", "none")) => grpc,
        Some(("grpc", status)) => grpc.header("grpc-status", status),
        _ => execute("select 1 / 0").await.map_or(response, |()| unreachable!()),
    };
    response.body(Body::empty()).expect("a response")
}

#[tokio::test]
async fn a_response_decides_what_becomes_of_the_writes_and_the_key() -> Outcome {
    let shop = Shop::open().await?;
    let layer = IdempotencyLayer::new(shop.client.clone(), Scope::global()).transactional();
    let lock = LockLayer::path::<String>(shop.client.clone(), "lock_<how>")?;
    let routes =
        Router::new().route("/{how}", post(respond)).route_layer(lock).route_layer(layer.clone());
    for (how, status, rows, record) in [
        ("http-201", 201, 1, Some(Done)),
        ("http-303", 303, 1, Some(Done)),
        ("http-402", 402, 0, Some(Done)),
        ("http-429", 429, 0, Some(Crashed)),
        ("http-500", 500, 0, Some(Crashed)),
        ("grpc-0", 200, 1, Some(Done)),
        ("grpc-5", 200, 0, Some(Done)),
        ("grpc-13", 200, 0, Some(Crashed)),
        ("grpc-none", 503, 0, Some(Crashed)),
        ("web-0", 200, 1, Some(Done)),
        ("web-5", 200, 0, Some(Done)),
        ("web-8", 200, 0, Some(Crashed)),
        ("text-0", 200, 1, Some(Done)),
        ("aborted", 500, 0, Some(Crashed)),
    ] {
        for key in [Some(how), None] {
            shop.server.execute("truncate ledger").await;
            let request = key.iter().fold(Request::post(format!("/{how}")), |it, &key| {
                it.header("idempotency-key", key)
            });
            let response = routes.clone().oneshot(request.body(Body::empty())?).await?;
            assert_eq!(
                (response.status(), shop.rows().await),
                (StatusCode::from_u16(status)?, rows),
                "{how} {key:?}"
            );
            assert_eq!(layer.inspect("", how).await?.map(|it| it.state), record, "{how}");
            assert_eq!(shop.client.held().await?, [], "{how}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_success_that_is_not_stored_is_rolled_back_and_replaced() -> Outcome {
    let shop = Shop::open().await?;
    let layer = IdempotencyLayer::new(shop.client.clone(), Scope::global()).transactional();
    let routes =
        Router::new().route("/{how}", post(respond)).route_layer(layer.store_if(|_, _| false));
    let request = Request::post("/http-200").header("idempotency-key", "key").body(Body::empty())?;
    assert_eq!(routes.oneshot(request).await?.status(), StatusCode::SERVICE_UNAVAILABLE);
    assert_eq!(shop.rows().await, 0);
    Ok(())
}

#[tokio::test]
async fn a_request_with_no_key_may_make_its_transaction_read_only() -> Outcome {
    let shop = Shop::open().await?;
    let layer = IdempotencyLayer::new(shop.client.clone(), Scope::global()).transactional();
    let read = async || execute("set transaction read only").await.expect("a transaction");
    let routes = Router::new().route("/", axum::routing::get(read)).route_layer(layer);
    let response = routes.oneshot(Request::get("/").body(Body::empty())?).await?;
    assert_eq!(response.status(), StatusCode::OK);
    Ok(())
}
