//! A small HTTP client.

use std::net::SocketAddr;

use axum::body::{Body, Bytes};
use axum::http::{Request, Response};
use http_body_util::BodyExt;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;

use crate::Outcome;

/// One HTTP/2 connection, which its clones share. Many requests travel on it at once, so that a
/// crowd needs few file descriptors.
#[derive(Clone, Debug)]
pub struct Connection {
    address: SocketAddr,
    sender: SendRequest<Body>,
}

impl Connection {
    /// How many requests are sure to be in flight together. More may wait for their turn.
    pub const STREAMS: usize = 100;

    /// Connects to a server.
    pub async fn open(address: SocketAddr) -> Outcome<Self> {
        let socket = TcpStream::connect(address)
            .await
            .map_err(|error| format!("cannot connect to the server at {address}: {error}"))?;
        socket.set_nodelay(true)?;
        let (sender, driver) = http2::handshake(TokioExecutor::new(), TokioIo::new(socket)).await?;
        tokio::spawn(driver);
        Ok(Self { address, sender })
    }

    /// Sends a request whose URI is a path, and reads the whole response.
    pub async fn send(&mut self, mut request: Request<Body>) -> Outcome<Response<Bytes>> {
        *request.uri_mut() = format!("http://{}{}", self.address, request.uri()).parse()?;
        let (head, body) = self.sender.send_request(request).await?.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
    }
}
