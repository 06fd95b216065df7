//! A holder's view of its lock.

use std::fmt;
use std::sync::Arc;

use redis::{FromRedisValue, Pipeline};

use super::hold::Hold;
use super::lines::Lines;
use super::replies;
use crate::error::{Error, ErrorKind, Result};
use crate::evidence;
use crate::lease::GONE;
use crate::store::Mode;

/// What a holder can ask about its lock, and do under it.
///
/// A [`Guard`](crate::Guard) dereferences to one, [`current`](crate::current) gives the one that
/// the calling code runs under, and the lock layer adds one to each request. A clone does not keep
/// the lock: after the release it is simply no longer held.
#[derive(Clone)]
pub struct Lease {
    pub(super) lines: Arc<Lines>,
    /// One for each name, in the order that the caller gave. Never empty.
    pub(super) holds: Arc<[Arc<Hold>]>,
    pub(super) mode: Mode,
}

impl Lease {
    /// The fencing token: greater than every earlier token of this name, and below 2<sup>53</sup>.
    /// Under several names, it is the first name's.
    pub fn token(&self) -> u64 {
        self.holds[0].token
    }

    /// The fencing token of one of the names of [`lock_all`](crate::Client::lock_all).
    pub fn token_of(&self, name: &str) -> Option<u64> {
        self.holds.iter().find(|hold| **hold.name() == *name).map(|hold| hold.token)
    }

    /// Whether every name is still held, by the holder's own clock and with no I/O. Once false, it
    /// stays false.
    pub fn is_held(&self) -> bool {
        self.holds.iter().all(|hold| hold.is_held())
    }

    /// Resolves when any name is lost or released. If renewals fail, that is before the store lets
    /// another holder in.
    ///
    /// # Cancel safety
    ///
    /// It only watches, so dropping it changes nothing.
    pub async fn lost(&self) {
        match &*self.holds {
            [hold] => hold.over().await,
            holds => {
                futures_util::future::select_all(holds.iter().map(|hold| Box::pin(hold.over())))
                    .await;
            }
        }
    }

    /// Runs `commands` on the lock's Redis, atomically with a check that this very holder still
    /// owns the lock. A holder that was paused past its lease therefore writes nothing.
    ///
    /// The commands run in a script, at most once, with no rollback. Integer replies are exact to
    /// 2<sup>53</sup>. In Cluster every key must be in the slot that the lock's name hashes to.
    ///
    /// ```no_run
    /// # async fn example(guard: distlock::Guard) -> Result<(), distlock::Error> {
    /// guard.if_held::<()>(distlock::redis::pipe().set("coupon_100", 41)).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Nothing ran after `Lost`, `Unavailable`, `Invalid` (Redis refused the first command, or a
    /// key is in another slot) or `Config` (the store is not Redis). `Indeterminate` means that no
    /// answer came, that a later command failed, or that the replies do not fit `T`.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, the commands may still run, but never after the lock has passed on.
    pub async fn if_held<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T> {
        self.write(commands).await.inspect_err(evidence::note)
    }

    async fn write<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T> {
        if !self.holds.iter().all(|hold| hold.begin_write()) {
            return Err(Error::lost());
        }
        let leases: Vec<_> = self.holds.iter().map(|hold| &hold.lease.id).collect();
        let outcome = self.lines.core.store.locks.if_held(&leases, commands).await;
        match outcome.as_ref().map_err(Error::kind) {
            Err(ErrorKind::Indeterminate) => {}
            Err(ErrorKind::Lost) => self.not_owned(),
            _ => self.holds.iter().for_each(|hold| hold.write_answered()),
        }
        replies::read(commands, outcome?).await
    }

    fn not_owned(&self) {
        match &*self.holds {
            [hold] => hold.lease.lose(GONE),
            // The names that are still ours may be shared with other holders, who must keep them.
            holds => holds.iter().for_each(|hold| self.lines.core.verify(&hold.lease)),
        }
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tokens: Vec<_> = self.holds.iter().map(|hold| (hold.name(), hold.token)).collect();
        f.debug_struct("Lease").field("tokens", &tokens).field("held", &self.is_held()).finish()
    }
}
