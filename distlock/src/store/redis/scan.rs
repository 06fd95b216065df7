//! Lists the locks that exist.

use std::sync::Arc;

use super::fault;
use super::server::Server;
use super::survey::Shape;
use crate::error::{Error, Result};

pub(super) async fn lock_names(server: &Server) -> Result<Vec<Arc<str>>> {
    if server.layout.redisson {
        return Err(Error::config(
            "in Redisson mode locks cannot be listed, because their keys have no prefix",
        ));
    }
    if let Shape::Proxied { .. } = server.survey.shape(&server.link()).await? {
        return Err(Error::config("locks cannot be listed behind a proxy with several servers"));
    }
    scan_locks(server).await.map_err(fault::classify)
}

async fn scan_locks(server: &Server) -> redis::RedisResult<Vec<Arc<str>>> {
    let (link, timeout) = (server.link(), server.route.timeout);
    let session = link.open_session(timeout).await?;
    let mut connection = session.connection();
    let mut names = Vec::new();
    let primaries = server.route.endpoint.primaries(session.connection());
    for primary in link.watch(&session, timeout, primaries).await? {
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
