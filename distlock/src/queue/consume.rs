//! The consumer loop.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use super::delivery::{Delivery, Received, describe_panic};
use super::options::Queue;
use super::seats::Seats;
use crate::context::{self, Context};
use crate::error::{Error, Result};
use crate::outlive;
use crate::store::queue::Verdict;

const MAX_CONCURRENCY: usize = 10_000;

/// What a handler has made of its message.
pub(crate) enum Handled {
    Done,
    Failed(String),
    #[cfg_attr(not(feature = "idempotency"), expect(dead_code))]
    Later(Duration),
}

impl<T: DeserializeOwned + Send + 'static> Queue<T> {
    /// Hands messages to `handler`, at most `concurrency` (1 to 10,000) at a time, until `stop`
    /// resolves or the client is shut down. It then takes no more, and returns when the running
    /// handlers have finished.
    ///
    /// `Ok` acknowledges the message. `Err` or a panic [fails](Delivery::fail) it: it is retried
    /// with backoff, and ends as a dead letter. Handlers run in their own tasks, with the caller's
    /// default client. A message whose consumer has died makes its last attempt alone, so that one
    /// which kills its process takes no other with it.
    /// For that it takes nothing more until its running handlers have finished, for one TTL at most. It
    /// does not wait for other `consume` calls or for `recv`.
    ///
    /// ```no_run
    /// # async fn example(queue: distlock::Queue<u64>, stop: impl Future) -> Result<(), distlock::Error> {
    /// queue.consume(8, stop, |order| async move {
    ///     println!("order {}, attempt {}", order.message(), order.attempt());
    ///     Ok::<_, std::io::Error>(())
    /// }).await
    /// # }
    /// ```
    ///
    /// A dead letter keeps the error's `Display` text. For the whole chain of an `anyhow` error, return
    /// `format!("{error:#}")`.
    ///
    /// # Errors
    ///
    /// `Invalid` or `Config`, as for [`recv`](Self::recv). An outage of the store is waited out.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, it takes no more messages, and the running handlers finish by themselves.
    pub async fn consume<H, F, E>(
        &self,
        concurrency: usize,
        stop: impl Future,
        handler: H,
    ) -> Result<()>
    where
        H: Fn(Received<T>) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display + 'static,
    {
        let judge = |ended: Result<(), E>| {
            ended.map_or_else(|error| Handled::Failed(error.to_string()), |()| Handled::Done)
        };
        self.serve(concurrency, stop, move |received| handler(received).map(judge)).await
    }

    pub(crate) async fn serve<H, F>(
        &self,
        concurrency: usize,
        stop: impl Future,
        handler: H,
    ) -> Result<()>
    where
        H: Fn(Received<T>) -> F + Send + Sync + 'static,
        F: Future<Output = Handled> + Send + 'static,
    {
        if !(1..=MAX_CONCURRENCY).contains(&concurrency) {
            let limit =
                format!("the concurrency is {concurrency}; it must be from 1 to {MAX_CONCURRENCY}");
            return Err(Error::config(limit));
        }
        let (handler, stopping) = (Arc::new(handler), CancellationToken::new());
        let _stop_if_dropped = stopping.drop_guard_ref();
        let seats = Seats::of(concurrency);
        let worker = |_| {
            // The handlers finish by themselves, whatever becomes of the leases around this call.
            let context = Context { vital_leases: Default::default(), ..Context::current() };
            let work = self.clone().work(handler.clone(), seats.clone(), stopping.clone());
            outlive::spawn(&self.options.core.runtime, context, work).map(|ended| ended?)
        };
        let mut workers = pin!(join_all((0..concurrency).map(worker)));
        let outcomes = tokio::select! {
            biased;
            outcomes = &mut workers => outcomes,
            _ = stop.map(drop) => {
                stopping.cancel();
                workers.await
            }
        };
        outcomes.into_iter().collect()
    }

    async fn work<H, F>(
        self,
        handler: Arc<H>,
        seats: Option<Seats>,
        stopping: CancellationToken,
    ) -> Result<()>
    where
        H: Fn(Received<T>) -> F,
        F: Future<Output = Handled>,
    {
        // One worker's end is every worker's.
        let _stop_the_others = stopping.drop_guard_ref();
        loop {
            // Before the wait, so that it is also before any shutdown which lets the message in.
            let began = context::standing().began();
            let began = Arc::new(began.unwrap_or_else(|| self.options.core.runtime.now()));
            let Delivery { received, lease } = tokio::select! {
                biased;
                () = stopping.cancelled() => return Ok(()),
                delivery = self.receive(seats.as_ref()) => match delivery {
                    Err(_) if self.options.core.background.is_closed() => return Ok(()),
                    delivery => delivery?,
                },
            };
            let handled = async { handler(received).await };
            let mut context =
                Context { running_since: Arc::downgrade(&began), ..Context::current() };
            context.watch(&lease.state, self.options.on_lost);
            let handled = context.around(handled);
            let verdict = {
                let (handled, state) =
                    (pin!(AssertUnwindSafe(handled).catch_unwind()), &lease.state);
                match self
                    .options
                    .on_lost
                    .supervise(handled, || state.is_held(), state.over())
                    .await
                {
                    Ok(Ok(Handled::Done)) => Verdict::Done,
                    Ok(Ok(Handled::Later(delay))) => Verdict::Retry(delay),
                    Ok(Ok(Handled::Failed(error))) => lease.failure(&error),
                    Ok(Err(panic)) => lease.failure(&describe_panic("the handler", &*panic)),
                    Err(lost) => lease.failure(&lost),
                }
            };
            if let Err(error) = lease.conclude(verdict).await {
                tracing::warn!(queue = ?self.options.name, %error, "a handled message may be delivered again");
            }
        }
    }
}
