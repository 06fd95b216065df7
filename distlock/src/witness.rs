//! Lets the idempotent call that encloses a lock learn what became of that lock, whatever the code
//! between them makes of the error.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::error::{Error, ErrorKind};

tokio::task_local! {
    static ENCLOSING: Option<Arc<Witness>>;
}

/// What was seen during one attempt. A later variant overrides an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Seen {
    /// The lock around the whole of the work turned it away, so nothing was done.
    Rejection,
    /// Somewhere inside, a lease was lost, a write went unanswered, or a nested call was running
    /// elsewhere.
    Doubt,
    /// The lock around the whole of the work was lost, and the work was cut short.
    Interruption,
}

/// One attempt, as the code inside it sees it.
#[cfg_attr(not(feature = "idempotency"), expect(dead_code))]
pub(crate) struct Witness {
    pub(crate) attempt: u32,
    pub(crate) seen: Mutex<Option<Seen>>,
    /// Whether the work has waited for anything yet, as it does for any I/O.
    pub(crate) has_waited: AtomicBool,
    /// A task that inherits the witness keeps the attempt's claim alive until it ends.
    pub(crate) _claim: Arc<dyn Send + Sync>,
}

impl Witness {
    /// A rejection shows that nothing was done only if the work ends with it.
    pub(crate) fn note_going_on(&self) {
        self.has_waited.store(true, Ordering::Relaxed);
        self.seen.lock().take_if(|seen| *seen == Seen::Rejection);
    }
}

pub(crate) fn enclosing() -> Option<Arc<Witness>> {
    ENCLOSING.try_with(Clone::clone).ok().flatten()
}

pub(crate) fn scope<F: Future>(
    witness: Option<Arc<Witness>>,
    work: F,
) -> impl Future<Output = F::Output> {
    ENCLOSING.scope(witness, work)
}

/// Whether an attempt encloses the caller and has only just begun.
pub(crate) fn is_at_start() -> bool {
    enclosing().is_some_and(|witness| !witness.has_waited.load(Ordering::Relaxed))
}

fn record(seen: Seen) {
    if let Some(witness) = enclosing() {
        let mut worst = witness.seen.lock();
        *worst = worst.max(Some(seen));
    }
}

fn leaves_doubt(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Lost | ErrorKind::Indeterminate | ErrorKind::InProgress)
}

/// Reports an error that any part of the work met.
pub(crate) fn note(error: &Error) {
    if leaves_doubt(error) {
        record(Seen::Doubt);
    }
}

/// Reports that an idempotent call nested in the work ended with no result.
#[cfg(feature = "idempotency")]
pub(crate) fn note_crash() {
    record(Seen::Doubt);
}

/// Reports the failure of a lock that stands around the whole of the work.
pub fn note_outermost(error: &Error) {
    record(if leaves_doubt(error) { Seen::Interruption } else { Seen::Rejection });
}

/// Lets `work` report to the caller's witness from another task.
pub(crate) fn inherit<F: Future>(work: F) -> impl Future<Output = F::Output> {
    scope(enclosing(), work)
}
