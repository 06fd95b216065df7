//! The store seam. An operation is a plain struct in [`ops`]; each back end implements it once.
//!
//! Every operation is atomic and safe to run twice.

mod memory;
pub(crate) mod ops;
mod redis;
mod topics;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::mpsc;

use self::memory::{InMemory, Memory};
use self::ops::{Claim, Notice, Topic};
pub(crate) use self::redis::{Address, Settings};
use self::redis::{OnRedis, Redis};
pub(crate) use self::topics::Subscription;
use crate::error::{Error, Result};
use crate::runtime::Background;

/// The answer to an operation that is already on its way. It comes within the call timeout, on
/// whichever runtime polls it. Dropping it does not recall the operation.
pub(crate) type Reply<T> = BoxFuture<'static, Result<T>>;

pub(crate) type Notices = mpsc::UnboundedReceiver<Notice>;

#[derive(Clone)]
pub(crate) struct Store(Backend);

#[derive(Clone)]
enum Backend {
    Memory(Arc<Memory>),
    Redis(Arc<Redis>),
}

impl Store {
    pub(crate) async fn open(
        address: Address,
        settings: Settings,
        background: &Background,
    ) -> Result<(Self, Notices)> {
        let (notify, notices) = mpsc::unbounded_channel();
        let backend = match address {
            Address::Url(url) if url.trim() == "memory://" => {
                Backend::Memory(Arc::new(Memory::new(settings, notify)?))
            }
            address => Backend::Redis(Redis::connect(address, settings, notify, background).await?),
        };
        Ok((Self(backend), notices))
    }

    pub(crate) fn run<O: InMemory + OnRedis>(&self, op: O) -> Reply<O::Output> {
        match &self.0 {
            Backend::Memory(memory) => memory.run(op),
            Backend::Redis(redis) => redis.run(op),
        }
    }

    /// Like [`Self::run`] for an operation that writes, but fails unless the replicas that the
    /// client requires have the write, and with it every earlier one.
    pub(crate) fn run_replicated<O: InMemory + OnRedis>(&self, op: O) -> Reply<O::Output> {
        match &self.0 {
            Backend::Redis(redis) if self.requires_replicas() => redis.run_replicated(op),
            _ => self.run(op),
        }
    }

    pub(crate) fn requires_replicas(&self) -> bool {
        matches!(&self.0, Backend::Redis(redis) if redis.settings().min_replicas > 0)
    }

    pub(crate) fn is_redisson_compatible(&self) -> bool {
        matches!(&self.0, Backend::Redis(redis) if redis.settings().redisson)
    }

    /// Whether the store lines waiting clients up and grants to them. If not, it announces
    /// releases on [`Topic::Lock`] and waiters ask again.
    pub(crate) fn keeps_lines(&self) -> bool {
        matches!(&self.0, Backend::Redis(redis) if !redis.settings().redisson)
    }

    /// Whether notices and hints are arriving, as far as the client knows.
    pub(crate) fn is_listening(&self) -> bool {
        match &self.0 {
            Backend::Memory(_) => true,
            Backend::Redis(redis) => redis.is_listening(),
        }
    }

    pub(crate) fn timeout(&self) -> Duration {
        match &self.0 {
            Backend::Memory(memory) => memory.timeout(),
            Backend::Redis(redis) => redis.settings().timeout,
        }
    }

    pub(crate) fn subscribe(&self, topic: Topic<'_>) -> Subscription {
        match &self.0 {
            Backend::Memory(memory) => memory.subscribe(topic),
            Backend::Redis(redis) => redis.subscribe(topic),
        }
    }

    /// Runs the user's commands, at most once, if every claim still owns its lock.
    pub(crate) async fn if_held<T: ::redis::FromRedisValue>(
        &self,
        claims: &[&Claim],
        commands: &::redis::Pipeline,
    ) -> Result<T> {
        match &self.0 {
            Backend::Memory(_) => {
                Err(Error::config("`if_held` runs Redis commands, which `memory://` cannot"))
            }
            Backend::Redis(redis) => redis.if_held(claims, commands).await,
        }
    }

    /// The names of the locks that are held or waited for, perhaps with repeats.
    pub(crate) async fn lock_names(&self) -> Result<Vec<Arc<str>>> {
        match &self.0 {
            Backend::Memory(memory) => Ok(memory.lock_names()),
            Backend::Redis(redis) => redis.lock_names().await,
        }
    }

    pub(crate) async fn ping(&self) -> Result<()> {
        match &self.0 {
            Backend::Memory(_) => Ok(()),
            Backend::Redis(redis) => redis.ping().await,
        }
    }
}
