//! The history of a chaos run or a simulation, and the checker that judges it.

pub mod checker;
mod events;

pub use events::*;
