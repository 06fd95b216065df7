//! Idempotent calls. A key is known to be complete once its result has been replayed: the caller
//! that ran the work gets its result even if the store does not.

use std::collections::HashMap;
use std::time::Duration;

use super::{Excuses, Rule, Verdict, timelines};
use crate::events::{History, Lease, Name, Run, nanos};

pub fn check(history: &History, excuses: &Excuses, verdict: &mut Verdict) {
    let runs = timelines(&history.runs, |run| run.key, |run| run.at);
    for runs in runs.values() {
        charges_are_not_repeated(runs, excuses, verdict);
    }
    let replays = timelines(&history.replays, |one| (one.key, one.result), |one| one.at);
    for (&(key, result), replays_of_it) in &replays {
        let (runs, first) = (runs.get(&key).map_or(&[][..], Vec::as_slice), replays_of_it[0]);
        let Some(source) = runs.iter().find(|run| run.asked == result) else {
            verdict.violation(Rule::InventedResult, first);
            continue;
        };
        for replay in replays_of_it.iter().filter(|replay| replay.payload != source.payload) {
            verdict.violation(Rule::IgnoredMismatch, (source, replay));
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

/// A key is charged once. If it is repeatable, it is charged once as each attempt, so that a charge
/// which follows another knows it, and always for the same payload.
fn charges_are_not_repeated(runs: &[&Run], excuses: &Excuses, verdict: &mut Verdict) {
    // A process that was paused with its claim can be the first to claim and the last to run.
    let forgot = |claim: &Run, other: &Run| {
        excuses.forgot(Name::Key(claim.key), claim.asked..=claim.at, other.at)
    };
    let forgot_either = |one, other| forgot(one, other).or(forgot(other, one));
    let mut by_attempt = HashMap::new();
    for &run in runs {
        if let Some(twin) = by_attempt.insert(run.is_repeatable.then_some(run.attempt), run) {
            verdict.breach(Rule::SecondRun, forgot_either(twin, run), (twin, run));
        }
    }
    for pair in runs.windows(2).filter(|pair| pair[0].payload != pair[1].payload) {
        verdict.breach(Rule::IgnoredMismatch, forgot_either(pair[0], pair[1]), pair);
    }
}

/// A body that has its locks is stopped only by the loss of its claim. However renewals fare, that
/// lasts for a TTL less the holder's margin, unless the store forgets it.
pub fn bodies_finish(history: &History, ttl: Duration, excuses: &Excuses, verdict: &mut Verdict) {
    let is_early = |claim: &&Lease| claim.ended < claim.asked + nanos(ttl * 9 / 10);
    for claim in history.cut_short.iter().filter(is_early) {
        verdict.breach(Rule::CutShort, excuses.unclaimed(claim, claim.ended), claim);
    }
}
