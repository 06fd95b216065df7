//! What a server says of itself. It is read from INFO, because hosted services often refuse CONFIG.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use redis::aio::ConnectionLike;
use redis::{InfoDict, RedisResult};

use super::fault;
use crate::error::{Error, Result};

/// One run of one server's process: a digest of its `run_id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ServerId(pub(super) i64);

/// Any field may be missing, since hosted services hide some.
pub(super) struct Info(InfoDict);

impl Info {
    /// `None` if the server keeps INFO to itself.
    pub(super) async fn ask(
        connection: &mut impl ConnectionLike,
        section: Option<&str>,
    ) -> RedisResult<Option<Self>> {
        match redis::cmd("INFO").arg(section).query_async(connection).await {
            Ok(fields) => Ok(Some(Self(fields))),
            Err(error) if fault::meaning(&error).is_final() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Asks which server a connection leads to, which cannot change while that is open.
    pub(super) async fn ask_id(
        connection: &mut impl ConnectionLike,
    ) -> RedisResult<Option<ServerId>> {
        Ok(Self::ask(connection, Some("server")).await?.and_then(|info| info.id()))
    }

    #[cfg(feature = "cli")]
    pub(super) fn of(fields: InfoDict) -> Self {
        Self(fields)
    }

    #[cfg(feature = "cli")]
    pub(super) fn number(&self, field: &str) -> Option<u64> {
        self.0.get(field)
    }

    /// The major and minor number in that field, or zeros.
    pub(super) fn version(&self, field: &str) -> (u32, u32) {
        let version = self.0.get::<String>(field).unwrap_or_default();
        let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
        (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
    }

    pub(super) fn run_id(&self) -> Option<String> {
        self.0.get("run_id")
    }

    pub(super) fn id(&self) -> Option<ServerId> {
        let mut hasher = DefaultHasher::new();
        self.run_id()?.hash(&mut hasher);
        Some(ServerId(hasher.finish() as i64))
    }

    pub(super) fn is_replica(&self) -> bool {
        self.0.get::<String>("role").is_some_and(|role| role != "master")
    }

    pub(super) fn is_loading(&self) -> bool {
        self.0.get("loading") == Some(1)
    }

    /// One that is still copying the data can acknowledge nothing.
    pub(super) fn replicas_online(&self) -> u32 {
        let is_copying = |number: &u32| {
            let replica = self.0.get::<String>(&format!("slave{number}")).unwrap_or_default();
            replica.contains("state=") && !replica.contains("state=online")
        };
        let connected = self.0.get("connected_slaves").unwrap_or(0);
        connected - (0..connected).filter(is_copying).count() as u32
    }

    /// Whether it has started within that time, with no append-only file to recover from.
    pub(super) fn has_started_without_log(&self, within: Duration) -> bool {
        // Redis subtracts whole seconds, which can give one too many.
        let uptime = self.0.get::<u64>("uptime_in_seconds");
        uptime.is_some_and(|uptime| uptime <= within.as_secs() + 1)
            && self.0.get("aof_enabled") == Some(0)
    }

    /// Refuses a server of another kind than the URL names.
    pub(super) fn check_topology(&self, expects_cluster: bool) -> Result<()> {
        if self.0.get("cluster_enabled") == Some(1) && !expects_cluster {
            return Err(Error::config(
                "the server is part of a cluster; use a redis+cluster:// URL",
            ));
        }
        if self.0.contains_key(&"sentinel_masters") {
            return Err(Error::config("the server is a sentinel; use a redis+sentinel:// URL"));
        }
        Ok(())
    }

    /// Promise F1. A hosted server that hides its limit still has one.
    pub(super) fn check_eviction(&self) -> Result<()> {
        let has_limit = self.0.get::<u64>("maxmemory") != Some(0);
        match self.0.get::<String>("maxmemory_policy") {
            Some(policy) if has_limit && policy != "noeviction" => Err(Error::config(format!(
                "Redis is set to evict keys ({policy:?}), which drops live locks and idempotency \
                 records; set maxmemory-policy to noeviction, or call `best_effort` if a lock \
                 only saves duplicate work"
            ))),
            _ => Ok(()),
        }
    }
}
