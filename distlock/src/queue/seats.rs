//! Lets one of a `consume` call's workers handle a message while the others have none.
//!
//! A message that kills its process also ends the attempts of those beside it, and they all come back
//! together. If each makes its last attempt alone, only the culprit becomes a dead letter.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Held from before a message is taken until the store knows how it ended.
pub(super) type Seat = OwnedSemaphorePermit;

/// One for each worker.
#[derive(Clone)]
pub(super) struct Seats {
    free: Arc<Semaphore>,
    count: u32,
}

impl Seats {
    /// `None` for a lone worker.
    pub(super) fn of(workers: usize) -> Option<Self> {
        (workers > 1)
            .then(|| Self { free: Arc::new(Semaphore::new(workers)), count: workers as u32 })
    }

    pub(super) async fn one(&self) -> Option<Seat> {
        self.free.clone().acquire_owned().await.ok()
    }

    /// Those who ask for one meanwhile wait behind it.
    pub(super) async fn all(&self) -> Option<Seat> {
        self.free.clone().acquire_many_owned(self.count).await.ok()
    }
}
