//! Questions about the server as a whole.

use std::sync::Arc;

use futures_util::future::try_join_all;
use redis::InfoDict;

use super::endpoint::Primary;
use super::fault;
use super::server::Server;
use crate::error::{Error, Result};

pub(super) async fn ping(server: &Server) -> Result<()> {
    let (link, timeout) = (server.link(), server.route.timeout);
    let session = link.open_session(timeout).await.map_err(fault::classify)?;
    let ping = redis::cmd("PING");
    let ping_each = async {
        let primaries = session.connection().primaries().await?;
        let pings = primaries
            .iter()
            .map(|primary| async { session.connection().on_primary(primary, &ping).await });
        try_join_all(pings).await
    };
    link.watch(&session, timeout, ping_each).await.map(drop).map_err(fault::classify)
}

/// Checks that the server answers, and that it is one on which locks can be trusted.
pub(super) async fn on_connect(server: &Server) -> Result<()> {
    let (link, timeout) = (server.link(), server.route.timeout);
    let session = link.session(timeout).await.map_err(fault::classify)?;
    // INFO, because hosted services often refuse CONFIG. Some hide these fields too.
    let info = redis::cmd("INFO");
    let (mut connection, any) = (session.connection(), Primary::default());
    let info = match link.watch(&session, timeout, connection.on_primary(&any, &info)).await {
        Ok(info) => fault::parse::<InfoDict>(info)?,
        Err(error) if matches!(error.code(), Some("ERR" | "NOPERM")) => return Ok(()),
        Err(error) => return Err(fault::classify(error)),
    };
    if info.get("cluster_enabled") == Some(1) && !server.layout.cluster {
        return Err(Error::config("the server is part of a cluster; use a redis+cluster:// URL"));
    }
    if info.contains_key(&"sentinel_masters") {
        return Err(Error::config("the server is a sentinel; use a redis+sentinel:// URL"));
    }
    if let Some(policy) = info.get::<String>("maxmemory_policy")
        && policy != "noeviction"
    {
        tracing::warn!(
            policy,
            "Redis's eviction policy can drop live locks and idempotency records; set \
             maxmemory-policy to noeviction"
        );
    }
    Ok(())
}

pub(super) async fn lock_names(server: &Server) -> Result<Vec<Arc<str>>> {
    if server.layout.redisson {
        return Err(Error::config(
            "in Redisson mode locks cannot be listed, because their keys have no prefix",
        ));
    }
    scan_locks(server).await.map_err(fault::classify)
}

async fn scan_locks(server: &Server) -> redis::RedisResult<Vec<Arc<str>>> {
    let (link, timeout) = (server.link(), server.route.timeout);
    let session = link.open_session(timeout).await?;
    let mut connection = session.connection();
    let mut names = Vec::new();
    for primary in link.watch(&session, timeout, connection.primaries()).await? {
        let mut cursor = 0_u64;
        loop {
            let mut scan = redis::cmd("SCAN");
            scan.arg(cursor).arg("MATCH").arg(server.layout.lock_pattern()).arg("COUNT").arg(1000);
            let page =
                link.watch(&session, timeout, connection.on_primary(&primary, &scan)).await?;
            let keys: Vec<Vec<u8>>;
            (cursor, keys) = redis::from_redis_value(page)?;
            let texts = keys.iter().filter_map(|key| str::from_utf8(key).ok());
            names.extend(texts.filter_map(|key| server.layout.lock_name(key)));
            if cursor == 0 {
                break;
            }
        }
    }
    Ok(names)
}
