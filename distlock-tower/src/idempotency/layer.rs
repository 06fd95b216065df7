//! The idempotency layer and its options.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use distlock::__private::Fingerprint;
use distlock::{Client, Error, Idempotent, OnLost, RecordInfo};
use http::{HeaderMap, HeaderName, Method, Response, request, response};
use tower::BoxError;

use super::buffer::Bounds;
use super::fingerprint::Canonical;
use super::scope::Scope;
use crate::options::forward_options;
use crate::rejection::{Rejection, Renderer};

const MAX_RESULT_SIZE: usize = 1024 * 1024;

type Digest = dyn Fn(&request::Parts, &[u8]) -> Vec<u8> + Send + Sync;
type Label = dyn Fn(&request::Parts) -> String + Send + Sync;
type Policy = dyn Fn(&response::Parts, Option<&HeaderMap>) -> bool + Send + Sync;

/// Runs a request once for its `Idempotency-Key` header, and gives a retry the first response with
/// `Idempotent-Replayed: true`.
///
/// A duplicate of a running request gets a 409, and the same key on another request a 422. The
/// inner service runs to its end, even if its client disconnects. It finds
/// the [`Attempt`](distlock::Attempt) and the [`IdempotencyKey`](crate::IdempotencyKey) among the
/// request's extensions.
///
/// After a 408, a 429, a 503 or a crash the key has failed, and a retry gets an error unless the layer
/// is [`repeatable`](Self::repeatable). Any other 5xx is replayed, or under `repeatable` run again.
///
/// Put request ids, CORS, timeouts, compression, decompression and authentication outside this
/// layer, and a lock inside it.
///
/// ```
/// use distlock_tower::{IdempotencyLayer, Scope};
///
/// #[derive(Clone)]
/// struct User { id: u64 }
///
/// # fn example(client: distlock::Client) {
/// let account = Scope::from_fn(|parts| parts.extensions.get::<User>().map(|user| user.id.to_string()));
/// let layer = IdempotencyLayer::new(client, account).required();
/// # }
/// ```
///
/// A second one on a route is `Config`. The whole handler counts as started, so its waits for locks also go
/// on without its client. A 4xx after an error of distlock's fails the key, but a nested call's own `Err`
/// is no such error.
///
/// A duplicate's `Retry-After` is a third of the time that the claim has left, or all of it once the claim
/// has missed its renewal. There is none where a refusal has left the key failed and no retry can run.
///
/// A keyed request gets `identity` as its `Accept-Encoding` and `grpc-accept-encoding`, so that a replay is
/// never in an encoding that the retry did not accept. Its body is read before the handler starts, so a
/// gRPC call whose client waits for answers while it streams cannot have a key.
///
/// # Cost
///
/// A first request takes two Redis commands, and renewals if it runs for over a third of its TTL. A replay
/// takes one. A request with no key takes none, and is not buffered. One with a key holds its body and its
/// response in memory, and briefly a few copies of the response. Comparing a JSON object takes 56 more
/// bytes for each member.
#[derive(Clone)]
#[must_use = "a layer does nothing until it wraps a service"]
pub struct IdempotencyLayer {
    /// Has the options; its key is not used.
    pub(super) template: Idempotent,
    pub(super) scope: Scope,
    pub(super) header: HeaderName,
    pub(super) methods: Vec<Method>,
    pub(super) required: bool,
    pub(super) request: Bounds,
    pub(super) response: Bounds,
    pub(super) fingerprint: Option<Arc<Digest>>,
    pub(super) grpc_message: Option<Arc<Canonical>>,
    pub(super) label: Arc<Label>,
    pub(super) store_if: Arc<Policy>,
    pub(super) renderer: Renderer,
}

impl IdempotencyLayer {
    /// Covers POST and PATCH, with each caller's keys kept apart by `scope`.
    pub fn new(client: Client, scope: Scope) -> Self {
        Self {
            template: client.idempotent("", "").__max_steps_size(MAX_RESULT_SIZE),
            scope,
            header: HeaderName::from_static("idempotency-key"),
            methods: vec![Method::POST, Method::PATCH],
            required: false,
            request: Bounds { size: 2 * 1024 * 1024, time: Duration::from_secs(30) },
            response: Bounds { size: MAX_RESULT_SIZE, time: Duration::from_secs(2) },
            fingerprint: None,
            grpc_message: None,
            label: Arc::new(super::label::of),
            store_if: Arc::new(|_, _| true),
            renderer: Renderer::default(),
        }
    }

    /// The header that has the key.
    ///
    /// A bare key is visible ASCII, and a quoted one may also have spaces. `"abc"` and `abc` are one key. A
    /// header that is repeated is refused.
    pub fn header(mut self, name: HeaderName) -> Self {
        self.header = name;
        self
    }

    /// The methods that are covered. Requests with others pass through.
    pub fn methods(mut self, methods: impl IntoIterator<Item = Method>) -> Self {
        self.methods = methods.into_iter().collect();
        self
    }

    /// Text by which a person can find a request among the [failed keys](Client::failed_keys). By default
    /// it is the method, axum's matched route and the `x-request-id` header. It is cut to 256 bytes, and
    /// stored unencrypted until the key has succeeded.
    pub fn label<L: fmt::Display>(
        mut self,
        label: impl Fn(&request::Parts) -> L + Send + Sync + 'static,
    ) -> Self {
        self.label = Arc::new(move |parts| label(parts).to_string());
        self
    }

    /// Answers a covered request that has no key with a 400, rather than passing it through.
    pub fn required(mut self) -> Self {
        self.required = true;
        self
    }

    forward_options! {
        "Idempotent";
        retain(retain: Duration),
        ttl(ttl: Duration),
        wait(wait: Duration),
        wait_forever(),
        max_hold(max_hold: Duration),
        repeatable(),
        at_most_once(),
        strict(),
        on_lost(on_lost: OnLost),
    }

    /// As [`Idempotent::transactional`]: a success commits the handler's writes together with the
    /// stored response. A 4xx rolls them back and is stored, and a 5xx rolls them back and lets a
    /// retry run. A request with no key gets a transaction too.
    ///
    /// So does one whose method is not covered. A gRPC response that gives no status within
    /// [`max_result_time`](Self::max_result_time) is rolled back.
    #[cfg(feature = "postgres")]
    pub fn transactional(mut self) -> Self {
        self.template = self.template.transactional();
        self
    }

    /// As [`Idempotent::isolation`].
    #[cfg(feature = "postgres")]
    pub fn isolation(mut self, level: distlock::Isolation) -> Self {
        self.template = self.template.isolation(level);
        self
    }

    /// The largest body of a request with a key: 2 MiB by default. A larger one gets a 413.
    pub fn max_request_size(mut self, bytes: usize) -> Self {
        self.request.size = bytes;
        self
    }

    /// How long that body may take to arrive: 30 s by default. A slower one gets a 408.
    pub fn max_request_time(mut self, time: Duration) -> Self {
        self.request.time = time;
        self
    }

    /// The largest response body that is stored: 1 MiB by default. A larger one is streamed to its
    /// first caller, and a retry gets an error. The results of a request's steps may have as much together.
    pub fn max_result_size(mut self, bytes: usize) -> Self {
        self.template = self.template.__max_steps_size(bytes);
        self.response.size = bytes;
        self
    }

    /// How long a response's body may take, after its headers, and still be stored: 2 s by default.
    /// The first caller gets nothing until then. An event stream is never held back.
    pub fn max_result_time(mut self, time: Duration) -> Self {
        self.response.time = time;
        self
    }

    /// Turns down responses that would be stored, by their head and trailers. For a success or a 4xx,
    /// `false` frees the key, so it must mean that nothing was done. Under [`strict`](Self::strict),
    /// after a nested idempotent call, and for a 5xx, the key fails instead.
    pub fn store_if(
        mut self,
        is_stored: impl Fn(&response::Parts, Option<&HeaderMap>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.store_if = Arc::new(is_stored);
        self
    }

    /// Makes two requests the same when `identify` gives the same bytes for their heads and
    /// bodies. It replaces the whole default: method, path, query, media type and body.
    ///
    /// By default a body is compared byte for byte unless it is JSON, a form or multipart, and also if it
    /// is malformed, in a charset other than UTF-8, nested deeper than 128, or has over 10,000 fields or
    /// parts. Rejecting it is left to the handler.
    pub fn fingerprint<P: Into<Vec<u8>>>(
        mut self,
        identify: impl Fn(&request::Parts, &[u8]) -> P + Send + Sync + 'static,
    ) -> Self {
        self.fingerprint = Some(Arc::new(move |parts, body| identify(parts, body).into()));
        self
    }

    /// Compares gRPC requests by their decoded messages. Protobuf has many encodings of one message, as
    /// when a map's entries come in another order, and by default those are a mismatch.
    ///
    /// `canonical` gets the method's path and one message, and gives the same bytes for equal messages:
    /// decode it, with each map as a `BTreeMap`, and encode it again. For `None`, and for a compressed
    /// message, the body's own bytes count.
    pub fn grpc_message(
        mut self,
        canonical: impl Fn(&str, &[u8]) -> Option<Vec<u8>> + Send + Sync + 'static,
    ) -> Self {
        self.grpc_message = Some(Arc::new(canonical));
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

    /// Deletes the record of one caller's key, as [`Idempotent::forget`] does for a function.
    /// `scope` is what the layer's [`Scope`] gives for that caller, or empty for the global one.
    ///
    /// # Errors
    ///
    /// As for [`Idempotent::forget`].
    ///
    /// # Cancel safety
    ///
    /// As for [`Idempotent::forget`].
    pub async fn forget(
        &self,
        scope: impl AsRef<[u8]>,
        key: impl AsRef<str>,
    ) -> Result<bool, Error> {
        self.record(scope.as_ref(), key.as_ref(), Fingerprint::default()).forget().await
    }

    /// Describes the record of one caller's key, as [`Idempotent::inspect`] does for a function.
    /// `scope` is as for [`forget`](Self::forget).
    ///
    /// # Errors
    ///
    /// As for [`Idempotent::inspect`].
    ///
    /// # Cancel safety
    ///
    /// It changes nothing.
    pub async fn inspect(
        &self,
        scope: impl AsRef<[u8]>,
        key: impl AsRef<str>,
    ) -> Result<Option<RecordInfo>, Error> {
        self.record(scope.as_ref(), key.as_ref(), Fingerprint::default()).inspect().await
    }

    pub(super) fn record(&self, scope: &[u8], key: &str, request: Fingerprint) -> Idempotent {
        self.template.__for_request(scope, key, request)
    }
}

impl fmt::Debug for IdempotencyLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdempotencyLayer")
            .field("header", &self.header)
            .field("methods", &self.methods)
            .field("required", &self.required)
            .finish_non_exhaustive()
    }
}
