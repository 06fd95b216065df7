//! HTTP servers on loopback, and requests to them over real sockets.

use std::net::SocketAddr;

use axum::body::Body;
use axum::http::{HeaderMap, Request, Response, StatusCode};
use axum::{BoxError, Router};
use distlock_tests::{eventually, soon};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_util::task::TaskTracker;
use tower::util::MapFutureLayer;
use tower::{Service, ServiceExt};

/// A server that lives as long as the test's runtime.
#[derive(Clone)]
pub struct Site {
    address: SocketAddr,
    /// The response futures that the server holds.
    requests: TaskTracker,
}

impl Site {
    pub async fn axum(router: Router) -> Self {
        let (site, listener) = Self::bind().await;
        let requests = site.requests.clone();
        let router = router.layer(MapFutureLayer::new(move |future| requests.track_future(future)));
        tokio::spawn(axum::serve(listener, router).into_future());
        site
    }

    pub async fn hyper<S, B>(service: S) -> Self
    where
        S: Service<Request<Incoming>, Response = Response<B>> + Clone + Send + 'static,
        S: Service<Request<Incoming>, Error: Into<BoxError>, Future: Send>,
        B: hyper::body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    {
        let (site, listener) = Self::bind().await;
        let requests = site.requests.clone();
        let service = service.map_err(Into::<BoxError>::into);
        let service = service.map_future(move |future| requests.track_future(future));
        let service = TowerToHyperService::new(service.boxed_clone());
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let builder = auto::Builder::new(TokioExecutor::new());
                let connection = builder.serve_connection(TokioIo::new(socket), service.clone());
                tokio::spawn(connection.into_owned());
            }
        });
        site
    }

    async fn bind() -> (Self, TcpListener) {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free loopback port");
        let address = listener.local_addr().expect("a bound socket has an address");
        (Self { address, requests: TaskTracker::new() }, listener)
    }

    /// Posts to `path`, and reads the whole response.
    pub async fn post(&self, path: &str) -> Reply {
        Reply::read(self.open(path).await).await
    }

    /// Posts on an HTTP/1 connection of its own, which closes if this or the body is dropped.
    pub async fn open(&self, path: &str) -> Response<Incoming> {
        let (mut sender, connection) = http1::handshake(self.connect().await).await.unwrap();
        tokio::spawn(connection);
        let request = Request::post(path).header("host", "localhost").body(Body::empty()).unwrap();
        soon("the server answers", sender.send_request(request)).await.expect("a response")
    }

    /// Posts as a gRPC client does, over HTTP/2.
    pub async fn call_grpc(&self, path: &str) -> Reply {
        let handshake = http2::handshake(TokioExecutor::new(), self.connect().await);
        let (mut sender, connection) = handshake.await.unwrap();
        tokio::spawn(connection);
        let request = Request::post(format!("http://{}{path}", self.address))
            .header("content-type", "application/grpc+proto")
            .header("te", "trailers");
        let response = sender.send_request(request.body(Body::empty()).unwrap());
        Reply::read(soon("the server answers", response).await.expect("a response")).await
    }

    /// Posts in the background.
    pub fn start(&self, path: &'static str) -> JoinHandle<Reply> {
        let site = self.clone();
        tokio::spawn(async move { site.post(path).await })
    }

    /// Closes the socket of the only open request, and waits until the server has dropped it.
    pub async fn disconnect(&self, request: JoinHandle<Reply>) {
        assert_eq!(self.requests.len(), 1);
        request.abort();
        eventually("the server drops the request", async || self.requests.is_empty()).await;
    }

    async fn connect(&self) -> TokioIo<TcpStream> {
        TokioIo::new(TcpStream::connect(self.address).await.expect("the server listens"))
    }
}

/// A whole response.
#[derive(Debug)]
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub text: String,
    pub trailers: HeaderMap,
}

impl Reply {
    pub async fn read(response: Response<Incoming>) -> Self {
        let (head, body) = response.into_parts();
        let body = soon("the body ends", body.collect()).await.expect("a whole body");
        let trailers = body.trailers().cloned().unwrap_or_default();
        let text = String::from_utf8(body.to_bytes().into()).expect("a body of text");
        Self { status: head.status, headers: head.headers, text, trailers }
    }

    /// The status and the text, for one comparison.
    pub fn summary(&self) -> (u16, &str) {
        (self.status.as_u16(), &self.text)
    }

    /// Asserts that this is a problem document for `status`.
    #[track_caller]
    pub fn assert_problem(&self, status: u16) {
        assert_eq!(self.status, status, "{self:?}");
        assert_eq!(self.headers["content-type"], "application/problem+json");
        let problem: serde_json::Value = serde_json::from_str(&self.text).expect("JSON");
        assert_eq!(problem["status"], status);
        assert!(problem["title"].is_string(), "{problem}");
    }

    pub fn retry_after(&self) -> Option<u64> {
        let header = self.headers.get("retry-after")?;
        Some(header.to_str().unwrap().parse().expect("whole seconds"))
    }
}
