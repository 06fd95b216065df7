//! Leases: ownership with a deadline and a watchdog. A held lock, an idempotency claim and a queue
//! delivery each rest on one, so renewal, loss and giving up are written here once.

mod tenure;
mod watchdog;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;
use std::time::{Duration, Instant};

pub(crate) use self::tenure::{Span, Tenure};
use self::watchdog::Watchdog;
use crate::error::{Error, ErrorKind, Result};
use crate::limits::from_now;
use crate::runtime::{Background, backoff};
use crate::store::ops::{Claim, Renew};
use crate::store::{Reply, Store};

/// When a lease that began shorter than its TTL gets all of it. A hold that ends sooner costs no
/// renewal.
const EXTEND_AFTER: Duration = Duration::from_millis(100);

/// What happens to work whose lease is lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnLost {
    /// The work is dropped at the `.await` where it stands, and the call returns
    /// [`ErrorKind::Lost`].
    #[default]
    Cancel,
    /// Work that has started runs to its end, no longer protected, and the call returns its value.
    Continue,
}

impl OnLost {
    /// Runs `work`, checking `is_held` before every poll. `lost` wakes it when that turns false.
    pub(crate) async fn supervise<F: Future>(
        self,
        work: std::pin::Pin<&mut F>,
        is_held: impl Fn() -> bool,
        lost: impl Future<Output = ()>,
    ) -> Result<F::Output> {
        let (mut work, mut lost) = (work, pin!(lost));
        let mut watching = true;
        poll_fn(|cx| {
            if watching && !is_held() {
                return Poll::Ready(Err(Error::lost()));
            }
            watching = self == Self::Cancel;
            match work.as_mut().poll(cx) {
                Poll::Pending if watching => lost.as_mut().poll(cx).map(|()| Err(Error::lost())),
                polled => polled.map(Ok),
            }
        })
        .await
    }
}

/// One client's leases, and the store and thread that they live on.
pub(crate) struct Leases {
    pub(crate) store: Store,
    pub(crate) background: Background,
    #[cfg(feature = "idempotency")]
    pub(crate) warned: crate::telemetry::Warned,
    watchdog: Arc<Watchdog>,
    owners: AtomicU64,
}

impl Leases {
    pub(crate) fn new(store: Store, background: Background) -> Arc<Self> {
        let watchdog = Arc::new(Watchdog::default());
        background.spawn(watchdog.clone().run(store.clone()));
        Arc::new(Self {
            store,
            background,
            #[cfg(feature = "idempotency")]
            warned: Default::default(),
            watchdog,
            owners: AtomicU64::new(1),
        })
    }

    pub(crate) fn new_owner(&self) -> u64 {
        self.owners.fetch_add(1, Ordering::Relaxed)
    }

    /// Starts to keep a lease that the store has granted. It is renewed for `renew_for`.
    pub(crate) fn begin(
        &self,
        claim: Claim,
        span: Span,
        ttl: Duration,
        renew_for: Duration,
    ) -> Arc<Tenure> {
        let activity = self.background.activity();
        let tenure = Arc::new(Tenure::new(claim, span, ttl, from_now(renew_for), activity));
        if span.lasts < ttl {
            self.watchdog.plan(&tenure, from_now(EXTEND_AFTER));
        } else {
            self.watchdog.watch(&tenure);
        }
        tenure
    }

    /// Waits until the required replicas, if any, have a fresh grant.
    pub(crate) async fn confirm(store: &Store, claim: Claim, ttl: Duration) -> Result<()> {
        if !store.requires_replicas() {
            return Ok(());
        }
        let patience = store.timeout();
        // Whatever went wrong, the grant itself was made.
        match store
            .run_replicated(Renew { claim, ttl, patience })
            .await
            .map_err(Error::unanswered)?
        {
            true => Ok(()),
            false => Err(Error::unavailable("the grant ended before the replicas had it")),
        }
    }

    /// Asks now whether the store still has a lock's lease.
    pub(crate) fn verify(&self, tenure: &Arc<Tenure>) {
        if Instant::now() < tenure.renew_until {
            return self.watchdog.plan(tenure, Instant::now());
        }
        let (store, tenure) = (self.store.clone(), tenure.clone());
        self.background.spawn(async move {
            let (claim, patience) = (tenure.claim.clone(), store.timeout());
            if let Ok(false) = store.run(Renew { claim, ttl: Duration::ZERO, patience }).await {
                tenure.lose("the store no longer has it");
            }
        });
    }

    /// Stops keeping a lease. Answers whether it was held to the end.
    pub(crate) fn end(&self, tenure: &Tenure) -> bool {
        let was_held = tenure.end();
        self.watchdog.forget(tenure);
        was_held
    }

    /// Tells the store that a lease is over, by the operation that `send` starts, whose answer is
    /// whether the lease was still ours. After `tries` failures the caller gets the error, and the
    /// background thread goes on trying for one `ttl`, by when the lease has ended anyway.
    ///
    /// Run it as an errand, so that it survives its caller.
    pub(crate) async fn settle(
        self: Arc<Self>,
        ttl: Duration,
        tries: u32,
        send: impl Fn(&Store) -> Reply<bool> + Send + 'static,
    ) -> Result<bool> {
        let give_up = from_now(ttl);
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
        let activity = self.background.activity();
        self.background.clone().spawn(async move {
            for pause in backoff() {
                tokio::time::sleep(pause).await;
                let is_last = self.background.is_closed() || Instant::now() >= give_up;
                let failed = send(&self.store).await.err().map(|error| error.kind());
                if failed != Some(ErrorKind::Unavailable) || is_last {
                    break;
                }
            }
            drop(activity);
        });
        Err(error)
    }
}
