//! What a worker's jobs share.

use std::cell::Cell;
use std::rc::Rc;

use distlock::{Client, Queue};
use distlock_history::checkout::Checkouts;
use distlock_history::{Message, Time};

use super::checkouts::Simulated;
use crate::scenario::Scenario;

pub struct Worker {
    /// A process that replaces another has the same.
    pub index: usize,
    pub client: Client,
    pub queue: Queue<Message>,
    pub checkouts: Checkouts<Simulated>,
    pub scenario: Rc<Scenario>,
    pub orders: Rc<Orders>,
    pub is_stopping: Cell<bool>,
}

/// How far the run has come.
pub struct Orders {
    /// When the last fault was over. Until then it is the end of time.
    pub healed: Cell<Time>,
    /// When nothing was left of any fault, and likewise.
    pub recovered: Cell<Time>,
    pub may_cancel: Cell<bool>,
    /// Messages come so fast that every consumer gets one. A trickle may all go to a few.
    pub flood: Cell<bool>,
    pub only_consume: Cell<bool>,
}
