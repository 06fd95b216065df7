//! The test harness of distlock: real servers, a fault proxy and child processes, all on loopback.
//!
//! Everything here panics instead of returning errors, and cleans up when it is dropped.

#![warn(missing_docs)]

mod logs;
mod port;
mod proxy;
mod server;
mod wait;
mod worker;

pub use logs::{Logs, capture_logs};
pub use port::Port;
pub use proxy::{Proxy, Then};
pub use server::{RedisServer, connect_plainly};
pub use wait::{PATIENCE, eventually, millis, secs, soon, start, within};
pub use worker::Worker;
