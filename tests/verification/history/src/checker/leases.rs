//! Exclusion, fencing tokens, and the writes made under locks.

use std::collections::HashMap;

use super::{Excuses, Rule, Verdict, timelines};
use crate::events::{History, Lease, Mode, Time};

pub fn check(history: &History, excuses: &Excuses, verdict: &mut Verdict) {
    for leases in timelines(&history.leases, |lease| lease.name, |lease| lease.from).values() {
        exclusion(leases, excuses, verdict);
        token_order(leases, excuses, verdict);
        writes_build_on_each_other(leases, excuses, verdict);
        reads_see_earlier_writes(leases, excuses, verdict);
    }
}

fn exclusion(leases: &[&Lease], excuses: &Excuses, verdict: &mut Verdict) {
    let mut valid = Vec::<&Lease>::new();
    for &lease in leases {
        valid.retain(|earlier| earlier.until > lease.from);
        let rivalled = |orphan: &Lease, rival: &Lease| excuses.rivalled(orphan, rival, lease.from);
        for &earlier in &valid {
            if lease.mode == Mode::Exclusive || lease.mode != earlier.mode {
                let excuse = rivalled(earlier, lease).or(rivalled(lease, earlier));
                verdict.breach(Rule::Overlap, excuse, (earlier, lease));
            }
        }
        valid.push(lease);
        if let Mode::Permits(permits) = lease.mode
            && valid.len() > permits as usize
        {
            let why_orphan =
                |holder: &&Lease| valid.iter().find_map(|rival| rivalled(holder, rival));
            let orphans: Vec<_> = valid.iter().filter_map(why_orphan).collect();
            let are_enough = valid.len() - orphans.len() <= permits as usize;
            verdict.breach(
                Rule::TooManyPermits,
                orphans.first().copied().filter(|_| are_enough),
                &valid,
            );
        }
    }
}

/// Holders that exclude each other get their tokens in the order in which they hold. Those that
/// share are in order only if one held before the other asked, and no loss excuses that.
fn token_order(leases: &[&Lease], excuses: &Excuses, verdict: &mut Verdict) {
    let (mut highest, mut last_exclusive) = (Peaks::default(), None::<&Lease>);
    for &lease in leases.iter().filter(|lease| lease.token.is_some()) {
        let is_exclusive = lease.mode == Mode::Exclusive;
        let not_below = |earlier: &&Lease| earlier.token >= lease.token;
        let rival = if is_exclusive { highest.before(Time::MAX) } else { last_exclusive };
        if let Some(earlier) = highest.before(lease.asked).filter(not_below) {
            verdict.violation(Rule::TokenOrder, (earlier, lease));
        } else if let Some(earlier) = rival.filter(not_below) {
            verdict.breach(
                Rule::TokenOrder,
                excuses.rivalled(lease, earlier, lease.from),
                (earlier, lease),
            );
        }
        highest.note(lease.from, lease);
        if is_exclusive {
            last_exclusive = Some(lease);
        }
    }
}

/// A write replaces the value that its holder read, and no two replace the same one.
fn writes_build_on_each_other(leases: &[&Lease], excuses: &Excuses, verdict: &mut Verdict) {
    let mut by_replaced = HashMap::new();
    let undone = |write: &Lease, seen_by: &Lease| {
        excuses.forgot(write.name, write.from..=write.ended, seen_by.ended)
    };
    for &write in leases.iter().filter(|lease| lease.replaced.is_some()) {
        if write.replaced != write.read {
            verdict.breach(Rule::LostUpdate, undone(write, write), write);
        }
        if let Some(twin) = by_replaced.insert(write.replaced, write) {
            verdict.breach(Rule::LostUpdate, undone(twin, write), (twin, write));
        }
    }
}

/// The register holds tokens, so an older value is a smaller one.
fn reads_see_earlier_writes(leases: &[&Lease], excuses: &Excuses, verdict: &mut Verdict) {
    let mut writes: Vec<_> = leases.iter().filter(|lease| lease.replaced.is_some()).collect();
    writes.sort_by_key(|write| write.ended);
    let mut newest = Peaks::default();
    writes.into_iter().for_each(|write| newest.note(write.ended, write));
    for &reader in leases.iter().filter(|lease| lease.read.is_some()) {
        if let Some(write) = newest.before(reader.from).filter(|write| write.token > reader.read) {
            let excuse = excuses.forgot(write.name, write.from..=write.ended, reader.ended);
            verdict.breach(Rule::LostUpdate, excuse, (write, reader));
        }
    }
}

/// The lease with the highest token so far, for any moment.
#[derive(Default)]
struct Peaks<'a>(Vec<(Time, &'a Lease)>);

impl<'a> Peaks<'a> {
    /// Call it in the order of `at`.
    fn note(&mut self, at: Time, lease: &'a Lease) {
        if self.0.last().is_none_or(|(_, peak)| peak.token < lease.token) {
            self.0.push((at, lease));
        }
    }

    fn before(&self, moment: Time) -> Option<&'a Lease> {
        let earlier = self.0.partition_point(|(at, _)| *at < moment);
        self.0[..earlier].last().map(|(_, lease)| *lease)
    }
}
