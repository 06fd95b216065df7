//! Living holders, which keep a lease from before each fault until after it.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use distlock::{Error, ErrorKind};
use distlock_history::{Event, Holding, Tenure};
use distlock_tests::{millis, secs};
use tokio::time::sleep;

use super::Workload;
use crate::recorder::now;

/// Longer than the other leases' TTL, because a busy machine is no excuse for the loss of one of these.
pub const KEPT_TTL: Duration = secs(2);

impl Workload {
    /// Holds until the next order. Its progress is to have the lease, so the next fault waits for that.
    pub(super) async fn keep(&self, job: usize, holding: Holding) -> Result<bool, Error> {
        let (asked, from) = (now(), OnceLock::new());
        let hold = async {
            from.get_or_init(now);
            self.report_progress(job, asked);
            while self.progress_wanted.load(Relaxed) <= asked {
                sleep(millis(10)).await;
            }
        };
        let name = format!("kept-{}-{job}", self.assignment.index);
        let outcome = match holding {
            Holding::Lock => self.client.lock(name).ttl(KEPT_TTL).run(hold).await,
            Holding::Claim => {
                let once = self.client.idempotent(name, asked.to_string()).ttl(KEPT_TTL);
                once.run(async {
                    hold.await;
                    Ok(())
                })
                .await
            }
            Holding::Delivery => self.with_delivery(name, hold).await,
        };
        if let Some(&from) = from.get() {
            let is_lost = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Lost);
            self.recorder.record(Event::Kept(Tenure { holding, from, until: now(), is_lost }));
        }
        outcome.map(|()| false)
    }

    async fn with_delivery(
        &self,
        name: String,
        hold: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let queue = self.client.queue::<u8>(name).ttl(KEPT_TTL);
        queue.send(&0).await?;
        let delivery = queue.recv().await?;
        tokio::select! {
            biased;
            () = delivery.lost() => Err(Error::from_kind(ErrorKind::Lost)),
            () = hold => delivery.ack().await,
        }
    }
}
