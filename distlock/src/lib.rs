//! Fair Redis locks with watchdog renewal and fencing tokens.

#![warn(missing_docs, missing_debug_implementations)]

mod client;
mod error;
mod lease;
mod limits;
mod lock;
mod runtime;
mod store;
mod telemetry;
mod witness;

pub use redis;

pub use crate::client::{Client, ClientBuilder, Target};
pub use crate::error::{Error, ErrorKind};
pub use crate::lease::OnLost;
pub use crate::lock::{Guard, Lease, Lock, current};
pub use crate::store::ops::{Holder, LockInfo};
