//! Runs work in a task of its own, so that dropping its caller cannot cut it short.

use tracing::Instrument;

use crate::context::Context;
use crate::error::{Error, ErrorKind, Result};
use crate::evidence::DetachedTask;
use crate::runtime::Runtime;

/// Spawns `work` with the caller's context and tracing span. A panic in it goes on in the caller.
pub(crate) fn detach<T, F>(
    runtime: &Runtime,
    work: F,
) -> impl Future<Output = Result<T>> + Send + use<T, F>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    // A request's future has kibibytes, which each wrapper would copy.
    let work = Context::current().around(Box::pin(work));
    let part_of_attempt = DetachedTask::begin();
    let task = async move {
        let _outlives_the_work = part_of_attempt;
        work.await
    };
    let task = runtime.spawn(task.in_current_span());
    async {
        task.await.unwrap_or_else(|panic| match panic {
            Some(panic) => std::panic::resume_unwind(panic),
            None => Err(Error::new(ErrorKind::Indeterminate, "the runtime stopped under the work")),
        })
    }
}
