//! The groups that a batcher has sent, and that are not answered yet.

use std::future::{Pending, pending};

use futures_util::StreamExt;
use futures_util::future::Either;
use futures_util::stream::FuturesUnordered;

/// A `FuturesUnordered` wakes its own task whenever it has polled all of its members, and Tokio then
/// wakes another thread. One member that never needs a poll prevents that.
pub(super) struct InFlight<F: Future>(FuturesUnordered<Either<F, Pending<F::Output>>>);

impl<F: Future> InFlight<F> {
    pub(super) fn new() -> Self {
        Self([Either::Right(pending())].into_iter().collect())
    }

    pub(super) fn len(&self) -> usize {
        self.0.len() - 1
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(super) fn push(&mut self, group: F) {
        self.0.push(Either::Left(group));
    }

    /// `None` if it is empty.
    pub(super) async fn next(&mut self) -> Option<F::Output> {
        if self.is_empty() { None } else { self.0.next().await }
    }
}
