//! The rules that need a simulation's exact knowledge of time and of faults.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::time::Duration;

use distlock::ErrorKind;
use distlock_history::{Name, Time, nanos};

use crate::journal::{Disturbance, Journal, Wait};
use crate::scenario::{Scenario, Use};
use crate::workload::is_fair;

type Breaches = Vec<(&'static str, String)>;

#[derive(Default)]
pub struct Periods {
    /// The last fault is over, and workers begin to report their successes.
    pub healed: Time,
    /// There are no faults, and nothing is left of earlier ones.
    pub quiet: Range<Time>,
    /// The first part of that, in which nothing is cancelled and no lock settles.
    pub calm: Range<Time>,
}

pub fn check(
    journal: &Journal,
    scenario: &Scenario,
    Periods { quiet, calm, .. }: Periods,
    first_tokens: &HashSet<u64>,
) -> Breaches {
    let mut breaches = journal.breaches.clone();
    living_holders_keep_their_locks(journal, scenario, &mut breaches);
    // The longest that one step of a process's waiting takes: a few calls, and a crowd of tasks.
    let slack = nanos(scenario.latency * 12 + Duration::from_millis(5));
    let mut by_lock = BTreeMap::<u8, Vec<&Wait>>::new();
    for wait in journal.waits.iter().filter(|wait| calm.contains(&wait.ended)) {
        by_lock.entry(wait.lock).or_default().push(wait);
    }
    for (&lock, waits) in &by_lock {
        waits_end_on_time(waits, calm.start, slack, &mut breaches);
        if is_fair(lock) {
            tasks_go_in_order(waits, &mut breaches);
        }
        if is_fair(lock) && !scenario.redisson {
            processes_take_turns(waits, calm.start, slack, first_tokens, &mut breaches);
        }
    }
    // Redisson's waiters have no line, and are not woken in any order.
    if !scenario.redisson {
        for lock in
            [Use::Hot, Use::Update, Use::SlowUpdate, Use::Nested, Use::Crowded, Use::Insistent]
        {
            a_free_lock_is_taken(journal, lock as u8, &quiet, slack, &mut breaches);
        }
    }
    breaches
}

/// An exclusive lock that is waited for has a holder, or settles, or is on its way to the next holder.
/// So it settles only after work that was dropped halfway under `run`, and for no longer than it should.
fn a_free_lock_is_taken(
    journal: &Journal,
    lock: u8,
    quiet: &Range<Time>,
    slack: Time,
    breaches: &mut Breaches,
) {
    let held = journal.history.leases.iter().filter(|lease| lease.name == Name::Lock(lock));
    let settling = journal.settlings.iter().filter(|(of, _)| *of == lock);
    let mut taken: Vec<_> = (held.map(|lease| lease.from..lease.ended))
        .chain(settling.map(|(_, span)| span.clone()))
        .filter(|span| span.end >= quiet.start)
        .collect();
    taken.sort_by_key(|span| span.start);
    let waits: Vec<_> =
        journal.waits.iter().filter(|it| it.lock == lock && it.ended >= quiet.start).collect();
    let mut free_since = quiet.start;
    for span in taken.into_iter().take_while(|span| span.start < quiet.end) {
        let free = free_since..span.start;
        free_since = free_since.max(span.end);
        if free.end <= free.start + slack {
            continue;
        }
        // Each waiter that leaves can waste a turn.
        let dropped = journal.abandoned_waits.iter().filter(|(of, _)| *of == lock).map(|it| it.1);
        let refused = waits.iter().filter(|it| it.outcome.is_err()).map(|it| it.ended);
        let left = dropped.chain(refused).filter(|at| (free.start - slack..free.end).contains(at));
        let allowed = slack * (1 + left.count() as Time);
        let is_kept_out = |it: &&&Wait| it.ended.min(free.end) > it.asked.max(free.start) + allowed;
        if let Some(wait) = waits.iter().find(is_kept_out) {
            breaches.push(("IdleLock", format!("{wait:?}, though it was free in {free:?}")));
        }
    }
}

/// A loss needs a fault that came between the holder and the store while the lease was running.
/// Stalls of less than a third of the TTL are no such fault.
fn living_holders_keep_their_locks(
    journal: &Journal,
    scenario: &Scenario,
    breaches: &mut Breaches,
) {
    // A client finds a server that is back, or gives up on a connection, within a second.
    let reach = nanos(scenario.ttl + Duration::from_secs(1));
    for loss in &journal.losses {
        let (stalls, others): (Vec<&Disturbance>, _) = (journal.disturbances.iter())
            .filter(|it| it.process.is_none_or(|process| process == loss.process))
            .filter(|it| it.began <= loss.lost_at && it.ended + reach >= loss.held_at)
            .partition(|it| it.is_stall);
        let stalled: Time = stalls.iter().map(|it| it.ended - it.began).sum();
        let is_explained = !others.is_empty() || stalled >= nanos(scenario.ttl / 3);
        if !is_explained {
            breaches.push(("LeaseLost", format!("{loss:?}")));
        }
    }
}

fn waits_end_on_time(waits: &[&Wait], since: Time, slack: Time, breaches: &mut Breaches) {
    for wait in waits.iter().filter(|wait| wait.asked >= since) {
        let drift = (wait.deadline - wait.asked) / 1000;
        let is_right = match wait.outcome {
            _ if wait.lock == Use::FreePermit as u8 => {
                wait.outcome.is_ok() && wait.ended <= wait.asked + slack
            }
            Ok(_) => true,
            Err(ErrorKind::Busy) => wait.ended + drift >= wait.deadline,
            Err(_) => false,
        };
        if !is_right || wait.ended > wait.deadline + drift + slack {
            breaches.push(("WrongWait", format!("{wait:?}")));
        }
    }
}

fn tasks_go_in_order(waits: &[&Wait], breaches: &mut Breaches) {
    let mut granted: Vec<_> = waits.iter().filter(|wait| wait.outcome.is_ok()).collect();
    granted.sort_by_key(|wait| (wait.process, wait.asked));
    for pair in granted.windows(2) {
        if pair[0].process == pair[1].process && pair[0].outcome.ok() > pair[1].outcome.ok() {
            breaches.push(("Unfair", format!("{pair:?}")));
        }
    }
}

/// For each wait, since when its process has had a waiter with no gap.
fn waiting_since(waits: &[&Wait], slack: Time) -> Vec<Time> {
    let mut by_arrival: Vec<_> = (0..waits.len()).collect();
    by_arrival.sort_by_key(|&index| waits[index].asked);
    let (mut since, mut spans) = (vec![0; waits.len()], BTreeMap::<_, Range<Time>>::new());
    for index in by_arrival {
        let Wait { process, asked, deadline, ended, .. } = *waits[index];
        let span = spans.entry(process).or_default();
        if asked + slack > span.end {
            span.start = asked;
        }
        span.end = span.end.max(ended.min(deadline));
        since[index] = span.start;
    }
    since
}

/// While a process waits, no other gets more than the grant that it has and the one that it is
/// ahead in line for. The waits are in the order of their ends.
fn processes_take_turns(
    waits: &[&Wait],
    since: Time,
    slack: Time,
    first_tokens: &HashSet<u64>,
    breaches: &mut Breaches,
) {
    for (index, (wait, waiting_since)) in waits.iter().zip(waiting_since(waits, slack)).enumerate()
    {
        let granted = waits[..index].iter().rev().filter(|it| it.outcome.is_ok());
        let earlier = granted.take_while(|it| it.process != wait.process);
        // Its process's last turn is over when another's begins.
        let turn_ended = earlier.clone().last().map_or(0, |it| it.ended);
        let in_line = waiting_since.max(turn_ended).max(since) + slack;
        let mut turns = BTreeMap::<_, u32>::new();
        for other in earlier.take_while(|it| it.ended > in_line) {
            // A reader that was granted after this one has not passed it, though its answer came first.
            let is_earlier = |token| !wait.outcome.is_ok_and(|own| own < token);
            let is_turn =
                other.outcome.is_ok_and(|token| first_tokens.contains(&token) && is_earlier(token));
            // Nor do readers keep out a reader, whose turn comes with theirs.
            let is_in_way = !(wait.is_reader && other.is_reader);
            *turns.entry(other.process).or_default() += u32::from(is_turn && is_in_way);
        }
        if turns.values().any(|&turns| turns > 2) {
            breaches.push(("Unfair", format!("{wait:?} was passed by {turns:?}")));
        }
    }
}
