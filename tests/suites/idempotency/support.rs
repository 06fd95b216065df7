//! Work that counts its runs, and requests to a service in this process.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use axum::body::{Body, Bytes, HttpBody};
use axum::handler::Handler;
use axum::http::{HeaderMap, Request, Response, request};
use axum::{BoxError, Router};
use distlock::{Client, Error, ErrorKind};
use distlock_tests::{PATIENCE, eventually, millis, soon};
use distlock_tower::{IdempotencyLayer, Scope};
use http_body_util::BodyExt;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

pub const JSON: &str = "application/json";
pub const FORM: &str = "application/x-www-form-urlencoded";

pub type Test = Result<(), BoxError>;

/// The side effect that must not happen twice.
#[derive(Clone, Default)]
pub struct Work {
    runs: Arc<AtomicU32>,
    may_end: CancellationToken,
}

impl Work {
    pub fn instant() -> Self {
        let work = Self::held();
        work.let_end();
        work
    }

    /// Its runs do not end before [`Self::let_end`].
    pub fn held() -> Self {
        Self::default()
    }

    /// Gives the number of this run, from 1.
    pub async fn run(self) -> Result<u32, Error> {
        let number = self.runs.fetch_add(1, Ordering::SeqCst) + 1;
        self.may_end.cancelled().await;
        Ok(number)
    }

    pub fn let_end(&self) {
        self.may_end.cancel();
    }

    pub fn runs(&self) -> u32 {
        self.runs.load(Ordering::SeqCst)
    }

    pub async fn until_started(&self) {
        let work = self.clone();
        eventually("the work starts", async move || work.runs() > 0).await;
    }

    /// Answers every request with the number of its run.
    pub fn behind(&self, layer: IdempotencyLayer) -> Router {
        let work = self.clone();
        serve(layer, move || async move { work.run().await.map(|run| run.to_string()) })
    }
}

/// Work whose result is the number of its attempt.
pub async fn attempt_number() -> Result<u32, Error> {
    Ok(distlock::attempt().expect("the work runs in an attempt").number())
}

/// Fails with an error of the user's own.
pub async fn declined() -> Result<u32, BoxError> {
    Err("declined".into())
}

/// Asserts that it has failed, and gives the kind if the error is distlock's.
#[track_caller]
pub fn kind_of<T: std::fmt::Debug>(outcome: Result<T, BoxError>) -> Option<ErrorKind> {
    outcome.unwrap_err().downcast_ref().map(Error::kind)
}

/// Fails with `Lost`, as work does whose lock ends under it.
pub async fn lose_a_lock(client: &Client) -> Result<u32, Error> {
    let lock = client.lock("fleeting").ttl(millis(100)).renew(false).wait(PATIENCE);
    lock.run(std::future::pending()).await
}

pub async fn memory() -> Client {
    Client::connect("memory://").await.expect("the memory store opens")
}

pub fn global(client: Client) -> IdempotencyLayer {
    IdempotencyLayer::new(client, Scope::global())
}

/// One handler for every method and path.
pub fn serve<T: 'static>(layer: IdempotencyLayer, handler: impl Handler<T, ()>) -> Router {
    Router::new().fallback(handler).layer(layer)
}

pub fn keyed(key: &str) -> request::Builder {
    Request::post("/payments").header("idempotency-key", key)
}

pub fn with_body(key: &str, media: &str, body: impl Into<Body>) -> Request<Body> {
    keyed(key).header("content-type", media).body(body.into()).unwrap()
}

pub async fn open(app: &Router, request: Request<Body>) -> Response<Body> {
    soon("the service answers", app.clone().oneshot(request)).await.unwrap()
}

pub async fn send(app: &Router, request: Request<Body>) -> Reply {
    Reply::read(open(app, request).await).await.expect("a whole body")
}

/// Sends a request with no body.
pub async fn ask(app: &Router, head: request::Builder) -> Reply {
    send(app, head.body(Body::empty()).unwrap()).await
}

pub fn post(app: &Router, key: &str) -> impl Future<Output = Reply> + use<> {
    let (app, head) = (app.clone(), keyed(key));
    async move { ask(&app, head).await }
}

/// A whole response.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub trailers: Option<HeaderMap>,
}

impl Reply {
    pub async fn read(
        response: Response<impl HttpBody<Error: Into<BoxError>>>,
    ) -> Result<Self, BoxError> {
        let (head, body) = response.into_parts();
        let body = soon("the body ends", body.collect()).await.map_err(Into::into)?;
        let trailers = body.trailers().cloned();
        let (status, headers) = (head.status.as_u16(), head.headers);
        Ok(Self { status, headers, body: body.to_bytes(), trailers })
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).expect("a body of text")
    }

    pub fn is_replay(&self) -> bool {
        self.headers.get("idempotent-replayed").is_some_and(|value| value == "true")
    }

    #[track_caller]
    pub fn assert_fresh(&self, text: &str) {
        assert_eq!((self.text(), self.is_replay()), (text, false), "{self:?}");
    }

    #[track_caller]
    pub fn assert_replay(&self, text: &str) {
        assert_eq!((self.text(), self.is_replay()), (text, true), "{self:?}");
    }

    #[track_caller]
    pub fn assert_problem(&self, status: u16, code: &str) {
        assert_eq!(self.status, status, "{self:?}");
        assert_eq!(self.headers["content-type"], "application/problem+json");
        let problem: serde_json::Value = serde_json::from_slice(&self.body).expect("JSON");
        assert_eq!(problem["code"], code, "{problem}");
        assert_eq!(problem["type"], format!("urn:distlock:error:{code}"));
    }
}
