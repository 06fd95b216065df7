//! The release and today's code on one store, in separate processes. `tests/upgrade` runs this.

#[macro_use]
mod matrix;

mod contention;
mod crowd;
mod failed_keys;
mod fleet;
mod idempotency;
mod journal;
mod leases;
mod locks;
mod migration;
mod process;
mod queue;
mod redisson;
mod released_acl;
mod responses;
mod site;
mod timers;
mod transactions;
mod waiting;
