//! What an idempotent attempt sees of the locks and calls inside its work, whatever the code between
//! them makes of their errors. `idempotency/ending.rs` draws the conclusion.
#![cfg_attr(not(all(feature = "idempotency", feature = "__http")), allow(dead_code))]

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

use crate::error::{Error, ErrorKind};

pub(crate) struct Evidence {
    pub(crate) attempt: u32,
    pub(crate) is_repeatable: bool,
    pub(crate) is_strict: bool,
    pub(crate) seen: Mutex<Seen>,
    /// Set when a key has failed and no retry will run. Nested attempts share it, and so does each
    /// error inside them, which then advises no retry.
    pub(crate) is_blocked: Arc<AtomicBool>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Seen {
    /// The work has waited for something, as it does for any I/O.
    pub(crate) has_waited: bool,
    /// How many locks it has asked for, and idempotent calls it has made.
    pub(crate) calls: u32,
    /// A nested idempotent call or a step has run, now or earlier.
    pub(crate) has_nested_call: bool,
    /// It has come to a step, or is a workflow.
    pub(crate) has_step: bool,
    /// It is a workflow's last attempt.
    pub(crate) is_last: bool,
    pub(crate) has_stored_result: bool,
    pub(crate) said_nothing_done: bool,
    /// Of its first lock, while the work has neither waited nor made a call since.
    pub(crate) refusal: Option<Refusal>,
    /// distlock has given it an error.
    pub(crate) met_error: bool,
    /// One of those left open what was done.
    pub(crate) is_in_doubt: bool,
    /// Its handler was cut short by the loss of its lock.
    pub(crate) was_interrupted: bool,
}

/// A refusal that may show that nothing was done.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Refusal {
    /// Otherwise the lock is a handler's.
    pub(crate) frees_key: bool,
    /// It reached the work as an ordinary value, and not as an `Err`.
    pub(crate) is_rendered: bool,
}

/// What a lock means to the attempt around it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Role {
    /// The user says that nothing is done before it.
    pub frees_key: bool,
    /// It is a `LockLayer`, or the attribute on a request's handler.
    pub guards_handler: bool,
}

impl Evidence {
    /// `outer` is the key's, unless it is a request with no key.
    pub(crate) fn of_step(outer: Option<&Self>, is_repeatable: bool) -> Arc<Self> {
        let is_last = outer.is_some_and(|outer| outer.seen.lock().is_last);
        Arc::new(Self {
            attempt: outer.map_or(1, |outer| outer.attempt),
            is_repeatable,
            is_strict: outer.is_some_and(|outer| outer.is_strict),
            seen: Mutex::new(Seen { is_last, ..Seen::default() }),
            is_blocked: outer.map(|outer| outer.is_blocked.clone()).unwrap_or_default(),
        })
    }

    /// Whether no retry would run if the work failed now.
    pub(crate) fn would_block_key(&self) -> bool {
        let seen = self.seen.lock();
        let is_freed = seen.refusal.is_some_and(|refusal| refusal.frees_key || !self.is_strict);
        !self.is_repeatable
            && (seen.is_in_doubt || seen.has_step || !(is_freed || seen.said_nothing_done))
    }

    /// Runs the work, and notes whenever it waits.
    pub(crate) fn watch<F: Future>(
        &self,
        mut work: Pin<Box<F>>,
    ) -> impl Future<Output = F::Output> {
        poll_fn(move |cx| {
            let polled = work.as_mut().poll(cx);
            if polled.is_pending() {
                let mut seen = self.seen.lock();
                (seen.has_waited, seen.refusal) = (true, None);
            }
            polled
        })
    }

    pub(crate) fn note_step(&self) {
        self.note_call();
        let mut seen = self.seen.lock();
        (seen.has_step, seen.has_nested_call) = (true, true);
    }

    /// The work goes on, so what it said before is void. Answers whether it has waited yet.
    pub(crate) fn note_call(&self) -> bool {
        let mut seen = self.seen.lock();
        seen.calls = seen.calls.saturating_add(1);
        seen.said_nothing_done = false;
        seen.refusal = None;
        seen.has_waited
    }

    /// `had_waited` is what [`Self::note_call`] answered for this lock.
    pub(crate) fn note_refusal(&self, role: Role, had_waited: bool, error: Error) -> Error {
        let mut seen = self.seen.lock();
        if seen.calls == 1 && (role.frees_key || role.guards_handler && !had_waited) {
            seen.refusal = Some(Refusal { frees_key: role.frees_key, is_rendered: false });
        }
        drop(seen);
        self.note_error(error)
    }

    pub(crate) fn note_error(&self, error: Error) -> Error {
        use ErrorKind::{InProgress, Indeterminate, Lost};
        let mut seen = self.seen.lock();
        seen.met_error = true;
        seen.is_in_doubt |= matches!(error.kind(), Lost | Indeterminate | InProgress);
        error.inside_attempt(self.is_blocked.clone())
    }

    /// The errors that a nested call has met may be what it failed with.
    pub(crate) fn note_nested_failure(&self, nested: Seen) {
        let mut seen = self.seen.lock();
        seen.met_error |= nested.met_error;
        seen.is_in_doubt |= nested.is_in_doubt;
    }
}
