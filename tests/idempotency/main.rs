//! Idempotent functions and endpoints: one run for a key, and a faithful replay.

mod attribute;
mod bad_input;
mod bad_steps;
mod calls;
mod crashes;
mod failed_keys;
mod faults;
mod fingerprint;
mod format;
mod freeing;
mod grpc;
mod inspection;
mod layer;
mod options;
mod outer_layers;
mod payment_server;
mod processes;
mod respelling;
mod responses;
mod rolling_deploy;
mod shutdown;
mod stacking;
mod steps;
mod support;
mod table;
mod workflows;
