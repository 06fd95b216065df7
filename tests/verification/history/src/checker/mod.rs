//! Judges a history. Nothing here looks at a clock, a file or a server.

mod bulkheads;
mod calls;
mod excuses;
mod leases;
mod messages;
mod progress;
mod steps;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

pub use self::bulkheads::check as check_bulkheads;
pub use self::excuses::Excuse;
use self::excuses::Excuses;
pub use self::progress::PROGRESS_BOUND;
use crate::events::{History, Time, nanos};

/// A way in which a history can be wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    LostUpdate,
    TokenOrder,
    Overlap,
    TooManyPermits,
    SecondRun,
    InventedResult,
    IgnoredMismatch,
    CutShort,
    SecondStep,
    ChangedKey,
    Abandoned,
    LostMessage,
    EarlyMessage,
    DoubledMessage,
    NoProgress,
    UnexpectedError,
    HolderLost,
    BystanderHarmed,
    NotExercised,
}

#[derive(Debug, Default)]
pub struct Verdict {
    /// The evidence for each violation.
    pub violations: BTreeMap<Rule, Vec<String>>,
    /// How many breaches a recorded loss of data explains, by kind.
    pub excused: BTreeMap<(Rule, Excuse), usize>,
}

impl Verdict {
    fn violation(&mut self, rule: Rule, evidence: impl std::fmt::Debug) {
        self.violations.entry(rule).or_default().push(format!("{evidence:?}"));
    }

    fn breach(&mut self, rule: Rule, excuse: Option<Excuse>, evidence: impl std::fmt::Debug) {
        match excuse {
            Some(excuse) => *self.excused.entry((rule, excuse)).or_default() += 1,
            None => self.violation(rule, evidence),
        }
    }
}

/// How a run was set up.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub workers: usize,
    /// Of each worker.
    pub jobs: usize,
    /// Of every lease.
    pub ttl: Duration,
    /// No success was recorded before this.
    pub watched_from: Time,
}

pub fn check(history: &History, shape: Shape) -> Verdict {
    let (mut verdict, excuses) = (Verdict::default(), Excuses::new(history, nanos(shape.ttl)));
    leases::check(history, &excuses, &mut verdict);
    calls::check(history, &excuses, &mut verdict);
    calls::bodies_finish(history, shape.ttl, &excuses, &mut verdict);
    steps::check(history, &excuses, &mut verdict);
    messages::check(history, &excuses, &mut verdict);
    progress::check(history, shape, &mut verdict);
    for error in &history.unexpected {
        verdict.violation(Rule::UnexpectedError, error);
    }
    verdict
}

/// Groups `items` by `key`, each group in the order of `time`.
fn timelines<T, K: Ord>(
    items: &[T],
    key: impl Fn(&T) -> K,
    time: impl Fn(&T) -> u64,
) -> BTreeMap<K, Vec<&T>> {
    let mut groups = BTreeMap::<K, Vec<&T>>::new();
    for item in items {
        groups.entry(key(item)).or_default().push(item);
    }
    groups.values_mut().for_each(|group| group.sort_by_key(|item| time(item)));
    groups
}
