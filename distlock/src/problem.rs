//! An error as an HTTP response (RFC 9457).

use std::error::Error as _;

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};

use crate::error::{Error, ErrorKind};

/// The status for an error's kind.
pub fn status(error: &Error) -> StatusCode {
    match error.kind() {
        ErrorKind::Busy => StatusCode::TOO_MANY_REQUESTS,
        ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        ErrorKind::InProgress => StatusCode::CONFLICT,
        ErrorKind::Mismatch => StatusCode::UNPROCESSABLE_ENTITY,
        ErrorKind::Invalid => StatusCode::BAD_REQUEST,
        ErrorKind::Config | ErrorKind::Lost | ErrorKind::Indeterminate => {
            StatusCode::INTERNAL_SERVER_ERROR
        }
    }
}

/// What a stranger may be told. Only a message with no source is wholly distlock's own words, and
/// so free of addresses and of the store's.
pub fn detail(error: &Error) -> String {
    let is_ours = error.source().is_none();
    match error.kind() {
        ErrorKind::Busy => "the resource is busy; try again",
        ErrorKind::Unavailable => "the service is unavailable; try again",
        ErrorKind::Config => "the service is misconfigured",
        ErrorKind::Lost => "the request was interrupted, and may have been carried out in part",
        _ if is_ours => return error.to_string(),
        ErrorKind::Indeterminate => "the request may or may not have been carried out",
        _ => "the request cannot be carried out",
    }
    .to_owned()
}

/// Logs what [`detail`] keeps from the caller, where it is the server's fault.
pub fn log(error: &Error) {
    match error.kind() {
        ErrorKind::Config => tracing::error!(%error, "a request was rejected"),
        _ if status(error).is_server_error() => tracing::warn!(%error, "a request was rejected"),
        _ => {}
    }
}

/// The `application/problem+json` response.
pub fn response(error: &Error, status: StatusCode) -> Response<String> {
    let (code, detail) = (error.kind().code(), detail(error));
    let body = serde_json::json!({
        "type": format!("urn:distlock:error:{code}"),
        "title": status.canonical_reason(),
        "status": status.as_u16(),
        "detail": detail,
        "code": code,
        // Stripe's clients know a failure by this member.
        "error": { "code": code, "message": detail },
    });
    let mut response = Response::new(body.to_string());
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
    if matches!(error.kind(), ErrorKind::Busy | ErrorKind::Unavailable | ErrorKind::InProgress) {
        headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}

#[cfg(feature = "axum")]
mod axum {
    use axum_core::response::{IntoResponse, Response};
    use http::StatusCode;

    use crate::Error;

    impl IntoResponse for Error {
        fn into_response(self) -> Response {
            super::response(&self, self.clone().into()).map(Into::into)
        }
    }

    impl From<Error> for Response {
        fn from(error: Error) -> Self {
            error.into_response()
        }
    }

    impl From<Error> for StatusCode {
        fn from(error: Error) -> Self {
            super::log(&error);
            super::status(&error)
        }
    }

    impl From<Error> for (StatusCode, String) {
        fn from(error: Error) -> Self {
            let detail = super::detail(&error);
            (error.into(), detail)
        }
    }
}
