//! Where connections come from: the users' pool for their transactions, and settings for our own.

use std::time::Duration;

use sqlx::PgPool;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};

use crate::error::{Error, Result};

#[derive(Clone)]
pub(crate) enum Address {
    Url(String),
    Pool(PgPool),
}

/// The client's settings that concern the store.
pub(crate) struct Settings {
    pub(crate) prefix: String,
    pub(crate) label: String,
    pub(crate) timeout: Duration,
    pub(crate) direct_url: Option<String>,
}

#[derive(Clone)]
pub(super) struct Source {
    pub(super) pool: PgPool,
    direct: Option<PgConnectOptions>,
}

impl Source {
    pub(super) fn new(address: Address, direct_url: Option<&str>) -> Result<Self> {
        let pool = match address {
            Address::Url(url) => PgPoolOptions::new().connect_lazy_with(parse(&url)?),
            Address::Pool(pool) => pool,
        };
        Ok(Self { pool, direct: direct_url.map(parse).transpose()? })
    }

    /// Whether users' transactions are said to go through a pooler.
    pub(super) fn has_pooler(&self) -> bool {
        self.direct.is_some()
    }

    /// For the next connection of our own. A pool's options can change, as when its password rotates.
    pub(super) fn own_options(&self) -> PgConnectOptions {
        let options = self.direct.clone().unwrap_or_else(|| (*self.pool.connect_options()).clone());
        let name = options.get_application_name().unwrap_or("distlock").to_owned();
        // With no cache sqlx names no statement, which only works inside a transaction behind a pooler.
        options.application_name(&name).statement_cache_capacity(8)
    }
}

fn parse(url: &str) -> Result<PgConnectOptions> {
    let url = url.trim();
    if !crate::store::is_postgres_url(url) {
        return Err(Error::config("a PostgreSQL URL starts with postgres://"));
    }
    let malformed = |error| Error::config("the PostgreSQL URL is malformed").caused_by(error);
    // PgBouncer refuses the parameter, and the default is exact since PostgreSQL 12.
    Ok(url.parse::<PgConnectOptions>().map_err(malformed)?.extra_float_digits(None))
}
