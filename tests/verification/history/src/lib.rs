//! The history of a chaos run or a simulation, the checker that judges it, and work that both run.

pub mod checker;
pub mod checkout;
mod events;

pub use events::*;
