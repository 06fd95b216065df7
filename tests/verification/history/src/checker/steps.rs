//! Steps and workflows: promises S1 to S5. The history must reach to where the workflows were drained.

use std::collections::HashSet;

use super::{Excuses, Rule, Verdict, timelines};
use crate::events::{History, Name, Part, StepResult, StepRun, Time};

pub fn check(history: &History, excuses: &Excuses, verdict: &mut Verdict) {
    let runs = timelines(&history.step_runs, |run| (run.key, run.part), |run| run.at);
    let results = timelines(&history.step_results, |one| (one.key, one.part), |one| one.at);
    for (step, runs) in &runs {
        effects_are_not_repeated(runs, excuses, verdict);
        let results = results.get(step).map_or(&[][..], Vec::as_slice);
        results_stand(results, runs, excuses, verdict);
    }
    workflows_end(history, excuses, verdict);
}

fn effects_are_not_repeated(runs: &[&StepRun], excuses: &Excuses, verdict: &mut Verdict) {
    let forgot = |marked: &StepRun, other: &StepRun| {
        excuses.forgot(Name::Key(marked.key), marked.asked..=marked.at, other.at)
    };
    for &[earlier, later] in runs.array_windows() {
        if earlier.providers_key != later.providers_key {
            verdict.violation(Rule::ChangedKey, (earlier, later));
        }
        if earlier.part != Part::Charge {
            let excuse = forgot(earlier, later).or(forgot(later, earlier));
            verdict.breach(Rule::SecondStep, excuse, (earlier, later));
        }
    }
}

/// A result that a step has given is recorded, so no later attempt runs it or gets another.
fn results_stand(
    results: &[&StepResult],
    runs: &[&StepRun],
    excuses: &Excuses,
    verdict: &mut Verdict,
) {
    let forgot = |given: &StepResult, missed: Time| {
        excuses.forgot(Name::Key(given.key), given.result..=given.at, missed)
    };
    for &[earlier, later] in results.array_windows() {
        if earlier.result != later.result {
            let excuse = forgot(earlier, later.at).or(forgot(later, earlier.at));
            verdict.breach(Rule::SecondStep, excuse, (earlier, later));
        }
    }
    let Some(&first) = results.first() else { return };
    for run in runs.iter().filter(|run| run.attempt > first.attempt && run.at > first.result) {
        // After a loss attempts count from 1 again, and this run may be from before it.
        let recounted = excuses.forgot(Name::Key(run.key), 0..=run.at, first.at);
        verdict.breach(Rule::SecondStep, forgot(first, run.at).or(recounted), (first, run));
    }
}

fn workflows_end(history: &History, excuses: &Excuses, verdict: &mut Verdict) {
    let ended: HashSet<_> = history.checked_out.iter().collect();
    for (key, attempts) in timelines(&history.workflow_attempts, |it| it.0, |it| it.1) {
        let &(_, last_began) = attempts[attempts.len() - 1];
        if !ended.contains(&key) {
            let excuse = excuses.forgot(Name::Key(key), attempts[0].1..=last_began, Time::MAX);
            verdict.breach(Rule::Abandoned, excuse, attempts);
        }
    }
}
