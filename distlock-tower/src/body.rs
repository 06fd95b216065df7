//! The one body type that the layers hand on.

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use parking_lot::Mutex;
use tower::BoxError;

/// The body of the layers' responses, and of the requests that the idempotency layer passes on.
/// It keeps the data, trailers, errors and size of the body that it stands for.
#[derive(Default)]
pub struct Body {
    /// Frames that were read ahead, or the error that came in their place.
    ahead: VecDeque<Result<Frame<Bytes>, BoxError>>,
    /// The mutex makes this `Sync`, which axum's own body is not.
    rest: Option<Mutex<UnsyncBoxBody<Bytes, BoxError>>>,
}

/// The bodies that the layers accept.
pub(crate) trait AnyBody:
    http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static
{
}

impl<B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static> AnyBody for B {}

impl Body {
    pub(crate) fn new(body: impl AnyBody) -> Self {
        Self { ahead: VecDeque::new(), rest: Some(body.map_err(Into::into).boxed_unsync().into()) }
    }

    pub(crate) fn whole(data: Bytes, trailers: Option<http::HeaderMap>) -> Self {
        let data = Some(data).filter(|data| !data.is_empty()).map(Frame::data);
        Self {
            ahead: data.into_iter().chain(trailers.map(Frame::trailers)).map(Ok).collect(),
            rest: None,
        }
    }

    /// Puts `rest` after this body's frames.
    #[cfg(feature = "idempotency")]
    pub(crate) fn followed_by(mut self, rest: Result<Self, BoxError>) -> Self {
        match rest {
            Ok(rest) => {
                self.ahead.extend(rest.ahead);
                self.rest = rest.rest;
            }
            Err(error) => self.ahead.push_back(Err(error)),
        }
        self
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match (self.ahead.pop_front(), &mut self.rest) {
            (None, Some(rest)) => Pin::new(rest.get_mut()).poll_frame(cx),
            (frame, _) => Poll::Ready(frame),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.ahead.is_empty() && self.rest.as_ref().is_none_or(|rest| rest.lock().is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        let mut ahead = 0;
        for frame in &self.ahead {
            match frame.as_ref().map(Frame::data_ref) {
                Ok(Some(data)) => ahead += data.len() as u64,
                // With an exact size HTTP/1 is not chunked, and can carry no trailers or error.
                _ => return SizeHint::new(),
            }
        }
        SizeHint::with_exact(ahead)
            + self.rest.as_ref().map_or(SizeHint::with_exact(0), |rest| rest.lock().size_hint())
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}
