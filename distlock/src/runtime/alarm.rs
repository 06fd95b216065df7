//! A timer that may move between runtimes.

use std::task::{Context, Poll};
use std::time::Instant;

use futures_util::future::BoxFuture;

use super::handle::Runtime;
use super::source::Executor;

/// A Tokio timer belongs to the runtime that made it, and stalls or panics when that one stops.
/// This one is set anew on whichever runtime polls it.
#[derive(Default)]
pub(crate) struct Alarm(Option<(Executor, Instant, BoxFuture<'static, ()>)>);

impl Alarm {
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        runtime: &Runtime,
        at: Instant,
    ) -> Poll<()> {
        let executor = runtime.executor();
        self.0.take_if(|(set_on, set_for, _)| (*set_on, *set_for) != (executor, at));
        let set = || (executor, at, Box::pin(runtime.sleep(runtime.until(at))) as _);
        let (_, _, sleep) = self.0.get_or_insert_with(set);
        sleep.as_mut().poll(cx).map(|()| self.0 = None)
    }
}
