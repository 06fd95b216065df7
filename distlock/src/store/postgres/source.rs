//! Where connections come from: the users' pool for their transactions, and settings for our own.

use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{PgPool, Postgres, Row, raw_sql};

use super::url::{Parsed, parse};
use crate::error::{Error, Result};
use crate::runtime::Runtime;

const SPARES: u32 = 2;
const SPARE_IDLES_FOR: Duration = Duration::from_secs(10);
/// How often work that waits for the pool looks whether it may take a spare.
const LOOK_AGAIN: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(crate) enum Address {
    Url(String),
    Pool(PgPool),
}

/// The client's settings that concern the store.
pub(crate) struct Settings {
    pub(crate) prefix: String,
    pub(crate) has_default_prefix: bool,
    pub(crate) label: String,
    pub(crate) timeout: Duration,
    pub(crate) direct_url: Option<String>,
    pub(crate) may_migrate: bool,
}

pub(crate) struct Source {
    pool: PgPool,
    /// We have made it, from a URL.
    is_ours: bool,
    spares: PgPool,
    /// How long opening a connection of our own may take.
    pub(super) connect_timeout: Duration,
    /// Our own connections' options, unless they follow those of the user's pool.
    own: Option<PgConnectOptions>,
    has_pooler: bool,
}

impl Source {
    pub(super) fn new(address: Address, settings: &Settings) -> Result<Self> {
        let direct = settings.direct_url.as_deref().map(parse).transpose()?;
        let main = match &address {
            Address::Url(url) => parse(url)?,
            Address::Pool(pool) => {
                let options = (*pool.connect_options()).clone();
                Parsed { options, search_path: None, connect_timeout: None }
            }
        };
        let both = || direct.iter().chain([&main]);
        if settings.has_default_prefix && both().any(Parsed::picks_a_schema) {
            return Err(Error::config(
                "the URL or the pool picks a schema, but all schemas of a database share distlock's \
                 tables; give each environment its own `prefix` on ClientBuilder (\"distlock\" keeps \
                 the data of distlock 0.1)",
            ));
        }
        let timeouts = both().filter_map(|url| url.connect_timeout);
        let connect_timeout = timeouts.fold(settings.timeout, Duration::max);
        let (has_pooler, direct) = (direct.is_some(), direct.map(|url| url.options));
        let is_ours = matches!(address, Address::Url(_));
        let (pool, own) = match address {
            Address::Pool(pool) => (pool, direct),
            Address::Url(_) => {
                // Only the users' work needs the search path, and a pooler may refuse it.
                let mut options = main.options.clone();
                if let Some(path) = main.search_path.as_ref().filter(|_| main.picks_a_schema()) {
                    options = options.options([("search_path", path)]);
                }
                (PgPoolOptions::new().connect_lazy_with(options), direct.or(Some(main.options)))
            }
        };
        let spares = twin_of(&pool, SPARES);
        Ok(Self { pool, is_ours, spares, connect_timeout, own, has_pooler })
    }

    /// For a user's transaction. Every connection of the pool may belong to work that waits for a lock,
    /// so work whose lock `is_awaited` also takes a spare (promise P6). Other work must not, or it might
    /// go on to wait for that lock with the spare in hand.
    pub(crate) async fn connection(
        &self,
        is_awaited: impl Fn() -> bool,
        runtime: &Runtime,
    ) -> sqlx::Result<PoolConnection<Postgres>> {
        let is_full = || {
            self.pool.num_idle() == 0
                && self.pool.size() >= self.pool.options().get_max_connections()
        };
        let spare = async {
            while !(is_full() && is_awaited()) {
                runtime.sleep(LOOK_AGAIN).await;
            }
            self.spares.set_connect_options((*self.pool.connect_options()).clone());
            self.spares.acquire().await
        };
        tokio::select! {
            biased;
            pooled = self.pool.acquire() => pooled,
            Ok(spare) = spare => Ok(spare),
        }
    }

    /// The role that the user's pool sets after it has logged in, if our connections log in as it does.
    pub(super) async fn role_of_pool(&self) -> sqlx::Result<Option<String>> {
        if self.own.is_some() {
            return Ok(None);
        }
        // Not the pool itself, which may be full, and whose connections must not depend on our thread.
        let mut connection = twin_of(&self.pool, 1).acquire().await?.detach();
        let row =
            raw_sql("select nullif(current_setting('role'), 'none')").fetch_one(&mut connection);
        row.await?.try_get(0)
    }

    pub(super) async fn close(&self) {
        self.spares.close().await;
        if self.is_ours {
            self.pool.close().await;
        }
    }

    /// Whether users' transactions are said to go through a pooler.
    pub(crate) fn has_pooler(&self) -> bool {
        self.has_pooler
    }

    /// For the next connection of our own. A pool's options can change, as when its password rotates.
    pub(super) fn own_options(&self) -> PgConnectOptions {
        let options = self.own.clone().unwrap_or_else(|| (*self.pool.connect_options()).clone());
        let name = options.get_application_name().unwrap_or("distlock").to_owned();
        // With no cache sqlx names no statement, which only works inside a transaction behind a pooler.
        options.application_name(&name).statement_cache_capacity(8)
    }
}

/// With the same options and hooks.
fn twin_of(pool: &PgPool, size: u32) -> PgPool {
    let options = pool.options().clone().min_connections(0).max_connections(size);
    options.idle_timeout(SPARE_IDLES_FOR).connect_lazy_with((*pool.connect_options()).clone())
}
