//! Running work for as long as its lease lasts.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;

use crate::error::{Error, Result};

/// What happens to work whose lease is lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnLost {
    /// The work is dropped at the `.await` where it stands, and the call returns
    /// [`Lost`](crate::ErrorKind::Lost).
    #[default]
    Cancel,
    /// Work that has started runs to its end, no longer protected, and the call returns its value.
    Continue,
}

impl OnLost {
    /// Runs `work`, checking `is_held` before every poll. `lost` wakes it when that turns false.
    pub(crate) async fn supervise<F: Future>(
        self,
        work: Pin<&mut F>,
        is_held: impl Fn() -> bool,
        lost: impl Future<Output = ()>,
    ) -> Result<F::Output> {
        let (mut work, mut lost) = (work, pin!(lost));
        let mut watching = true;
        poll_fn(|cx| {
            if watching && !is_held() {
                return Poll::Ready(Err(Error::lost()));
            }
            watching = self == Self::Cancel;
            match work.as_mut().poll(cx) {
                Poll::Pending if watching => lost.as_mut().poll(cx).map(|()| Err(Error::lost())),
                polled => polled.map(Ok),
            }
        })
        .await
    }
}
