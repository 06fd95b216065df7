//! On a PostgreSQL that is busy but never down, a fault harms only what needs the thing that it takes
//! away (P6), and distlock harms no other query (P7).

use super::{Rule, Verdict};
use crate::events::{Fault, History, Holding, Incident, Tenure};

const HOLDINGS: [Holding; 3] = [Holding::Lock, Holding::Claim, Holding::Delivery];

/// A run that lacks one of these would pass with nothing shown.
const NEEDED: [Incident; 7] = [
    Incident::Resumed,
    Incident::BystanderServed,
    Incident::TransactionCommitted,
    Incident::TransactionCancelled,
    Incident::BackendEnded,
    Incident::LargeResultMade,
    Incident::LargeResultReplayed,
];

/// Only for a run in which no process is stopped and no connection is broken.
pub fn check(history: &History, verdict: &mut Verdict) {
    for tenure in history.tenures.iter().filter(|tenure| tenure.is_lost) {
        if !met_own_table_locked(history, tenure) {
            let fault = history.faults.iter().filter(|fault| fault.began <= tenure.until);
            verdict.violation(Rule::HolderLost, (tenure, fault.max_by_key(|fault| fault.began)));
        }
    }
    for error in &history.bystander_errors {
        verdict.violation(Rule::BystanderHarmed, error);
    }
    for fault in &history.faults {
        for holding in HOLDINGS.into_iter().filter(|&it| !was_tried(history, fault, it)) {
            verdict.violation(Rule::NotExercised, (fault, holding));
        }
    }
    for incident in NEEDED.iter().filter(|it| !history.incidents.contains_key(it)) {
        verdict.violation(Rule::NotExercised, incident);
    }
}

/// The table in which such a lease is renewed.
fn table_of(holding: Holding) -> &'static str {
    match holding {
        Holding::Lock => "holders",
        Holding::Claim => "claims",
        Holding::Delivery => "messages",
    }
}

fn met_own_table_locked(history: &History, tenure: &Tenure) -> bool {
    let mut own = history.table_locks.iter().filter(|lock| lock.table == table_of(tenure.holding));
    own.any(|lock| tenure.from <= lock.until && lock.asked <= tenure.until)
}

/// Whether such a lease was held when the fault began, and until it healed or the lease was lost.
fn was_tried(history: &History, fault: &Fault, holding: Holding) -> bool {
    history.tenures.iter().filter(|tenure| tenure.holding == holding).any(|tenure| {
        tenure.from <= fault.began
            && tenure.until >= if tenure.is_lost { fault.began } else { fault.healed }
    })
}
