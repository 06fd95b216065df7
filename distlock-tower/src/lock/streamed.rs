//! Holds the lock for a response's body, by reading that body in a task that holds the lock.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use distlock::{__private as hidden, Error, ErrorKind};
use http::Response;
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::sync::{mpsc, oneshot};
use tower::BoxError;

use crate::body::Body;
use crate::service::Served;

type Item = Result<Frame<Bytes>, BoxError>;

pub(super) async fn respond<E: Send + 'static>(
    section: hidden::Section,
    respond: impl Future<Output = Served<E>> + Send + 'static,
) -> Result<Served<E>, Error> {
    let (send_head, head) = oneshot::channel();
    let (send_frame, frames) = mpsc::channel(1);
    let (send_taken, taken) = oneshot::channel::<()>();
    let outliving = section.outliving();
    // Gives the outcome only if there is no body to stream, and the lock is released first.
    let mut work = Box::pin(section.run_to_end(Box::pin(async move {
        let (parts, mut body) = match respond.await {
            Ok(response) if !response.body().is_end_stream() => response.into_parts(),
            outcome => return Some(outcome),
        };
        _ = send_head.send((parts, body.size_hint()));
        // So that the work cannot end before its head is taken.
        _ = taken.await;
        let pump = async {
            while let Some(frame) = body.frame().await {
                let is_last = frame.is_err();
                if send_frame.send(frame).await.is_err() || is_last {
                    break;
                }
            }
        };
        tokio::select! {
            () = pump => None,
            () = send_frame.closed() => None,
        }
    })));
    let (parts, size) = tokio::select! {
        biased;
        outcome = &mut work => {
            return outcome?.ok_or_else(|| hidden::error(ErrorKind::Indeterminate, "there was no response"));
        }
        Ok(head) = head => head,
    };
    drop(send_taken);
    // In a task, so that a short body and its lock do not wait for a client that reads slowly.
    let task = outliving.detach(work);
    let task = Some(Box::pin(async { task.await?.map(drop) }) as _);
    Ok(Ok(Response::from_parts(parts, Body::new(Piped { frames, size, task }))))
}

/// Ends only when the task has, so that a lost lock is an error and not a short body.
struct Piped {
    frames: mpsc::Receiver<Item>,
    size: SizeHint,
    task: Option<futures_util::future::BoxFuture<'static, Result<(), Error>>>,
}

impl http_body::Body for Piped {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Item>> {
        if let Some(frame) = ready!(self.frames.poll_recv(cx)) {
            let sent = frame.as_ref().ok().and_then(Frame::data_ref).map_or(0, Bytes::len) as u64;
            let left = self.size.exact().map(|size| size.saturating_sub(sent));
            self.size = left.map(SizeHint::with_exact).unwrap_or_default();
            return Poll::Ready(Some(frame));
        }
        let Some(task) = &mut self.task else { return Poll::Ready(None) };
        let outcome = ready!(task.as_mut().poll(cx));
        self.task = None;
        Poll::Ready(outcome.err().map(|error| Err(error.into())))
    }

    fn size_hint(&self) -> SizeHint {
        self.size
    }
}
