//! A workflow's name, work and options.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::ticket::{Ticket, tickets_of};
use crate::error::{Error, Result};
use crate::idempotency::Idempotent;
use crate::lease::{Core, OnLost};
use crate::limits;
use crate::queue::Queue;

const MAX_NAME_BYTES: usize = 255;

type Work<I, T, E> = dyn Fn(I) -> BoxFuture<'static, Result<T, E>> + Send + Sync;

/// Work that, once it has begun, ends with a result or as a failed key, whether or not its caller comes
/// back. Made by [`Client::workflow`](crate::Client::workflow). Clones are cheap.
///
/// The work runs again from its start until it returns `Ok`, so put each effect in a
/// [`step`](crate::step). At least one process must run [`recover`](Self::recover).
///
/// ```
/// use distlock::{Client, Error, step};
///
/// async fn checkout(cents: u64) -> Result<String, Error> {
///     let charge = step("charge").repeatable();
///     charge.run(async { Ok(format!("{cents} cents as {}", charge.key())) }).await
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Error> {
/// let checkouts = Client::connect("memory://").await?.workflow("checkout", checkout);
/// let recovering = checkouts.clone();
/// tokio::spawn(async move { recovering.recover(8, std::future::pending::<()>()).await });
///
/// let receipt = checkouts.run("order-7", &4200).await?;
/// assert_eq!(checkouts.run("order-7", &4200).await?, receipt);
/// # Ok(()) }
/// ```
#[must_use = "nothing happens until `run` or `recover` is awaited"]
pub struct Workflow<I, T, E> {
    pub(super) name: Arc<str>,
    pub(super) work: Arc<Work<I, T, E>>,
    /// Has the options; its key is not used.
    pub(super) template: Idempotent,
    pub(super) tickets: Queue<Ticket>,
    pub(super) max_attempts: u32,
}

impl<I, T, E> Workflow<I, T, E> {
    pub(crate) fn new(core: &Arc<Core>, name: &str, work: Arc<Work<I, T, E>>) -> Self {
        let tickets = tickets_of(core, name);
        Self {
            name: name.into(),
            work,
            template: Idempotent::of_workflow(core.clone(), name),
            // The claim is what protects the work, and the record is what counts its attempts.
            tickets: tickets.on_lost(OnLost::Continue).max_attempts(u32::MAX),
            max_attempts: 300,
        }
    }

    /// How many attempts the first run and [`recover`](Self::recover) make together: at least 1, and
    /// by default 300, which span about a day. A caller's own retries do not count, nor does a last attempt
    /// that is made again after a freeze or an outage.
    pub fn max_attempts(self, max_attempts: u32) -> Self {
        Self { max_attempts, ..self }
    }

    /// The pause after the first attempt, which doubles with each further one up to `max`: 1 s and
    /// 5 min by default.
    pub fn backoff(self, first: Duration, max: Duration) -> Self {
        Self { tickets: self.tickets.backoff(first, max), ..self }
    }

    /// How long an attempt outlives a process that dies: from 100 ms to 24 h, and 30 s by default.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { template: self.template.ttl(ttl), tickets: self.tickets.ttl(ttl), ..self }
    }

    /// Stops renewing an attempt's claim after this long, so that work which hangs is cancelled within one
    /// more TTL, and tried again. By default an attempt may take any time.
    pub fn max_hold(self, max_hold: Duration) -> Self {
        Self { template: self.template.max_hold(max_hold), ..self }
    }

    /// How long a result is kept: 24 h by default. Until there is one, nothing expires.
    pub fn retain(self, retain: Duration) -> Self {
        Self { template: self.template.retain(retain), ..self }
    }

    pub(super) fn check(&self) -> Result<()> {
        limits::check_length("workflow's name", &self.name, MAX_NAME_BYTES)?;
        if self.max_attempts == 0 {
            return Err(Error::config("`max_attempts` must be at least 1"));
        }
        self.template.check_options()
    }
}

impl<I, T, E> Clone for Workflow<I, T, E> {
    fn clone(&self) -> Self {
        Self {
            name: self.name.clone(),
            work: self.work.clone(),
            template: self.template.clone(),
            tickets: self.tickets.clone(),
            max_attempts: self.max_attempts,
        }
    }
}

impl<I, T, E> fmt::Debug for Workflow<I, T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workflow").field("name", &self.name).finish_non_exhaustive()
    }
}
