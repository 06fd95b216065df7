//! What every store promises. Each test runs once per store.

mod bad_input;
mod client;
mod default_client;
mod exclusion;
mod fencing;
mod options;
mod reentry;
mod release;
mod waiting;
mod watchdog;
