//! A lock's names and options.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::lines::Lines;
use super::waiters::Terms;
use crate::error::{Error, Result};
use crate::lease::OnLost;
use crate::limits::{self, DEFAULT_TTL, FOREVER};
use crate::store::ops::Mode;
use crate::telemetry::Label;

const DEFAULT_WAIT: Duration = Duration::from_secs(10);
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
    pub(super) lines: Arc<Lines>,
    /// As given, without repeats.
    pub(super) names: SmallVec<[Arc<str>; 1]>,
    read: bool,
    permits: Option<u32>,
    ttl: Duration,
    wait: Option<Duration>,
    renew: bool,
    max_hold: Duration,
    pub(super) hold_at_least: Duration,
    pub(super) on_lost: OnLost,
    pub(crate) frees_key: bool,
    pub(super) label: Label,
}

impl Lock {
    pub(crate) fn new(lines: Arc<Lines>, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let lock = Self {
            lines,
            names: SmallVec::new(),
            read: false,
            permits: None,
            ttl: DEFAULT_TTL,
            wait: None,
            renew: true,
            max_hold: FOREVER,
            hold_at_least: Duration::ZERO,
            on_lost: OnLost::default(),
            frees_key: false,
            label: Label::Borrowed("unlabelled"),
        };
        lock.with_names(names)
    }

    /// The same options for other names.
    pub(crate) fn with_names(mut self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.names.clear();
        for name in names {
            if !self.names.iter().any(|known| **known == *name.as_ref()) {
                self.names.push(name.as_ref().into());
            }
            // One past the limit is enough to refuse it.
            if self.names.len() > MAX_NAMES {
                break;
            }
        }
        self
    }

    /// Takes the names as a reader, like [`Client::read_lock`](crate::Client::read_lock).
    pub fn read(mut self) -> Self {
        self.read = true;
        self
    }

    /// Takes one of `permits` permits, like [`Client::semaphore`](crate::Client::semaphore).
    pub fn permits(mut self, permits: u32) -> Self {
        self.permits = Some(permits);
        self
    }

    /// How long the lock outlives a holder that dies or is cut off: from 100 ms to 24 h, and 30 s
    /// by default. A living holder's lease is renewed at a third of it.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = ttl;
        self
    }

    /// How long to wait for other holders, and for the store during an outage: 10 s by default.
    /// Even with zero, the store is asked once and has the client's timeout to answer.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.wait = Some(wait);
        self
    }

    /// Waits with no limit.
    pub fn wait_forever(self) -> Self {
        self.wait(FOREVER)
    }

    /// With `false`, the lease is fixed: it is lost after one TTL.
    pub fn renew(mut self, renew: bool) -> Self {
        self.renew = renew;
        self
    }

    /// Stops renewing after this long, so that a hung holder loses the lock within one more TTL.
    pub fn max_hold(mut self, max_hold: Duration) -> Self {
        self.max_hold = max_hold.min(FOREVER);
        self
    }

    /// Keeps others out until this long after the lock was taken, even if it is released sooner,
    /// and makes the default wait zero. A job that every node starts at about the same time then
    /// runs on one of them. If the holder dies, the TTL applies instead.
    pub fn hold_at_least(mut self, duration: Duration) -> Self {
        self.hold_at_least = duration.min(FOREVER);
        self
    }

    /// What [`run`](Self::run) does with its work when the lease is lost.
    pub fn on_lost(mut self, on_lost: OnLost) -> Self {
        self.on_lost = on_lost;
        self
    }

    /// Says that idempotent work does nothing before it asks for this lock. A refusal then frees
    /// the idempotency key as `nothing_done` does, also under `strict`.
    pub fn frees_key(mut self) -> Self {
        self.frees_key = true;
        self
    }

    /// The lock's label in metrics, which should come from a small set. The attribute and the
    /// layers use their key's template; otherwise it is `unlabelled`.
    pub fn metric_label(mut self, label: impl Into<std::borrow::Cow<'static, str>>) -> Self {
        self.label = label.into();
        self
    }

    pub(super) fn wait_limit(&self) -> Duration {
        self.wait.unwrap_or(if self.hold_at_least.is_zero() {
            DEFAULT_WAIT
        } else {
            Duration::ZERO
        })
    }

    pub(super) fn mode(&self) -> Result<Mode> {
        match (self.read, self.permits) {
            (false, None) => Ok(Mode::Exclusive),
            (true, None) => Ok(Mode::Read),
            (true, Some(_)) => Err(Error::config("give a lock `read` or `permits`, not both")),
            (false, Some(0)) => {
                Err(Error::config("a semaphore needs at least 1 permit, and was given 0"))
            }
            (false, Some(permits)) => Ok(Mode::Permit(permits)),
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        if !(1..=MAX_NAMES).contains(&self.names.len()) {
            let fault = if self.names.is_empty() { "the list is empty" } else { "there are more" };
            return Err(Error::invalid(format!(
                "a lock takes 1 to {MAX_NAMES} names, and {fault}"
            )));
        }
        self.names.iter().try_for_each(|name| limits::check_name("lock name", name))?;
        limits::check_ttl(self.ttl)?;
        if self.mode()? != Mode::Exclusive && self.lines.leases.store.is_redisson_compatible() {
            return Err(Error::config("Redisson mode has no read locks or semaphores"));
        }
        Ok(())
    }

    /// What each name's line is asked for.
    pub(super) fn terms(&self) -> Result<Terms> {
        let mode = self.mode()?;
        let renew_for = if self.renew { self.max_hold } else { Duration::ZERO };
        let plain = renew_for == FOREVER && self.hold_at_least.is_zero();
        Ok(Terms { mode, ttl: self.ttl, renew_for, plain })
    }
}

impl fmt::Debug for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lock")
            .field("names", &self.names)
            .field("read", &self.read)
            .field("permits", &self.permits)
            .field("ttl", &self.ttl)
            .field("wait", &self.wait_limit())
            .finish_non_exhaustive()
    }
}
