//! The Redis back end. `lock`, `record` and `queue` turn an operation into a call of a Lua script,
//! `server` hands that to a `batcher`, and the batcher's `link` sends it.

mod batcher;
mod checks;
mod endpoint;
mod fault;
mod if_held;
mod layout;
mod link;
mod listener;
mod lock;
#[cfg(feature = "queue")]
mod queue;
#[cfg(feature = "idempotency")]
mod record;
mod script;
mod server;

use std::sync::Arc;

use tokio::sync::mpsc;

pub(crate) use self::endpoint::Address;
#[cfg(feature = "__simulation")]
pub use self::endpoint::{Transport, Wire};
use self::server::Server;
pub(crate) use self::server::Settings;
use super::lock::Notice;
use super::seam::Store;
use crate::error::Result;
use crate::runtime::Background;

pub(crate) async fn connect(
    address: Address,
    settings: Settings,
    notices: mpsc::UnboundedSender<Notice>,
    background: &Background,
) -> Result<Store> {
    let (server, listen) = Server::new(address, settings, notices, background.runtime())?;
    checks::on_connect(&server).await?;
    background.spawn_for_life(listen);
    background.spawn_for_life(server.route.endpoint.clone().follow_topology());
    server.listener.warn_if_deaf().await;
    Ok(Store::of(Arc::new(server)))
}
