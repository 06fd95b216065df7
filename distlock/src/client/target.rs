//! Where a client's store is.

use std::fmt;
#[cfg(feature = "testing")]
use std::sync::Arc;

#[cfg(feature = "testing")]
use crate::store::memory::Memory;
use crate::store::redis::Address;

/// Where the store is: a URL as `&str` or `String`, your own [`redis::Client`] or `sqlx::PgPool`,
/// or a `TestStore`.
#[derive(Clone)]
pub struct Target(pub(super) Place);

#[derive(Clone)]
pub(super) enum Place {
    Redis(Address),
    #[cfg(feature = "postgres")]
    Postgres(crate::store::postgres::Address),
    #[cfg(not(feature = "postgres"))]
    Postgres,
    /// A new one for each client.
    Memory,
    #[cfg(feature = "testing")]
    Test(Arc<Memory>, Arc<crate::runtime::TestClock>),
}

impl Place {
    #[cfg(feature = "postgres")]
    fn postgres(url: String) -> Self {
        Self::Postgres(crate::store::postgres::Address::Url(url))
    }

    #[cfg(not(feature = "postgres"))]
    fn postgres(_: String) -> Self {
        Self::Postgres
    }
}

impl From<String> for Target {
    fn from(url: String) -> Self {
        Self(if url.trim() == "memory://" {
            Place::Memory
        } else if crate::store::is_postgres_url(&url) {
            Place::postgres(url)
        } else {
            Place::Redis(Address::Url(url))
        })
    }
}

impl From<&String> for Target {
    fn from(url: &String) -> Self {
        url.clone().into()
    }
}

impl From<&str> for Target {
    fn from(url: &str) -> Self {
        url.to_owned().into()
    }
}

impl From<redis::Client> for Target {
    fn from(client: redis::Client) -> Self {
        Self(Place::Redis(Address::Client(client.into())))
    }
}

#[cfg(feature = "postgres")]
impl From<sqlx::PgPool> for Target {
    fn from(pool: sqlx::PgPool) -> Self {
        Self(Place::Postgres(crate::store::postgres::Address::Pool(pool)))
    }
}

/// Shows nothing, because a URL may hold a password.
impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target").finish_non_exhaustive()
    }
}
