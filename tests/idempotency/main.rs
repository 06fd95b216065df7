//! Idempotent functions and endpoints: one run for a key, and a faithful replay.

mod attribute;
mod bad_input;
mod calls;
mod crashes;
mod faults;
mod fingerprint;
mod format;
mod grpc;
mod layer;
mod options;
mod payment_server;
mod processes;
mod respelling;
mod responses;
mod stacking;
mod support;
