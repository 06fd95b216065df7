//! What encloses a call: its default client, its locks and its idempotent attempt.
//!
//! The context follows the call, not the thread: a future that is [enclosed](Context::around) sees it
//! in every poll. Locks and claims are shared by the contexts that have them, so work that outlives its
//! caller keeps them for as long as it runs.

use std::cell::RefCell;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{self, Poll};
use std::time::Instant;

use smallvec::SmallVec;

use crate::error::Error;
use crate::evidence::Evidence;
use crate::lease::{LeaseState, OnLost};
use crate::lock::{Frame, Lines};
use crate::runtime::Standing;

#[derive(Clone, Default)]
pub(crate) struct Context {
    /// Of `Client::as_default`.
    pub(crate) client: Option<Arc<Lines>>,
    /// The innermost lock, which knows those around it.
    pub(crate) lock: Option<Arc<Frame>>,
    /// The leases whose loss cancels the work.
    pub(crate) vital_leases: SmallVec<[Arc<LeaseState>; 2]>,
    /// Of the innermost attempt or step.
    pub(crate) evidence: Option<Arc<Evidence>>,
    /// Of every attempt.
    #[cfg(feature = "idempotency")]
    pub(crate) claims: SmallVec<[Arc<crate::idempotency::Claim>; 1]>,
    /// Of the innermost attempt, or of a request with no key.
    #[cfg(feature = "idempotency")]
    pub(crate) steps: Option<Arc<crate::idempotency::Journal>>,
    #[cfg(feature = "idempotency")]
    pub(crate) is_in_step: bool,
    /// Of the innermost attempt or step, if that is transactional.
    #[cfg(feature = "postgres")]
    pub(crate) transaction: Option<Arc<crate::transaction::Work>>,
    /// The locks of a transaction, however far out that is.
    #[cfg(feature = "postgres")]
    pub(crate) kept: Option<Arc<crate::transaction::KeptLocks>>,
    /// When the attempt or the queue's handler began, for as long as that runs.
    pub(crate) running_since: Weak<Instant>,
    /// When the outermost attribute or layer asked for its lock.
    pub(crate) locked_since: Option<Instant>,
}

thread_local! {
    static CURRENT: RefCell<Context> = RefCell::default();
}

/// A thread that is ending has no context.
pub(crate) fn read<T: Default>(read: impl FnOnce(&Context) -> T) -> T {
    CURRENT.try_with(|current| read(&current.borrow())).unwrap_or_default()
}

/// What the caller may still do after a shutdown.
pub(crate) fn standing() -> Standing {
    read(|context| match (context.running_since.upgrade(), context.locked_since) {
        (Some(since), _) => Standing::RunningWork(*since),
        (None, Some(since)) => Standing::LockedBody(since),
        (None, None) => Standing::Ordinary,
    })
}

pub(crate) fn evidence() -> Option<Arc<Evidence>> {
    read(|context| context.evidence.clone())
}

/// The locks of the transaction around the caller, while that is open.
#[cfg(feature = "postgres")]
pub(crate) fn kept_locks() -> Option<Arc<crate::transaction::KeptLocks>> {
    read(|context| context.kept.clone()).filter(|kept| !kept.has_ended())
}

/// Every error passes through here on its way to the user's code.
pub(crate) fn noted(error: Error) -> Error {
    match evidence() {
        Some(evidence) => evidence.note_error(error),
        None => error,
    }
}

impl Context {
    pub(crate) fn current() -> Self {
        read(Self::clone)
    }

    /// Adds a lease that the work runs under.
    pub(crate) fn watch(&mut self, lease: &Arc<LeaseState>, on_lost: OnLost) {
        if on_lost == OnLost::Cancel {
            self.vital_leases.push(lease.clone());
        }
    }

    /// For an attempt or a step. If it has no transaction, it cannot use one further out either.
    #[cfg(feature = "postgres")]
    pub(crate) fn enter_transaction(&mut self, work: Option<Arc<crate::transaction::Work>>) {
        self.kept = work.as_ref().map(|work| work.kept.clone()).or(self.kept.take());
        self.transaction = work;
    }

    /// Lets `work` see this context, also while it is dropped.
    pub(crate) fn around<F: Future>(self, work: F) -> Enclosed<F> {
        Enclosed { context: self, work: Some(work) }
    }

    fn enter<T>(&mut self, run: impl FnOnce() -> T) -> T {
        self.swap_with_current();
        let _leave_even_after_a_panic = Entered(self);
        run()
    }

    fn swap_with_current(&mut self) {
        _ = CURRENT.try_with(|current| std::mem::swap(&mut *current.borrow_mut(), self));
    }
}

/// Has the context that was replaced.
struct Entered<'a>(&'a mut Context);

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        self.0.swap_with_current();
    }
}

pin_project_lite::pin_project! {
    /// See [`Context::around`].
    pub(crate) struct Enclosed<F> {
        context: Context,
        #[pin]
        work: Option<F>,
    }

    impl<F> PinnedDrop for Enclosed<F> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            this.context.enter(|| this.work.set(None));
        }
    }
}

impl<F: Future> Future for Enclosed<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        this.context.enter(|| this.work.as_pin_mut().map_or(Poll::Pending, |work| work.poll(cx)))
    }
}
