//! Runs distlock's real client and real Lua in several simulated processes, on virtual time and
//! under faults. Everything follows from one seed.
//!
//! A run has a thread to itself, and `executor`, `network`, `server` and `journal` each keep their
//! state in that thread.

// The workloads nest locks in idempotent runs in cancellable tasks, which is deeper than the
// compiler follows by default.
#![recursion_limit = "256"]

pub mod bugs;
mod checks;
mod executor;
mod faults;
mod fleet;
mod journal;
mod network;
mod run;
mod scenario;
mod server;
mod workload;

pub use run::{Outcome, Setup, simulate};
