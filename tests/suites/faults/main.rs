//! Locks on one Redis server, with a failing network, failing processes and counted traffic.

mod connecting;
mod fleet;
mod lost_replies;
mod notifications;
mod outages;
mod processes;
mod runtimes;
mod side_effects;
mod traffic;
