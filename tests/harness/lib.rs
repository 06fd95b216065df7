//! The test harness of distlock: real servers, a fault proxy and child processes, all on loopback.
//!
//! Everything here panics instead of returning errors, and cleans up when it is dropped.

#![warn(missing_docs)]

mod fixture;
mod locks;
mod logs;
mod manual;
mod outcome;
mod port;
mod postgres;
mod proxy;
mod rig;
mod server;
mod topology;
mod wait;
mod worker;

pub use fixture::Fixture;
pub use locks::{admitted, is_taken, line_up, lock_key, pass_through, sum_over_two_workers};
pub use logs::{Logs, background_errors, capture_logs};
pub use outcome::assert_fails;
pub use port::Port;
pub use postgres::{PgBouncer, Postgres};
pub use proxy::{Proxy, Then};
pub use rig::Rig;
pub use server::{RedisServer, connect_plainly};
pub use topology::{Cluster, Node, Pair, Sentinel, Setup, Sharded, SlotMove};
pub use wait::{PATIENCE, eventually, eventually_within, millis, secs, soon, start, within};
pub use worker::Worker;
