//! What a response says about the work behind it.

use http::header::CONTENT_TYPE;
use http::response::Parts;
use http::{HeaderMap, StatusCode};

use crate::rejection::is_grpc;

/// The status is in the trailers, or in the headers of a response that has nothing else.
fn grpc_status(parts: &Parts, trailers: Option<&HeaderMap>) -> Option<u8> {
    let status = trailers.and_then(|trailers| trailers.get("grpc-status"));
    status.or(parts.headers.get("grpc-status"))?.to_str().ok()?.parse().ok()
}

/// The default: store every response but those that mean "nothing was done".
pub(super) fn is_stored(parts: &Parts, trailers: Option<&HeaderMap>) -> bool {
    // RESOURCE_EXHAUSTED, UNAVAILABLE and UNAUTHENTICATED are gRPC's 429, 503 and 401.
    !matches!(parts.status.as_u16(), 401 | 408 | 425 | 429 | 503)
        && !matches!(grpc_status(parts, trailers), Some(8 | 14 | 16))
}

pub(super) fn is_failure(parts: &Parts, trailers: Option<&HeaderMap>) -> bool {
    parts.status >= StatusCode::BAD_REQUEST
        || grpc_status(parts, trailers).is_some_and(|code| code != 0)
}

/// Whether the status is a 5xx, or a gRPC status that stands for one.
pub(super) fn is_server_error(parts: &Parts, trailers: Option<&HeaderMap>) -> bool {
    parts.status.is_server_error()
        || matches!(grpc_status(parts, trailers), Some(2 | 4 | 12..=15 | 17..))
}

/// A gRPC response may end in a failure, whatever its head says.
pub(super) fn is_undecided(parts: &Parts, trailers: Option<&HeaderMap>) -> bool {
    is_grpc(&parts.headers) && parts.status.is_success() && grpc_status(parts, trailers).is_none()
}

/// Whether it must flow at once, and cannot be replayed.
pub(super) fn is_live(parts: &Parts) -> bool {
    let media = parts.headers.get(CONTENT_TYPE).map_or(&[][..], |media| media.as_bytes());
    parts.status.is_informational() || media.to_ascii_lowercase().starts_with(b"text/event-stream")
}
