//! Redis as it is run in production: replicated, sharded, behind TLS and under an ACL.

mod acl;
mod authority;
mod cluster;
mod cluster_failover;
mod credentials;
mod health;
mod proxied;
mod redisson_mode;
mod replicas;
mod sentinel;
mod slot_moves;
mod support;
mod tls;
mod urls;
