//! Lets the idempotent call that encloses a lock learn what became of that lock, whatever the code
//! between them makes of the error.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use crate::error::{Error, ErrorKind};

tokio::task_local! {
    static ENCLOSING: Option<Witness>;
}

/// What was seen during one attempt. A later variant overrides an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Seen {
    /// The lock around the whole of the work turned it away, so nothing was done.
    Rejection = 1,
    /// Somewhere inside, a lease was lost or a write went unanswered.
    Doubt,
    /// The lock around the whole of the work was lost, and the work was cut short.
    Interruption,
}

#[derive(Clone, Default)]
pub(crate) struct Witness(Arc<AtomicU8>);

fn record(seen: Seen) {
    _ = ENCLOSING.try_with(|witness| {
        witness.as_ref().map(|witness| witness.0.fetch_max(seen as u8, Ordering::Relaxed))
    });
}

fn leaves_doubt(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Lost | ErrorKind::Indeterminate)
}

/// Reports an error that any part of the work met.
pub(crate) fn note(error: &Error) {
    if leaves_doubt(error) {
        record(Seen::Doubt);
    }
}

/// Reports the failure of a lock that stands around the whole of the work.
pub fn note_outermost(error: &Error) {
    record(if leaves_doubt(error) { Seen::Interruption } else { Seen::Rejection });
}

/// Lets `work` report to the caller's witness from another task.
pub(crate) fn inherit<F: Future>(work: F) -> impl Future<Output = F::Output> {
    ENCLOSING.scope(ENCLOSING.try_with(Clone::clone).ok().flatten(), work)
}
