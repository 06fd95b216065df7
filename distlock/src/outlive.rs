//! Work that has started finishes, even if its caller is dropped (promise L14).
//!
//! The work is polled in its caller, where it costs no task and sees the caller's task-locals. Only if
//! the caller is dropped does it move to a task of its own. It takes the caller's context along, and
//! so keeps the locks and claims around it. Nobody is left to stop it when one of those is lost, so
//! from then on it watches them itself.

use std::pin::{Pin, pin};
use std::task::{self, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::select_all;
use tracing::{Instrument, Span};

use crate::context::Context;
use crate::error::{Error, ErrorKind, Result};
use crate::lease::{LeaseState, OnLost};
use crate::runtime::{Runtime, Spawner};
use crate::telemetry;

/// Lets the work under one lease outlive its caller.
#[expect(missing_debug_implementations, reason = "no user sees it")]
pub struct Outliving {
    pub(crate) runtime: Runtime,
    /// Work that goes on for longer than this with no caller is logged.
    pub(crate) ttl: Duration,
}

impl Outliving {
    /// Runs `work` in the caller, and in a task once the caller is dropped. Its output is then
    /// dropped in that task.
    pub fn finish<F: Future + Send + 'static>(
        self,
        work: F,
    ) -> impl Future<Output = F::Output> + Send {
        self.finish_in(Context::current(), work)
    }

    fn finish_in<F: Future + Send + 'static>(self, context: Context, work: F) -> Finishing<F> {
        Finishing {
            work: Some(Box::pin(work)),
            spawner: self.runtime.spawner(),
            context,
            span: Span::current(),
            outliving: self,
        }
    }

    /// Runs `work` in a task from the start. `Lost` if a lease around it ends.
    pub fn detach<F>(self, work: F) -> impl Future<Output = Result<F::Output>> + Send + 'static
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let task = spawn(&self.runtime, Context::current(), work);
        // Only the task keeps the context, however long its output lies unread.
        self.finish_in(Context::default(), task)
    }
}

/// Spawns `work` in the caller's tracing span. A panic in it goes on in the caller.
pub(crate) fn spawn<F>(
    runtime: &Runtime,
    context: Context,
    work: F,
) -> impl Future<Output = Result<F::Output>> + Send + use<F>
where
    F: Future<Output: Send> + Send + 'static,
{
    // A request's future has kibibytes, which each wrapper would copy.
    let task = runtime.spawn(apart_from_caller(context, Box::pin(work)).in_current_span());
    task.map(|joined| match joined {
        Ok(output) => output,
        Err(Some(panic)) => std::panic::resume_unwind(panic),
        Err(None) => {
            Err(Error::new(ErrorKind::Indeterminate, "the runtime stopped under the work"))
        }
    })
}

async fn apart_from_caller<F: Future>(context: Context, work: Pin<Box<F>>) -> Result<F::Output> {
    let leases = context.vital_leases.clone();
    let work = pin!(context.around(work));
    if leases.is_empty() {
        return Ok(work.await);
    }
    let any_is_lost = select_all(leases.iter().map(|lease| Box::pin(lease.lost()))).map(drop);
    OnLost::Cancel.supervise(work, || !LeaseState::any_is_lost(&leases), any_is_lost).await
}

/// See [`Outliving::finish`].
struct Finishing<F: Future + Send + 'static> {
    work: Option<Pin<Box<F>>>,
    spawner: Spawner,
    context: Context,
    span: Span,
    outliving: Outliving,
}

impl<F: Future + Send + 'static> Future for Finishing<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<F::Output> {
        // Taken out for the poll, so that work which panics is dropped and never moved.
        let Some(mut work) = self.work.take() else { return Poll::Pending };
        let polled = work.as_mut().poll(cx);
        if polled.is_pending() {
            self.work = Some(work);
        }
        polled
    }
}

impl<F: Future + Send + 'static> Drop for Finishing<F> {
    fn drop(&mut self) {
        let Some(work) = self.work.take() else { return };
        // An enclosing lease is lost. The work is dropped now, so that it stops before its caller reports that.
        if LeaseState::any_is_lost(&self.context.vital_leases) {
            return;
        }
        let work = apart_from_caller(std::mem::take(&mut self.context), work).map(drop);
        let (runtime, ttl) = (self.outliving.runtime.clone(), self.outliving.ttl);
        let task = async move {
            let mut work = pin!(work);
            if runtime.timeout(ttl, work.as_mut()).await.is_none() {
                telemetry::caller_outlived(ttl);
                work.await;
            }
        };
        self.spawner.spawn(task.instrument(self.span.clone()));
    }
}
