//! The Redis back end. An operation goes this way:
//!
//! 1. `lock`, `record` or `queue` writes it as a call of a Lua `script`, with keys from the `layout`.
//! 2. `store` picks a `batcher`, by the caller's runtime and the kind of call.
//! 3. That puts it into a `group` with others that are pending.
//! 4. The `carrier` gets a `session` from its `link`, sends the group, and hands out the answers.
//!
//! What all connections share is in the `route`. Beside them the `listener` hears notices, and the `lookout`
//! watches for restarts, failovers and replicas.

mod batcher;
mod carrier;
mod endpoint;
#[cfg(feature = "cli")]
mod examination;
mod fault;
mod free;
mod group;
mod health;
mod if_held;
mod inbox;
mod info;
mod layout;
mod link;
mod listener;
mod lock;
mod lookout;
mod post;
#[cfg(feature = "queue")]
mod queue;
#[cfg(feature = "idempotency")]
mod record;
mod replicas;
mod roster;
mod route;
mod scan;
mod script;
mod session;
mod store;
mod survey;

use std::sync::Arc;

use tokio::sync::mpsc;

pub(crate) use self::endpoint::{Address, Credentials};
#[cfg(feature = "__simulation")]
pub use self::endpoint::{Transport, Wire};
use self::store::RedisStore;
pub(crate) use self::store::Settings;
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
    let (store, listen, look_out) =
        RedisStore::new(address, settings, notices, background.runtime())?;
    background.spawn_for_life(look_out);
    let (route, survey) = (store.route.clone(), store.survey.clone());
    if !is_lazy {
        survey.shape(&store.link()).await?;
        health::open_lifeline(&route).await?;
        store.meet().await?;
    }
    background.spawn_for_life(route.endpoint.clone().follow_topology());
    background.spawn_for_life(health::keep_alive(route.clone(), survey.clone()));
    if is_lazy {
        let listener = store.listener.clone();
        background.spawn_for_life(async move {
            health::until_reached(&route, &survey).await;
            tokio::join!(biased; listen, listener.warn_if_deaf());
        });
    } else {
        background.spawn_for_life(listen);
        store.listener.warn_if_deaf().await;
    }
    Ok(Store::of(Arc::new(store)))
}
