//! Deployments of several Redis processes.

mod cluster;
mod node;
mod pair;
mod pool;
mod sentinel;
mod sharded;
mod slot_move;

pub use cluster::Cluster;
pub use node::{Node, Setup};
pub use pair::Pair;
pub(crate) use pool::{Pool, Pooled};
pub use sentinel::Sentinel;
pub use sharded::Sharded;
pub use slot_move::SlotMove;
