//! After each fault has healed, every job of every worker succeeds again.

use std::time::Duration;

use super::{Rule, Shape, Verdict, timelines};
use crate::events::{History, nanos};

/// So long that a busy machine does not pass for a stuck client.
pub const PROGRESS_BOUND: Duration = Duration::from_secs(30);

pub fn check(history: &History, shape: Shape, verdict: &mut Verdict) {
    let Shape { workers, jobs, watched_from, .. } = shape;
    let successes = timelines(&history.successes, |one| (one.worker, one.job), |one| one.began);
    for fault in &history.faults {
        let due = fault.healed.max(watched_from) + nanos(PROGRESS_BOUND);
        let everyone = (0..workers).flat_map(|worker| (0..jobs).map(move |job| (worker, job)));
        let stalled: Vec<_> = everyone
            .filter(|job| {
                let mut own = successes.get(job).into_iter().flatten();
                let next = own.find(|success| success.began >= fault.healed);
                next.is_none_or(|next| next.at > due)
            })
            .collect();
        if !stalled.is_empty() {
            verdict.violation(Rule::NoProgress, (fault, "workers and jobs", stalled));
        }
    }
}
