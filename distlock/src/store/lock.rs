//! What is asked of a store for locks.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use smallvec::SmallVec;

use super::lease::{LeaseId, Renew, Reply};
use super::topics::Subscription;
use crate::error::{Error, Result};

/// How often a waiter refreshes its place, and so how late it finds a turn whose notice was lost.
pub(crate) const REFRESH: Duration = Duration::from_millis(800);

pub(crate) trait LockStore: Send + Sync {
    /// Refuses a mode that this store does not have.
    fn check_mode(&self, _: Mode) -> Result<()> {
        Ok(())
    }

    fn acquire(&self, op: Acquire) -> Reply<Acquired>;

    fn renew(&self, op: Renew) -> Reply<bool>;

    fn release(&self, op: Release) -> Reply<bool>;

    /// Hints of releases, from a store that sends no [`Notice`] of a turn.
    fn watch(&self, _name: &str) -> Option<Subscription> {
        None
    }

    /// Ends every hold on the lock and tells the holders. Answers whether there was one. Grants
    /// after that of `newest` are spared, which makes a second run harmless.
    fn force_release(&self, name: &str, newest: &Holder) -> Reply<bool>;

    /// Describes the lock, unless nobody holds it.
    fn inspect(&self, name: &str) -> Reply<Option<LockInfo>>;

    /// The names of the locks that are held or waited for, perhaps with repeats.
    fn names(&self) -> BoxFuture<'_, Result<Vec<Arc<str>>>>;

    fn ping(&self) -> BoxFuture<'_, Result<()>>;

    /// What can be seen of the servers' set-up.
    #[cfg(feature = "cli")]
    fn examine(&self) -> BoxFuture<'_, Result<Vec<super::Finding>>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    #[cfg(feature = "postgres")]
    fn token_source(&self) -> TokenSource;

    /// Makes every later call of this client fail, in a store for tests.
    #[cfg(feature = "testing")]
    fn cut_off(&self) {}

    /// After a shutdown: closes what would keep a database from being dropped.
    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// Runs the user's commands, at most once, if every lease is live. Answers with their replies.
    fn if_held<'a>(
        &'a self,
        _leases: &'a [&LeaseId],
        _commands: &'a redis::Pipeline,
    ) -> BoxFuture<'a, Result<Vec<redis::Value>>> {
        Box::pin(async {
            Err(Error::config(
                "`if_held` runs Redis commands, which `memory://` and PostgreSQL cannot",
            ))
        })
    }
}

/// Where tokens come from, as far as that can be told: one server has many addresses. Those of two
/// sources say nothing about each other.
#[cfg(feature = "postgres")]
#[derive(Clone, Copy)]
pub(crate) enum TokenSource {
    Memory,
    Postgres,
    Redis {
        database: i64,
    },
    /// A plain count, which starts anew when Redis loses it.
    Redisson {
        database: i64,
    },
}

/// How a lock is held. Holders of different modes exclude each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Exclusive,
    Read,
    /// One of this many permits.
    Permit(u32),
}

impl Mode {
    /// Refuses two callers who disagree on a semaphore's size.
    pub(crate) fn agree_with(self, other: Self) -> Result<()> {
        match (self, other) {
            (Self::Permit(ours), Self::Permit(theirs)) if ours != theirs => {
                Err(Error::config(format!(
                    "this semaphore is in use with {theirs} permits, but was asked for with {ours}"
                )))
            }
            _ => Ok(()),
        }
    }
}

/// Takes the lock, or else takes or refreshes a place in its line.
///
/// An owner keeps its place, and its turn, from round to round, whatever it asks for. So a later
/// round replaces what an earlier one was granted, and a repeat gets the same answer.
#[derive(Clone)]
pub(crate) struct Acquire {
    pub(crate) name: Arc<str>,
    pub(crate) owner: u64,
    pub(crate) mode: Mode,
    /// One for each lease that is wanted.
    pub(crate) ttls: Ttls,
    /// How many fencing tokens a lease should have: 1 if there are several leases.
    pub(crate) tokens: u32,
    /// From 1.
    pub(crate) round: u64,
    /// How long to keep a place in line. Zero takes none.
    pub(crate) place: Duration,
}

pub(crate) type Ttls = SmallVec<[Duration; 1]>;

#[derive(Debug)]
pub(crate) enum Acquired {
    Granted(Grant),
    Busy {
        /// When it is worth asking again with no notice, as when a lease ends.
        ask_in: Duration,
        /// How often the place must be refreshed: [`REFRESH`], or less often if its turn is far off.
        refresh: Duration,
        /// Whether notices and hints are arriving, as far as the client knows.
        is_listening: bool,
    },
}

/// The first `leases` of those that were asked for: fewer than all only if there is no more room.
/// Each lasts its TTL from when the store received the request.
#[derive(Debug)]
pub(crate) struct Grant {
    /// At least one for each lease. If there are several leases, exactly one.
    pub(crate) tokens: Range<u64>,
    pub(crate) leases: usize,
    /// How long the request waited in this client before it was sent.
    pub(crate) queued: Duration,
    pub(crate) contention: Contention,
}

/// What a grant says of the other processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Contention {
    /// The lock was free, and the store has a cheaper release for as long as nobody else wants it.
    None,
    /// None waits now. A store with only one kind of release says this of a free lock too.
    Past,
    /// At least one waits in the store's line.
    Ongoing,
}

impl Contention {
    /// For a store that has only one kind of release.
    pub(super) fn of_line(has_waiters: bool) -> Self {
        if has_waiters { Self::Ongoing } else { Self::Past }
    }
}

impl Grant {
    pub(super) fn new(
        first_token: u64,
        tokens: u64,
        leases: usize,
        contention: Contention,
    ) -> Self {
        Self {
            tokens: first_token..first_token.saturating_add(tokens),
            leases,
            queued: Duration::ZERO,
            contention,
        }
    }
}

/// Gives something up, and calls whoever is next. Answers whether it was there.
#[derive(Clone)]
pub(crate) struct Release {
    pub(crate) name: Arc<str>,
    pub(crate) owner: u64,
    pub(crate) what: Released,
    /// The lease's TTL, if it was granted with [`Contention::None`].
    pub(crate) uncontended_ttl: Option<Duration>,
}

impl Release {
    pub(crate) fn new(name: Arc<str>, owner: u64, what: Released) -> Self {
        Self { name, owner, what, uncontended_ttl: None }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Released {
    /// With `linger`, it keeps everyone out for that much longer.
    Lease { token: u64, linger: Duration },
    /// The owner's place and all of its leases.
    Request,
}

/// A message from the store to this client.
#[derive(Debug)]
pub(crate) enum Notice {
    /// A waiter would get the lock if it asked now.
    Turn { name: Arc<str> },
    /// The owner's hold was ended by force.
    Revoked { name: Arc<str>, owner: u64 },
    /// Notices may have been missed, or the store may have forgotten leases.
    Gap,
}

/// A held lock, as the store saw it at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LockInfo {
    /// The lock's name.
    pub name: String,
    /// Who holds it: one writer, or any number of readers or permit holders. Never empty.
    pub holders: Vec<Holder>,
    /// How many clients have a place in the store's line. Each stands for all of its waiting
    /// tasks. A client whose own task holds the lock exclusively takes no place until that ends.
    pub waiting: usize,
}

/// One grant of a lock.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// The holding client's [label](crate::ClientBuilder::label).
    pub label: String,
    /// How long the lease lasts unless it is renewed.
    pub time_left: Duration,
    /// How long ago it was granted, by the store's clock, which its token follows. `None` in Redisson
    /// mode, where tokens are a count.
    pub age: Option<Duration>,
    /// The grant's first fencing token.
    pub token: u64,
}
