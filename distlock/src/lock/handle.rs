//! A lock's names and options, as a user keeps them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::lines::Lines;
use super::options::LockOptions;
use crate::error::{Error, Result};
use crate::lease::OnLost;
use crate::limits::{self, FOREVER};

const MAX_NAMES: usize = 64;

/// A named lock and its options. It holds nothing by itself, and can be kept and used many times.
///
/// One holder has a name at a time, and waiters get it in turn. The lock is released on every
/// exit, and a dead holder's lock is free within one TTL. A lease cannot stop a process that is
/// paused past its TTL and then goes on: guard such writes with [`if_held`](crate::Lease::if_held)
/// or a [fencing token](crate::Lease::token). Where one database constraint or one atomic
/// decrement can do the job, that is the better tool.
///
/// ```
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> Result<(), distlock::Error> {
/// let client = distlock::Client::connect("memory://").await?;
/// let lock = client.lock("coupon_100").ttl(Duration::from_secs(10));
///
/// let first = lock.run(async { distlock::current().map(|lease| lease.token()) }).await?;
///
/// let guard = lock.acquire().await?;
/// assert!(Some(guard.token()) > first);
/// guard.release().await?;
/// # Ok(()) }
/// ```
///
/// Names and options are checked when the lock is taken.
#[derive(Clone)]
#[must_use = "nothing is locked until `run` or `acquire` is awaited"]
pub struct Lock {
    pub(crate) lines: Arc<Lines>,
    /// As given, without repeats.
    pub(super) names: SmallVec<[Arc<str>; 1]>,
    pub(crate) options: LockOptions,
}

impl Lock {
    pub(crate) fn new(lines: Arc<Lines>, given: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let mut names = SmallVec::<[Arc<str>; 1]>::new();
        for name in given {
            if !names.iter().any(|known| **known == *name.as_ref()) {
                names.push(name.as_ref().into());
            }
            // One past the limit is enough to refuse it.
            if names.len() > MAX_NAMES {
                break;
            }
        }
        Self { lines, names, options: LockOptions::default() }
    }

    pub(crate) fn renamed(&self, names: Vec<String>) -> Self {
        Self { options: self.options.clone(), ..Self::new(self.lines.clone(), names) }
    }

    /// Takes the names as a reader, like [`Client::read_lock`](crate::Client::read_lock).
    pub fn read(mut self) -> Self {
        self.options.read = true;
        self
    }

    /// Takes one of `permits` permits, like [`Client::semaphore`](crate::Client::semaphore).
    pub fn permits(mut self, permits: u32) -> Self {
        self.options.permits = Some(permits);
        self
    }

    /// How long the lock outlives a holder that dies or is cut off: from 100 ms to 24 h, and 30 s
    /// by default. A living holder's lease is renewed at a third of it.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.options.ttl = Some(ttl);
        self
    }

    /// How long to wait for other holders, and for the store during an outage: 10 s by default.
    /// Even with zero, the store is asked once and has the client's timeout to answer.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.options.wait = Some(wait);
        self
    }

    /// Waits with no limit.
    pub fn wait_forever(self) -> Self {
        self.wait(FOREVER)
    }

    /// With `false`, the lease is fixed: it is lost after one TTL.
    pub fn renew(mut self, renew: bool) -> Self {
        self.options.renew = renew;
        self
    }

    /// Stops renewing after this long, so that a hung holder loses the lock within one more TTL.
    pub fn max_hold(mut self, max_hold: Duration) -> Self {
        self.options.max_hold = max_hold.min(FOREVER);
        self
    }

    /// Keeps others out until this long after the lock was taken, even if it is released sooner,
    /// and makes the default wait zero. If the holder dies, the TTL applies instead.
    ///
    /// It suits a cool-down. A job that must run once in each period is better keyed by its tick, as
    /// the manual's recipes show.
    ///
    /// A refusal's `Retry-After` is the time that is left.
    pub fn hold_at_least(mut self, duration: Duration) -> Self {
        self.options.hold_at_least = duration.min(FOREVER);
        self
    }

    /// How long the lock stays taken after work under [`run`](Self::run) was dropped halfway, so
    /// that a write which is on its way lands before the next holder reads: 1 s by default, and never
    /// more than the TTL.
    ///
    /// Calls that re-enter one hold do not wait for it.
    pub fn settle(mut self, duration: Duration) -> Self {
        self.options.settle = duration;
        self
    }

    /// What [`run`](Self::run) does with its work when the lease is lost.
    pub fn on_lost(mut self, on_lost: OnLost) -> Self {
        self.options.on_lost = on_lost;
        self
    }

    /// Says that idempotent work does nothing before it asks for this lock. If it is the work's
    /// first lock, and the work ends with its refusal, the idempotency key is freed.
    pub fn frees_key(mut self) -> Self {
        self.options.role.frees_key = true;
        self
    }

    /// The lock's label in metrics, which should come from a small set. The attribute and the
    /// layers use their key's template; otherwise it is `unlabelled`.
    pub fn metric_label(mut self, label: impl Into<std::borrow::Cow<'static, str>>) -> Self {
        self.options.label = label.into();
        self
    }

    pub(super) fn check(&self) -> Result<()> {
        if !(1..=MAX_NAMES).contains(&self.names.len()) {
            let fault = if self.names.is_empty() { "the list is empty" } else { "there are more" };
            return Err(Error::invalid(format!(
                "a lock takes 1 to {MAX_NAMES} names, and {fault}"
            )));
        }
        self.names.iter().try_for_each(|name| limits::check_name("lock name", name))?;
        self.options.ttl.map_or(Ok(()), limits::check_ttl)?;
        self.lines.core.store.locks.check_mode(self.options.mode()?)
    }
}

impl fmt::Debug for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lock").field("names", &self.names).field("options", &self.options).finish()
    }
}
