//! Members in the order of their scores, and then of their bytes.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, RangeBounds};

pub(crate) type ScoreRange = (Bound<f64>, Bound<f64>);

#[derive(Clone)]
pub(crate) struct SortedSet {
    scores: BTreeMap<Vec<u8>, f64>,
    order: BTreeSet<(Score, Vec<u8>)>,
}

impl SortedSet {
    pub(crate) const fn new() -> Self {
        Self { scores: BTreeMap::new(), order: BTreeSet::new() }
    }

    pub(crate) fn len(&self) -> usize {
        self.scores.len()
    }

    pub(crate) fn score(&self, member: &[u8]) -> Option<f64> {
        self.scores.get(member).copied()
    }

    pub(crate) fn rank(&self, member: &[u8]) -> Option<usize> {
        let score = self.score(member)?;
        Some(self.order.range(..(Score(score), member.to_vec())).count())
    }

    pub(crate) fn insert(&mut self, member: &[u8], score: f64) {
        // Redis stores -0 as 0.
        let score = score + 0.0;
        self.remove(member);
        self.scores.insert(member.to_vec(), score);
        self.order.insert((Score(score), member.to_vec()));
    }

    pub(crate) fn remove(&mut self, member: &[u8]) -> bool {
        let removed = self.scores.remove_entry(member);
        removed.is_some_and(|(member, score)| self.order.remove(&(Score(score), member)))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&[u8], f64)> {
        self.within((Bound::Unbounded, Bound::Unbounded))
    }

    pub(crate) fn within(&self, range: ScoreRange) -> impl Iterator<Item = (&[u8], f64)> {
        let lowest = match range.0 {
            Bound::Included(score) | Bound::Excluded(score) => score,
            Bound::Unbounded => f64::NEG_INFINITY,
        };
        self.order
            .range((Score(lowest), Vec::new())..)
            .map(|(score, member)| (member.as_slice(), score.0))
            .skip_while(move |(_, score)| range.0 == Bound::Excluded(*score))
            .take_while(move |(_, score)| range.contains(score))
    }
}

#[derive(Clone, PartialEq)]
struct Score(f64);

impl Eq for Score {}

impl Ord for Score {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.partial_cmp(&other.0).expect("no score is NaN")
    }
}

impl PartialOrd for Score {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
