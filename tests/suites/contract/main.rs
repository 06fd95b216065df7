//! What every store promises. Each test runs once per store.

mod bad_input;
mod client;
mod default_client;
mod exclusion;
mod fencing;
mod format;
mod inspection;
mod killed_sharers;
mod options;
mod readers;
mod reentry;
mod release;
mod semaphores;
mod settling;
mod several_names;
mod test_store;
mod waiting;
mod watchdog;
