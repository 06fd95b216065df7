//! What the services share.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

/// What the inner service has answered. distlock's own refusals travel beside this, as an outer `Err`.
pub(crate) type Served<E> = Result<http::Response<crate::body::Body>, E>;

/// The future of this crate's services.
///
/// Dropping it while the request waits for its lock or key leaves the line. Once the inner service
/// has been called, that runs to its end, in a task of its own if this is dropped.
#[must_use = "futures do nothing unless they are awaited"]
pub struct ResponseFuture<T, E>(
    /// Never locked: it only makes this `Sync`.
    Mutex<BoxFuture<'static, Result<T, E>>>,
);

impl<T, E> ResponseFuture<T, E> {
    pub(crate) fn new(future: impl Future<Output = Result<T, E>> + Send + 'static) -> Self {
        Self(Mutex::new(Box::pin(future)))
    }
}

impl<T, E> Future for ResponseFuture<T, E> {
    type Output = Result<T, E>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.get_mut().as_mut().poll(cx)
    }
}

impl<T, E> fmt::Debug for ResponseFuture<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

/// Takes the service that was polled, since a clone of it may not be ready.
pub(crate) fn take_ready<S: Clone>(service: &mut S) -> S {
    let clone = service.clone();
    std::mem::replace(service, clone)
}
