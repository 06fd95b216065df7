//! The service that [`IdempotencyLayer`] makes.

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use distlock::__private::{self as hidden, Begun, Claimed, Fingerprint, Outcome};
use distlock::{Error, ErrorKind};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, request};
use tower::{BoxError, Layer, Service};

use super::buffer::{self, Shortfall, Whole};
use super::key::IdempotencyKey;
use super::layer::IdempotencyLayer;
use super::{fingerprint, grpc, key, policy, record};
use crate::body::{AnyBody, Body};
use crate::rejection::{Refusal, invalid, is_grpc};
use crate::service::{ResponseFuture, Served, take_ready};

/// A service that runs once for each key. Made by [`IdempotencyLayer`].
#[derive(Clone, Debug)]
pub struct IdempotencyService<S> {
    inner: S,
    layer: Arc<IdempotencyLayer>,
}

impl<S> Layer<S> for IdempotencyLayer {
    type Service = IdempotencyService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        IdempotencyService { inner, layer: Arc::new(self.clone()) }
    }
}

/// Marks a request that a layer further out has claimed, so that a second layer on the same route
/// can say so. It would take the request for its own duplicate.
#[derive(Clone)]
struct Covered(http::HeaderName);

impl<S, ReqBody, ResBody> Service<Request<ReqBody>> for IdempotencyService<S>
where
    S: Service<Request<Body>, Response = Response<ResBody>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    ReqBody: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    ResBody: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = ResponseFuture<Self::Response, S::Error>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<ReqBody>) -> Self::Future {
        let (inner, layer) = (take_ready(&mut self.inner), self.layer.clone());
        let request = request.map(Body::new);
        ResponseFuture::new(async move {
            let is_grpc = is_grpc(request.headers());
            let served = serve(layer.clone(), inner, request).await;
            served.unwrap_or_else(|refusal| Ok(layer.renderer.render(refusal, is_grpc)))
        })
    }
}

async fn call<S, B>(mut inner: S, request: Request<Body>) -> Result<Response<Body>, S::Error>
where
    S: Service<Request<Body>, Response = Response<B>>,
    B: AnyBody,
{
    Ok(inner.call(request).await?.map(Body::new))
}

async fn serve<S, B>(
    layer: Arc<IdempotencyLayer>,
    inner: S,
    request: Request<Body>,
) -> Result<Served<S::Error>, Refusal>
where
    S: Service<Request<Body>, Response = Response<B>, Future: Send, Error: Send> + Send + 'static,
    B: AnyBody,
{
    let Some(key) = key_of(&layer, &request)? else {
        let Some(claimed) = layer.template.__without_key()? else {
            return Ok(layer.template.__unrecorded(call(inner, request)).await);
        };
        let respond = call(inner, request);
        return Ok(claimed.outliving().finish(attempt(layer, claimed, false, respond)).await?);
    };
    let (mut parts, body) = request.into_parts();
    let unscoped = || invalid("the request has an idempotency key, but does not say whose it is");
    let scope = layer.scope.of(&parts).ok_or_else(unscoped)?;
    let body = read_request(&layer, body).await?;
    match begin(&layer, &scope, &key, &parts, &body.data).await? {
        Begun::Done(stored) => {
            let damaged = || hidden::error(ErrorKind::Config, "the stored response cannot be read");
            Ok(Ok(record::replay(stored).ok_or_else(damaged)?))
        }
        Begun::Claimed(claimed) => {
            parts.extensions.insert(claimed.attempt());
            parts.extensions.insert(key);
            parts.extensions.insert(Covered(layer.header.clone()));
            accept_no_encoding(&mut parts.headers);
            let respond = call(inner, Request::from_parts(parts, body.into()));
            Ok(claimed.outliving().finish(attempt(layer, claimed, true, respond)).await?)
        }
    }
}

async fn begin(
    layer: &IdempotencyLayer,
    scope: &[u8],
    key: &IdempotencyKey,
    parts: &request::Parts,
    body: &[u8],
) -> Result<Begun, Error> {
    let label = (layer.label)(parts);
    let begin =
        async |print| layer.record(scope, key.as_str(), print).label(&label).__begin().await;
    if let Some(identify) = &layer.fingerprint {
        return begin(Fingerprint::default().add(identify(parts, body)).clone()).await;
    }
    match begin(fingerprint::of(parts, body, layer.grpc_message.as_deref())).await {
        Err(error) if error.kind() == ErrorKind::Mismatch => {
            begin(fingerprint::as_stored_by_0_1(parts, body).ok_or(error)?).await
        }
        begun => begun,
    }
}

/// `None` for a request that passes through.
fn key_of(
    layer: &IdempotencyLayer,
    request: &Request<Body>,
) -> Result<Option<IdempotencyKey>, Error> {
    let is_covered =
        request.extensions().get().is_some_and(|Covered(header)| *header == layer.header);
    if !layer.methods.contains(request.method()) {
        return Ok(None);
    }
    if is_covered {
        let fault =
            "two idempotency layers cover this route, and only one's scope and options could apply";
        return Err(hidden::error(ErrorKind::Config, fault));
    }
    match key::read(request.headers(), &layer.header)? {
        None if layer.required => Err(invalid(format!("the {} header is required", layer.header))),
        key => Ok(key),
    }
}

/// The response is stored as the inner service makes it, and a retry may accept other encodings.
fn accept_no_encoding(headers: &mut HeaderMap) {
    for name in ["accept-encoding", "grpc-accept-encoding"] {
        if headers.contains_key(name) {
            headers.insert(name, HeaderValue::from_static("identity"));
        }
    }
}

async fn read_request(layer: &IdempotencyLayer, body: Body) -> Result<Whole, Refusal> {
    let buffer::Bounds { size, time } = layer.request;
    buffer::read(body, layer.request).await.map_err(|(shortfall, _)| {
        let (status, fault) = match shortfall {
            Shortfall::TooLarge => {
                (StatusCode::PAYLOAD_TOO_LARGE, format!("is larger than {size} bytes"))
            }
            Shortfall::TooSlow => {
                (StatusCode::REQUEST_TIMEOUT, format!("did not arrive within {time:?}"))
            }
            Shortfall::Broken => (StatusCode::BAD_REQUEST, "could not be read".to_owned()),
        };
        Refusal(invalid(format!("the request's body {fault}")), status)
    })
}

/// Runs the inner service under the claim, and records its response before anyone sees it.
async fn attempt<E>(
    layer: Arc<IdempotencyLayer>,
    claimed: Claimed,
    has_key: bool,
    respond: impl Future<Output = Served<E>>,
) -> Result<Served<E>, Error> {
    let buffered = claimed.protect(Box::pin(async {
        let (parts, body) = respond.await?.into_parts();
        // With no key, only a status that is yet to come is worth waiting for.
        let is_wanted = has_key || policy::is_undecided(&parts, None);
        let body = match policy::is_live(&parts) || !is_wanted {
            true => Err(("it is a stream that does not end by itself".to_owned(), body)),
            false => read_response(&layer, body).await,
        };
        Ok((parts, body))
    }));
    let (mut parts, body) = match buffered.await? {
        Ok(response) => response,
        Err(error) => return claimed.finish(Outcome::Error).await.map(|()| Err(error)),
    };
    let whole = body.as_ref().ok();
    let in_body = whole.and_then(|whole| grpc::web_trailers(&parts.headers, &whole.data));
    let trailers = in_body.as_ref().or(whole.and_then(|whole| whole.trailers.as_ref()));
    let is_undecided = policy::is_undecided(&parts, trailers);
    let outcome = if claimed.is_transactional() && is_undecided {
        Outcome::Undecided
    } else {
        // `store_if` must not free a key for a status that it has not seen.
        let is_stored = !has_key || is_undecided || (layer.store_if)(&parts, trailers);
        let result = is_stored.then(|| match &body {
            Ok(whole) => Ok(record::encode(&parts, whole)),
            Err((cause, _)) => Err(cause.clone()),
        });
        Outcome::Response { status: policy::status(&parts, trailers), result }
    };
    claimed.finish(outcome).await?;
    hidden::correct_retry_after(&mut parts);
    Ok(Ok(Response::from_parts(parts, body.map_or_else(|(_, streamed)| streamed, Body::from))))
}

/// If it cannot be stored, gives the cause, and the body as it would have been read.
async fn read_response(layer: &IdempotencyLayer, body: Body) -> Result<Whole, (String, Body)> {
    let buffer::Bounds { size, time } = layer.response;
    buffer::read(body, layer.response).await.map_err(|(shortfall, body)| {
        let cause = match shortfall {
            Shortfall::TooLarge => format!("it is too large, at over {size} bytes"),
            Shortfall::TooSlow => format!("it is too slow, at over {time:?}"),
            Shortfall::Broken => "its body broke off".to_owned(),
        };
        (cause, body)
    })
}
