//! Idempotent calls. A key is known to be complete once its result has been replayed: the caller
//! that ran the work gets its result even if the store does not.

use std::collections::HashMap;

use super::{Excuses, Rule, Verdict, timelines};
use crate::events::{History, Name, Run};

pub fn check(history: &History, excuses: &Excuses, verdict: &mut Verdict) {
    let runs = timelines(&history.runs, |run| run.key, |run| run.at);
    for runs in runs.values() {
        attempts_are_distinct(runs, excuses, verdict);
    }
    let replays = timelines(&history.replays, |one| (one.key, one.result), |one| one.at);
    for (&(key, result), replays_of_it) in &replays {
        let (runs, first) = (runs.get(&key).map_or(&[][..], Vec::as_slice), replays_of_it[0]);
        if !runs.iter().any(|run| run.asked == result) {
            verdict.violation(Rule::InventedResult, first);
        }
        let forgotten_by = |moment| excuses.forgot(Name::Key(key), result..=first.at, moment);
        for other in runs.iter().filter(|run| run.asked != result) {
            let stored_too = replays.get(&(key, other.asked)).map(|replays| replays[0].at);
            if other.asked > first.at {
                verdict.breach(Rule::SecondRun, forgotten_by(other.at), (first, other));
            } else if let Some(replayed) = stored_too.filter(|&replayed| replayed > first.at) {
                verdict.breach(Rule::SecondRun, forgotten_by(replayed), (first, other));
            }
        }
    }
}

/// No key is freed after a charge, so a charge that follows another knows it by its attempt number.
fn attempts_are_distinct(runs: &[&Run], excuses: &Excuses, verdict: &mut Verdict) {
    let mut by_attempt = HashMap::new();
    for run in runs {
        if let Some(twin) = by_attempt.insert(run.attempt, run) {
            // A process that was paused with its claim can be the first to claim and the last to run.
            let forgot = |claim: &Run, other: &Run| {
                excuses.forgot(Name::Key(run.key), claim.asked..=claim.at, other.at)
            };
            let is_excused = forgot(twin, run) || forgot(run, twin);
            verdict.breach(Rule::SecondRun, is_excused, (twin, run));
        }
    }
}
