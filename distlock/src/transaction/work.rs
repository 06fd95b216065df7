//! The transaction of transactional work, from its first use to its end.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use sqlx::{Connection, PgConnection};
use tokio::sync::{Mutex, OwnedMappedMutexGuard, OwnedMutexGuard};

use super::kept::{KeptLocks, Lent};
use super::open::{Isolation, RolledBack, UserTransaction, fixes_snapshot, refuse_writes_if_ended};
use super::result::Stores;
use crate::error::{Error, ErrorKind, Result};
use crate::lease::{Core, LeaseState};
use crate::lock::Frame;
use crate::store::Store;
use crate::store::postgres::Database;

/// The guard that [`transaction`](crate::transaction) gives. It dereferences to a [`PgConnection`].
pub struct Transaction {
    open: OwnedMappedMutexGuard<Option<UserTransaction>, PgConnection>,
    _lent: Lent,
}

impl Deref for Transaction {
    type Target = PgConnection;

    fn deref(&self) -> &PgConnection {
        &self.open
    }
}

impl DerefMut for Transaction {
    fn deref_mut(&mut self) -> &mut PgConnection {
        refuse_writes_if_ended(&mut self.open);
        &mut self.open
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").finish_non_exhaustive()
    }
}

/// What a transaction must know of its attempt.
pub(crate) struct Terms {
    /// `None` for a request with no key.
    pub(crate) claim: Option<Arc<LeaseState>>,
    pub(crate) stores: Stores,
    pub(crate) ttl: Duration,
    pub(crate) isolation: Option<Isolation>,
}

/// The transaction of one attempt, or of one run of a step.
pub(crate) struct Work {
    core: Arc<Core>,
    database: Database,
    terms: Terms,
    owner: u64,
    pub(crate) kept: Arc<KeptLocks>,
    open: Arc<Mutex<Option<UserTransaction>>>,
    /// Whether the work was ever handed the connection.
    has_begun: AtomicBool,
    is_closed: AtomicBool,
    was_ended_by_work: AtomicBool,
    /// The queues whose consumers must hear of the commit.
    #[cfg(feature = "queue")]
    pub(crate) sent_to: parking_lot::Mutex<std::collections::BTreeSet<Arc<str>>>,
}

impl Work {
    pub(crate) fn new(
        core: Arc<Core>,
        terms: Terms,
        locks_around: Option<Arc<Frame>>,
    ) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            database: core.store.database("transactional")?.clone(),
            owner: terms.claim.as_ref().map_or_else(|| core.new_owner(), |claim| claim.id.owner),
            core,
            terms,
            kept: KeptLocks::new(locks_around),
            open: Arc::default(),
            has_begun: false.into(),
            is_closed: false.into(),
            was_ended_by_work: false.into(),
            #[cfg(feature = "queue")]
            sent_to: Default::default(),
        }))
    }

    fn check_leases(&self) -> Result<()> {
        let are_held =
            self.terms.claim.as_ref().is_none_or(|it| it.is_held()) && self.kept.are_held();
        if are_held { Ok(()) } else { Err(Error::lost()) }
    }

    pub(crate) async fn lend(&self) -> Result<Transaction> {
        let taken =
            || Error::config("drop the guard from `transaction()` before you ask for another");
        let ended = || Error::config("the transaction has ended");
        let lent = self.kept.lend().ok_or_else(taken)?;
        let mut open = self.open.clone().try_lock_owned().map_err(|_| ended())?;
        if open.is_none() && !self.is_closed.load(Ordering::SeqCst) {
            *open = Some(self.begin().await?);
        }
        if self.is_closed.load(Ordering::SeqCst) {
            return Err(ended());
        }
        let open = OwnedMutexGuard::try_map(open, |open| Some(open.as_mut()?.connection()));
        // A statement outside it would commit by itself.
        let mut open = open.ok().filter(|it| it.is_in_transaction()).ok_or_else(ended)?;
        // After the transaction is marked, so that whoever takes the claim over will find it.
        self.check_leases()?;
        self.kept.fence(&mut open).await?;
        self.has_begun.store(true, Ordering::SeqCst);
        Ok(Transaction { open, _lent: lent })
    }

    async fn begin(&self) -> Result<UserTransaction> {
        let isolation = self.terms.isolation;
        self.kept.set_snapshot(fixes_snapshot(&self.database, isolation));
        let begun = UserTransaction::begin(&self.database, self.owner, isolation, &self.kept).await;
        self.kept.set_snapshot(begun.is_ok() && fixes_snapshot(&self.database, isolation));
        begun
    }

    /// The work has ended. Answers whether it has, or may have, used the transaction.
    pub(crate) fn close(&self) -> bool {
        self.is_closed.store(true, Ordering::SeqCst);
        self.kept.close();
        self.kept.is_lent() || self.has_begun.load(Ordering::SeqCst)
    }

    /// Known once it has been rolled back.
    pub(crate) fn was_ended_by_work(&self) -> bool {
        self.was_ended_by_work.load(Ordering::SeqCst)
    }

    pub(crate) async fn roll_back(&self) {
        let is_over = match self.open.try_lock().map(|mut open| open.take()) {
            Ok(Some(mut open)) => {
                let RolledBack { is_confirmed, was_ended_by_work } = open.roll_back().await;
                self.was_ended_by_work.store(was_ended_by_work, Ordering::SeqCst);
                open.put_away(self.check_leases().is_ok());
                is_confirmed
            }
            Ok(None) => true,
            Err(_still_lent) => false,
        };
        self.release_locks(is_over).await;
    }

    /// Unless the transaction `is_over`, it is first ended from outside. The locks wait for that,
    /// for up to a TTL.
    async fn release_locks(&self, is_over: bool) {
        if is_over {
            return self.kept.release().await;
        }
        let (database, owner) = (self.database.clone(), self.owner);
        let locks = parking_lot::Mutex::new(self.kept.release());
        let end = move |_: &Store| {
            let _until_this_is_dropped = &locks;
            database.end_transaction(owner)
        };
        _ = self.core.clone().report_end(self.terms.ttl, 1, end).await;
    }

    /// Answers whether there is a synchronous standby. After an error the locks are given up.
    pub(crate) async fn commit(&self, result: Arc<[u8]>) -> Result<bool> {
        let (runtime, limit) = (&self.core.runtime, self.terms.ttl);
        let too_slow = || Error::unavailable("PostgreSQL did not end the transaction within a TTL");
        let prepared = runtime.timeout(limit, self.prepare(result)).await;
        let (mut open, has_standby) = match prepared.unwrap_or_else(|| Err(too_slow())) {
            Ok(prepared) => prepared,
            Err(error) => {
                self.roll_back().await;
                return Err(error);
            }
        };
        if let (Some(claim), Stores::Result { .. }) = (&self.terms.claim, &self.terms.stores) {
            claim.expect_end();
        }
        let committed = runtime.timeout(limit, open.commit()).await;
        open.put_away(self.check_leases().is_ok());
        let Err(error) = committed.unwrap_or_else(|| Err(too_slow().unanswered())) else {
            return Ok(has_standby);
        };
        self.release_locks(!error.is_unanswered()).await;
        Err(error.in_doubt_if_unanswered())
    }

    /// Everything before the COMMIT.
    async fn prepare(&self, result: Arc<[u8]>) -> Result<(UserTransaction, bool)> {
        let outlived = || {
            Error::config("a guard from `transaction()` outlived the work, which is rolled back")
        };
        let mut slot = self.open.try_lock().map_err(|_| outlived())?;
        let open = slot.as_mut().ok_or_else(outlived)?;
        self.check_leases()?;
        self.kept.fence(open.connection()).await?;
        let has_standby = open.store(&self.terms.stores, &result).await?;
        self.check_leases()?;
        Ok((slot.take().ok_or_else(outlived)?, has_standby))
    }

    /// What follows a commit. With a standby the caller waits for it, because a COMMIT whose wait
    /// for the standby was cancelled reports success too.
    pub(crate) async fn confirm(&self, has_standby: bool) -> Result<()> {
        let background = &self.core.background;
        #[cfg(feature = "queue")]
        for queue in std::mem::take(&mut *self.sent_to.lock()) {
            drop(background.must_finish(self.database.announce(&queue)));
        }
        let confirmed = match (&self.terms.stores, &self.terms.claim) {
            (Stores::Result { .. }, Some(claim)) if has_standby => {
                Some(background.must_finish(self.database.confirm_commit(&claim.id)))
            }
            (Stores::Step(mark), _) if has_standby => {
                Some(background.must_finish(self.database.confirm_step(mark.clone())))
            }
            (Stores::Result { .. }, Some(claim)) => {
                self.database.drop_claim_soon(claim.id.clone(), background);
                None
            }
            _ => None,
        };
        self.kept.release().await;
        let Some(confirmed) = confirmed else { return Ok(()) };
        match confirmed.await {
            Ok(true) => Ok(()),
            _ => Err(Error::new(
                ErrorKind::Indeterminate,
                "the work has committed, but the standby has not confirmed that",
            )),
        }
    }
}
