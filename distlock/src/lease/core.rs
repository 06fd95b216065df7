//! Starts and ends a client's leases, for its locks, idempotent calls and queues alike.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::state::{GONE, LeaseState, Validity};
use super::watchdog::Watchdog;
use crate::error::{ErrorKind, Result};
use crate::limits::{Defaults, FOREVER};
use crate::runtime::{Background, Runtime, backoff};
use crate::store::{LeaseId, Renew, Reply, Store};

/// One client's store and runtime, and the watchdog that keeps its leases.
pub(crate) struct Core {
    pub(crate) store: Store,
    pub(crate) runtime: Runtime,
    pub(crate) background: Background,
    pub(crate) defaults: Defaults,
    /// Keeps fences apart, whichever store has the locks.
    #[cfg_attr(not(feature = "idempotency"), expect(dead_code))]
    pub(crate) prefix: String,
    #[cfg_attr(not(feature = "idempotency"), expect(dead_code))]
    pub(crate) label: String,
    watchdog: Arc<Watchdog>,
    owners: AtomicU64,
}

impl Core {
    pub(crate) fn new(
        store: Store,
        background: Background,
        defaults: Defaults,
        prefix: String,
        label: String,
    ) -> Arc<Self> {
        let runtime = background.runtime().clone();
        let watchdog = Arc::new(Watchdog::new(runtime.clone()));
        background.spawn_for_life(watchdog.clone().run(store.clone()));
        Arc::new(Self {
            store,
            runtime,
            background,
            defaults,
            prefix,
            label,
            watchdog,
            owners: AtomicU64::new(1),
        })
    }

    pub(crate) fn new_owner(&self) -> u64 {
        self.owners.fetch_add(1, Ordering::Relaxed)
    }

    /// Starts to keep a lease that the store has granted. It is renewed for `renew_for`.
    pub(crate) fn keep(
        &self,
        id: LeaseId,
        validity: Validity,
        renew_for: Duration,
    ) -> Arc<LeaseState> {
        let lease = Arc::new(LeaseState::new(&self.background, id, validity, renew_for));
        self.watchdog.watch(&lease);
        lease
    }

    /// Asks now whether the store still has a lock's lease.
    pub(crate) fn verify(&self, lease: &Arc<LeaseState>) {
        let now = self.runtime.now();
        if now < lease.renew_until {
            return self.watchdog.plan(lease, now);
        }
        let (store, runtime, lease) = (self.store.clone(), self.runtime.clone(), lease.clone());
        self.runtime.spawn_in_background(async move {
            let mut pauses = backoff(runtime.random());
            while let Some(deadline) = lease.deadline() {
                // A new server may lack the last renewal, and would end the lease before its holder.
                let ttl = runtime.until(deadline);
                match store.renew(Renew { lease: lease.id.clone(), ttl, patience: FOREVER }).await {
                    Ok(true) => return,
                    Ok(false) => return lease.lose(GONE),
                    Err(_) => {
                        _ = runtime.timeout(pauses.next().unwrap_or_default(), lease.over()).await
                    }
                }
            }
        });
    }

    #[cfg(feature = "testing")]
    pub(crate) fn lose_every_lease(&self) {
        for lease in self.watchdog.leases() {
            lease.lose("its client was killed");
        }
    }

    /// Stops keeping a lease. Answers whether it was held to the end.
    pub(crate) fn end(&self, lease: &LeaseState) -> bool {
        let was_held = lease.end();
        self.watchdog.forget(lease);
        was_held
    }

    /// Tells the store that a lease is over, by the operation that `send` starts, whose answer is
    /// whether the lease was still ours. After `tries` failures the caller gets the error, and the
    /// background thread goes on trying for one `ttl`. `send` is dropped after the last try.
    ///
    /// Run it under [`Background::must_finish`], so that it survives its caller.
    pub(crate) async fn report_end(
        self: Arc<Self>,
        ttl: Duration,
        tries: u32,
        send: impl Fn(&Store) -> Reply<bool> + Send + 'static,
    ) -> Result<bool> {
        let (mut tried, mut may_have_run) = (1, false);
        let error = loop {
            match send(&self.store).await {
                // An unanswered try may be why it is no longer ours.
                Ok(ours) => return Ok(ours || may_have_run),
                Err(error) if error.kind() != ErrorKind::Unavailable => return Err(error),
                Err(error) if tried >= tries => break error,
                Err(error) => {
                    (tried, may_have_run) = (tried + 1, may_have_run || error.is_unanswered())
                }
            }
        };
        let (blocker, give_up) = (self.background.block_shutdown(), self.runtime.after(ttl));
        self.runtime.clone().spawn_in_background(async move {
            for pause in backoff(self.runtime.random()) {
                self.runtime.sleep(pause).await;
                let is_last = self.background.is_closed() || self.runtime.now() >= give_up;
                let failed = send(&self.store).await.err().map(|error| error.kind());
                if failed != Some(ErrorKind::Unavailable) || is_last {
                    break;
                }
            }
            drop(blocker);
        });
        Err(error)
    }
}
