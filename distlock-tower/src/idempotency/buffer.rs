//! Reads a body into memory, within a size and a time.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http_body::Body as _;
use http_body_util::BodyExt;

use crate::body::Body;

#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub(super) size: usize,
    pub(super) time: Duration,
}

/// All of a body. `Collected::to_bytes` would drop the trailers, where gRPC has its status.
#[derive(Clone)]
pub(super) struct Whole {
    pub(super) data: Bytes,
    pub(super) trailers: Option<HeaderMap>,
}

impl From<Whole> for Body {
    fn from(whole: Whole) -> Self {
        Self::whole(whole.data, whole.trailers)
    }
}

pub(super) enum Shortfall {
    TooLarge,
    TooSlow,
    Broken,
}

/// If it falls short, gives the body back as it would have been read.
pub(super) async fn read(mut body: Body, bounds: Bounds) -> Result<Whole, (Shortfall, Body)> {
    if body.size_hint().lower() > bounds.size as u64 {
        return Err((Shortfall::TooLarge, body));
    }
    // Copied into one buffer, since many tiny frames would cost far more than their data.
    let (mut data, mut trailers) = (BytesMut::new(), None);
    let mut overflow = Bytes::new();
    let reading = async {
        while let Some(frame) = body.frame().await.transpose()? {
            match frame.into_data() {
                Ok(chunk) if chunk.len() > bounds.size - data.len() => {
                    overflow = chunk;
                    return Ok(false);
                }
                Ok(chunk) => data.extend_from_slice(&chunk),
                Err(frame) => trailers = frame.into_trailers().ok(),
            }
            // A body that is always ready must not keep the timer from being checked.
            tokio::task::consume_budget().await;
        }
        Ok(true)
    };
    let outcome = tokio::time::timeout(bounds.time, reading).await;
    let whole = Whole { data: data.freeze(), trailers };
    let (shortfall, rest) = match outcome {
        Ok(Ok(true)) => return Ok(whole),
        Ok(Ok(false)) => {
            (Shortfall::TooLarge, Ok(Body::whole(overflow, None).followed_by(Ok(body))))
        }
        Ok(Err(error)) => (Shortfall::Broken, Err(error)),
        Err(_) => (Shortfall::TooSlow, Ok(body)),
    };
    Err((shortfall, Body::from(whole).followed_by(rest)))
}
