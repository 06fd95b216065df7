//! Workflows: repeatable keys that finish with no caller. They are made of a record and a queue.
//!
//! The first run claims the key, sends a `Ticket` to the workflow's queue, and stores its `Head` in
//! the record, which then no longer expires. Only then does the work start. So for as long as work may
//! have begun and has no result, there is a ticket, and `recover` comes back to it.
//!
//! A ticket that finds no record, a result, or a record with no head is done with. One that finds a
//! running attempt is put off. The head alone counts attempts, and its pin tells the store of the last.
//!
//! A last attempt that loses its claim looks like a dead process's, and its ticket may be done with. If
//! its process is alive, that sends a new ticket which names the attempt, and so allows one more.

mod handle;
mod head;
mod recover;
mod run;
mod ticket;

pub use self::handle::Workflow;
pub(crate) use self::ticket::{Ticket, tickets_of};
