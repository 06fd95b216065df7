//! The HTTP lock layer and its options.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytes::Bytes;
use distlock::{Client, Error, Lock};
use http::Response;
use http::request::Parts;
use tower::BoxError;

use super::names::Names;
use crate::options::lock_options;
use crate::rejection::{Rejection, Renderer, invalid};

type NameRequest = dyn Fn(&mut Parts) -> Result<Vec<String>, Error> + Send + Sync;

/// Runs each HTTP request under a lock that is named after it.
///
/// The inner service runs to its end, even if its client disconnects. It
/// finds the [`Lease`](distlock::Lease) among the request's extensions. The lock is released before
/// the response is returned. A request that does not get the lock is answered with a
/// [`Rejection`].
///
/// The type parameter only lets `path` tell one value from a tuple. Never write it.
///
/// Tower's `concurrency_limit` counts waiters whether it is outside this layer or directly inside, because
/// Tower reserves its permit before the wait begins. Waiters for one name can then block requests for a
/// free one. To limit only the work, use a `tokio::sync::Semaphore` in the handler.
#[derive(Clone)]
#[must_use = "a layer does nothing until it wraps a service"]
pub struct LockLayer<Shape = ()> {
    pub(super) template: Lock,
    pub(super) names: Arc<NameRequest>,
    pub(super) renderer: Renderer,
    pub(super) holds_for_body: bool,
    shape: PhantomData<fn() -> Shape>,
}

impl LockLayer {
    /// Takes the lock that `name` gives for the request. `None` is answered with a 400.
    ///
    /// Two requests for one thing must give one name, so parse an id as your handler does before
    /// you put it in the name: `/coupons/100` and `/coupons/0100` are the same coupon.
    ///
    /// ```
    /// # fn example(client: distlock::Client) {
    /// let layer = distlock_tower::LockLayer::from_fn(client, |request| {
    ///     let id: u64 = request.uri.path().strip_prefix("/coupons/")?.parse().ok()?;
    ///     Some(format!("coupon_{id}"))
    /// });
    /// # }
    /// ```
    pub fn from_fn<N: Names>(
        client: Client,
        name: impl Fn(&Parts) -> Option<N> + Send + Sync + 'static,
    ) -> Self {
        let unnamed = || invalid("the request does not name what it acts on");
        Self::new(
            &client,
            Arc::new(move |parts| name(parts).map(N::into_names).ok_or_else(unnamed)),
        )
    }

    pub(super) fn new(client: &Client, names: Arc<NameRequest>) -> Self {
        let (template, renderer) = (client.lock(""), Renderer::default());
        Self { template, names, renderer, holds_for_body: false, shape: PhantomData }
    }

    lock_options!();

    /// Keeps the lock until the response's body has ended, for a body that is made as it is sent.
    /// A client that reads slowly then holds the lock too: bound that with `max_hold`. One that
    /// disconnects ends the body where it stands, so make your writes before it.
    pub fn hold_until_body_ends(mut self) -> Self {
        self.holds_for_body = true;
        self
    }

    /// Answers rejections with `render`'s response.
    pub fn on_reject<B>(
        mut self,
        render: impl Fn(Rejection) -> Response<B> + Send + Sync + 'static,
    ) -> Self
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        self.renderer = Renderer::new(render);
        self
    }
}

impl fmt::Debug for LockLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockLayer").finish_non_exhaustive()
    }
}
