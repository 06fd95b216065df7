//! Lists the keys of one kind, a few at a time.

use std::sync::Arc;

use super::endpoint::Primary;
use super::fault;
use super::link::Link;
use super::session::Session;
use super::store::RedisStore;
use super::survey::Shape;
use crate::error::{Error, Result};

pub(super) struct Scan<'a> {
    store: &'a RedisStore,
    pattern: String,
    link: Arc<Link>,
    session: Arc<Session>,
    /// Those that are left. The cursor is the last one's.
    primaries: Vec<Primary>,
    cursor: u64,
}

impl<'a> Scan<'a> {
    pub(super) async fn start(store: &'a RedisStore, kind: &str) -> Result<Self> {
        let (link, timeout) = (store.link(), store.route.timeout);
        if let Shape::Proxied { .. } = store.survey.shape(&link).await? {
            return Err(Error::config("nothing can be listed behind a proxy with several servers"));
        }
        let session = link.open_session(timeout).await.map_err(fault::classify)?;
        let primaries = store.route.endpoint.primaries(session.connection());
        let primaries = link.watch(&session, timeout, primaries).await.map_err(fault::classify)?;
        let pattern = store.layout.pattern(kind);
        Ok(Self { store, pattern, link, session, primaries, cursor: 0 })
    }

    /// A key may come twice.
    pub(super) async fn next(&mut self) -> Result<Option<Vec<String>>> {
        let Some(primary) = self.primaries.last() else { return Ok(None) };
        let mut scan = redis::cmd("SCAN");
        scan.arg(self.cursor).arg("MATCH").arg(&self.pattern).arg("COUNT").arg(1000);
        let page = self.session.connection.send_to(Some(primary), &scan);
        let page = self.link.watch(&self.session, self.store.route.timeout, page).await;
        let keys: Vec<Vec<u8>>;
        (self.cursor, keys) = fault::parse(page.map_err(fault::classify)?)?;
        if self.cursor == 0 {
            self.primaries.pop();
        }
        Ok(Some(keys.into_iter().filter_map(|key| String::from_utf8(key).ok()).collect()))
    }
}

/// The names in the keys of a kind that stands beside its name.
pub(super) async fn names<N: for<'a> From<&'a str>>(
    store: &RedisStore,
    kind: &str,
) -> Result<Vec<N>> {
    let (mut scan, mut names) = (Scan::start(store, kind).await?, Vec::new());
    while let Some(keys) = scan.next().await? {
        names.extend(keys.iter().filter_map(|key| store.layout.name_in(kind, key)).map(N::from));
    }
    Ok(names)
}

pub(super) async fn lock_names(store: &RedisStore) -> Result<Vec<Arc<str>>> {
    if store.layout.redisson {
        return Err(Error::config(
            "in Redisson mode locks cannot be listed, because their keys have no prefix",
        ));
    }
    names(store, "lock").await
}
