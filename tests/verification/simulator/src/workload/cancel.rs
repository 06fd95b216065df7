//! Drops a future at any of its awaits.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use super::worker::Worker;
use crate::executor::{one_in, random, sleep, up_to};

impl Worker {
    pub(super) async fn maybe_cancel<F: Future>(&self, work: F) -> Option<F::Output> {
        self.cancel_one_in(12, work).await
    }

    /// Gives `None` if it drops the work: as that begins one of its waits, during one, or when it has
    /// been woken and not yet run.
    pub(super) async fn cancel_one_in<F: Future>(&self, calls: u32, work: F) -> Option<F::Output> {
        if !one_in(calls) {
            return Some(work.await);
        }
        let mut chances_left = random(|rng| rng.u32(1..12));
        let limit = if one_in(2) { self.scenario.latency * 8 } else { Duration::from_secs(1) };
        let (mut work, mut timer) = (pin!(work), pin!(sleep(up_to(limit))));
        poll_fn(|cx| {
            let mut is_cancelled = |cx: &mut Context<'_>| {
                chances_left = chances_left.saturating_sub(1);
                self.orders.may_cancel.get()
                    && (chances_left == 0 || timer.as_mut().poll(cx).is_ready())
            };
            if is_cancelled(cx) {
                return Poll::Ready(None);
            }
            match work.as_mut().poll(cx) {
                Poll::Pending if is_cancelled(cx) => Poll::Ready(None),
                polled => polled.map(Some),
            }
        })
        .await
    }
}
