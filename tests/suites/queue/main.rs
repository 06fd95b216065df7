//! What the queue promises: on every store, under faults, and with consumers that are killed.

mod bad_input;
mod consumer;
mod dead_letters;
mod delivery;
mod faults;
mod format;
mod order;
mod poison;
mod processes;
mod support;
mod timers;
mod traffic;
