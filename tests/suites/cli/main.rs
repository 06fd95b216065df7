//! The `distlock` command, run as an operator runs it.

mod command;
mod doctor;
#[allow(dead_code, reason = "the examples' tests use the rest")]
#[path = "../examples/example.rs"]
mod example;
mod keys;
mod locks;
mod queues;
mod runbook;
mod schema;
