//! The PostgreSQL back end. `lock`, `record` and `queue` turn an operation into an `op`. The `database`
//! hands that to the `batcher` of its subject and lane, and one of the client's own `connections` runs a
//! group of them as one transaction. The functions that they call are in `migrations/`.

mod batcher;
mod committed;
mod connections;
mod database;
#[cfg(feature = "cli")]
mod examination;
pub(crate) mod fault;
mod listener;
mod lock;
mod op;
#[cfg(feature = "queue")]
mod queue;
mod record;
mod schema;
mod sessions;
mod source;
mod url;

use std::sync::Arc;

use tokio::sync::mpsc;

pub(crate) use self::database::Database;
pub(crate) use self::op::{micros, unreadable};
#[cfg(feature = "queue")]
pub(crate) use self::queue::times;
#[cfg(feature = "cli")]
pub(crate) use self::schema::MIGRATIONS;
pub use self::schema::migrate;
pub(crate) use self::source::{Address, Settings};
use super::lock::Notice;
use super::seam::Store;
use crate::error::Result;
use crate::runtime::Background;

/// With `is_lazy` it does not wait for the server, and only a bad setting is an error.
pub(crate) async fn connect(
    address: Address,
    settings: Settings,
    is_lazy: bool,
    notices: mpsc::UnboundedSender<Notice>,
    background: &Background,
) -> Result<Store> {
    let database = Database::start(address, settings, notices, background)?;
    if !is_lazy {
        database.open().await?;
    }
    let (listened, has_listened) = tokio::sync::oneshot::channel();
    background.spawn_for_life(database.clone().run_chores(listened));
    match is_lazy {
        true => background.spawn_for_life(listener::warn_if_deaf(has_listened)),
        false => listener::warn_if_deaf(has_listened).await,
    }
    Ok(Store { postgres: Some(database.clone()), ..Store::of(Arc::new(database)) })
}
