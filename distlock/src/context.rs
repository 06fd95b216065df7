//! What encloses a call: its default client, its locks and its idempotent attempt. This follows the
//! call, not the thread, and only [`detach`](crate::detach) carries it into another task.

use std::any::Any;
use std::cell::RefCell;
use std::mem::swap;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{self, Poll};
use std::time::Instant;

/// Untyped, so that the modules which own the parts can import this one.
type Part = Option<Arc<dyn Any + Send + Sync>>;

#[derive(Clone, Default)]
pub(crate) struct Context {
    /// Of `Client::as_default`.
    pub(crate) client: Part,
    /// The innermost lock, which knows those around it.
    pub(crate) lock: Part,
    /// The innermost attempt.
    pub(crate) attempt: Part,
    /// The locks that the enclosing transaction keeps.
    pub(crate) kept: Part,
    /// Of the innermost [`RunningWork`].
    pub(crate) began: Option<Weak<Instant>>,
}

/// An idempotent attempt or a queue's handler, which a shutdown after its beginning lets finish.
/// Tasks that it detached have that right only until this is dropped.
#[cfg(any(feature = "idempotency", feature = "queue"))]
pub(crate) struct RunningWork(Arc<Instant>);

#[cfg(any(feature = "idempotency", feature = "queue"))]
impl RunningWork {
    pub(crate) fn since(began: Instant) -> Self {
        Self(Arc::new(began))
    }

    pub(crate) fn context(&self) -> Context {
        Context { began: Some(Arc::downgrade(&self.0)), ..Context::default() }
    }
}

thread_local! {
    static CURRENT: RefCell<Context> = const {
        RefCell::new(Context { client: None, lock: None, attempt: None, kept: None, began: None })
    };
}

/// A thread that is ending has no context.
fn read<T: Default>(read: impl FnOnce(&Context) -> T) -> T {
    CURRENT.try_with(|current| read(&current.borrow())).unwrap_or_default()
}

pub(crate) fn get<T: Any + Send + Sync>(part: impl FnOnce(&Context) -> &Part) -> Option<Arc<T>> {
    read(|current| part(current).clone())?.downcast().ok()
}

/// When the outermost [`RunningWork`] around the caller began.
pub(crate) fn began() -> Option<Instant> {
    read(|current| current.began.as_ref()?.upgrade().map(|began| *began))
}

impl Context {
    pub(crate) fn current() -> Self {
        read(Self::clone)
    }

    /// Lets `work` see the parts that this has, also while it is dropped. For the others it sees
    /// those of whoever polls it.
    pub(crate) fn around<F: Future>(self, work: F) -> Enclosed<F> {
        Enclosed { context: self, work: Some(work) }
    }

    fn enter<T>(&mut self, run: impl FnOnce() -> T) -> T {
        let Self { client, lock, attempt, kept, began } = &*self;
        let has =
            [client.is_some(), lock.is_some(), attempt.is_some(), kept.is_some(), began.is_some()];
        let mut entered = Entered { outer: self, has };
        entered.swap();
        run()
    }
}

/// Keeps the parts that were replaced, and puts them back even after a panic.
struct Entered<'a> {
    outer: &'a mut Context,
    has: [bool; 5],
}

impl Entered<'_> {
    fn swap(&mut self) {
        let (outer, [client, lock, attempt, kept, began]) = (&mut *self.outer, self.has);
        _ = CURRENT.try_with(|current| {
            let current = &mut *current.borrow_mut();
            client.then(|| swap(&mut current.client, &mut outer.client));
            lock.then(|| swap(&mut current.lock, &mut outer.lock));
            attempt.then(|| swap(&mut current.attempt, &mut outer.attempt));
            kept.then(|| swap(&mut current.kept, &mut outer.kept));
            began.then(|| swap(&mut current.began, &mut outer.began));
        });
    }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        self.swap();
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
