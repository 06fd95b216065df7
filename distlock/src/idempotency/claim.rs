//! The lease on a key's record.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::ending::{Cause, INTERRUPTED};
use super::id::RecordId;
use crate::error::Result;
use crate::lease::{Core, LeaseState};
use crate::store::Store;
use crate::store::record::{Ending, Finish};

/// The attempt shares it with whatever it leaves running. Unless it has been ended, it ends when the
/// last of them drops it.
pub(crate) struct Claim {
    core: Arc<Core>,
    pub(super) lease: Arc<LeaseState>,
    pub(super) attempt: u32,
    pub(super) fingerprint: Arc<str>,
    retain: Duration,
    /// If it fails.
    cause: Mutex<Cause>,
    /// `None` once it has been ended.
    open: Mutex<Option<Open>>,
}

struct Open {
    has_started: bool,
    running_since: Arc<Instant>,
}

impl Claim {
    pub(super) fn new(
        core: Arc<Core>,
        lease: Arc<LeaseState>,
        attempt: u32,
        fingerprint: Arc<str>,
        retain: Duration,
        began: Instant,
    ) -> Self {
        let open = Mutex::new(Some(Open { has_started: false, running_since: began.into() }));
        Self { core, lease, attempt, fingerprint, retain, cause: INTERRUPTED.into(), open }
    }

    pub(super) fn id(&self) -> RecordId {
        let owner = self.core.store.records.name_of(self.lease.id.owner);
        RecordId::of_unfinished(&self.lease.id.name, owner)
    }

    pub(super) fn note_cause(&self, cause: Cause) {
        *self.cause.lock() = cause;
    }

    pub(super) fn running_since(&self) -> Weak<Instant> {
        self.open.lock().as_ref().map_or_else(Weak::new, |open| Arc::downgrade(&open.running_since))
    }

    pub(super) fn note_start(&self) {
        if let Some(open) = &mut *self.open.lock() {
            open.has_started = true;
        }
    }

    pub(super) fn has_started(&self) -> bool {
        self.open.lock().as_ref().is_some_and(|open| open.has_started)
    }

    /// Answers whether the record was still this attempt's. Run it under `must_finish`.
    pub(super) fn end(&self, ending: Ending) -> impl Future<Output = Result<bool>> + use<> {
        *self.open.lock() = None;
        // While a result is on its way the claim is kept, or a retry would find a failed key.
        let renewed = if ending.result().is_some() {
            self.lease.expect_end();
            Some(Renewed { core: self.core.clone(), lease: self.lease.clone() })
        } else {
            self.core.end(&self.lease);
            None
        };
        let (id, owner) = (self.lease.id.name.clone(), self.lease.id.owner);
        let has_failed = matches!(ending, Ending::Failed(_) | Ending::Crashed);
        let cause = if has_failed { self.cause.lock().clone() } else { Cause::default() };
        let op = Finish { id, owner, ending, cause, retain: self.retain };
        finish(self.core.clone(), op, self.lease.ttl, renewed)
    }

    /// The attempt's transaction has stored the result.
    #[cfg(feature = "postgres")]
    pub(super) fn end_by_commit(&self) {
        *self.open.lock() = None;
        self.core.end(&self.lease);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let Some(open) = self.open.get_mut().take() else { return };
        let _until_the_call_blocks_it = self.core.background.block_shutdown();
        let ending = if open.has_started { Ending::Crashed } else { Ending::Unstarted };
        drop(self.core.background.must_finish(self.end(ending)));
    }
}

/// Renews a claim until it is dropped.
pub(super) struct Renewed {
    core: Arc<Core>,
    lease: Arc<LeaseState>,
}

impl Drop for Renewed {
    fn drop(&mut self) {
        self.core.end(&self.lease);
    }
}

pub(super) fn finish(
    core: Arc<Core>,
    op: Finish,
    ttl: Duration,
    renewed: Option<Renewed>,
) -> impl Future<Output = Result<bool>> {
    // A claim that runs out fails its key, so one under which nothing was done is worth more tries.
    let frees_key = matches!(op.ending, Ending::Freed | Ending::Unstarted);
    core.report_end(
        if frees_key { ttl.max(Duration::from_secs(300)) } else { ttl },
        1,
        move |store: &Store| {
            let _until_the_last_try = &renewed;
            store.records.finish(op.clone())
        },
    )
}
