//! What only PostgreSQL has: transactions, fences, a schema, poolers and standbys.

mod bad_input;
mod bulkheads;
mod callers;
mod checkouts;
mod committed_claims;
#[allow(dead_code, reason = "the other examples' tests use the rest")]
#[path = "../examples/example.rs"]
mod example;
mod examples;
mod fence;
mod fence_rivals;
mod hang_ups;
mod layer;
mod ledger;
mod locks;
mod migrations;
mod neighbours;
mod pooler;
mod privileges;
#[path = "../examples/sale.rs"]
mod sale;
mod scale;
mod schema;
mod standby;
mod steps;
mod support;
mod timers;
mod transactional;
mod urls;
