//! Redis as it is run in production: replicated, sharded, behind TLS and under an ACL.

mod acl;
mod authority;
mod cluster;
mod cluster_failover;
mod credentials;
mod eviction;
mod health;
mod min_replicas;
mod proxied;
mod redisson_mode;
mod refusals;
mod replicas;
mod restarts;
mod sentinel;
mod slot_moves;
mod support;
mod takeovers;
mod tls;
mod urls;
