//! What the examples share, so that each of them holds only its own story.

#![warn(missing_docs)]

mod arguments;
mod connection;
mod server;

use std::process::ExitCode;

pub use arguments::{Arguments, connect_to_redis};
pub use connection::Connection;
pub use server::Server;

/// A result whose error is a message for the person who runs the example.
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Turns the outcome into the program's exit code, and prints the error if there is one.
pub fn finish(outcome: Outcome) -> ExitCode {
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
