//! A timer that may move between runtimes.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Instant;

use tokio::runtime::{Handle, Id};
use tokio::time::Sleep;

/// A Tokio timer belongs to the runtime that made it, and stalls or panics when that one stops.
/// This one is set anew on whichever runtime polls it.
#[derive(Default)]
pub(crate) struct Alarm(Option<(Id, Instant, Pin<Box<Sleep>>)>);

impl Alarm {
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, at: Instant) -> Poll<()> {
        let runtime = Handle::current().id();
        self.0.take_if(|(set_on, set_for, _)| (*set_on, *set_for) != (runtime, at));
        let (_, _, sleep) = self.0.get_or_insert_with(|| {
            let left = at.saturating_duration_since(Instant::now());
            (runtime, at, Box::pin(tokio::time::sleep(left)))
        });
        sleep.as_mut().poll(cx).map(|()| self.0 = None)
    }
}
