//! The layers that the manual places outside the idempotency layer.

use std::io::Write;

use axum::Router;
use axum::body::Body;
use flate2::{Compression, GzBuilder};
use tower::ServiceBuilder;
use tower_http::cors::CorsLayer;
use tower_http::decompression::RequestDecompressionLayer;
use tower_http::request_id::PropagateRequestIdLayer;

use crate::support::{JSON, Work, global, keyed, memory, send};

fn gzip(text: &str, time: u32) -> std::io::Result<Vec<u8>> {
    let mut encoder = GzBuilder::new().mtime(time).write(Vec::new(), Compression::default());
    encoder.write_all(text.as_bytes())?;
    encoder.finish()
}

#[tokio::test]
async fn a_retry_has_its_own_id_and_origin_and_may_be_gzipped_anew() -> Result<(), axum::BoxError> {
    let outside = ServiceBuilder::new()
        .layer(PropagateRequestIdLayer::x_request_id())
        .layer(CorsLayer::very_permissive())
        .layer(RequestDecompressionLayer::new());
    let app: Router = Work::instant().behind(global(memory().await)).layer(outside);
    for (number, origin) in [(1, "https://a.example"), (2, "https://b.example")] {
        let request = keyed("key")
            .header("x-request-id", number)
            .header("origin", origin)
            .header("content-type", JSON)
            .header("content-encoding", "gzip")
            .body(Body::from(gzip(r#"{"cents":100}"#, number)?))?;
        let reply = send(&app, request).await;
        assert_eq!((reply.text(), reply.is_replay()), ("1", number == 2));
        assert_eq!(reply.headers["x-request-id"], number.to_string());
        assert_eq!(reply.headers["access-control-allow-origin"], origin);
    }
    Ok(())
}
