//! Prints what a history held, and what the checker made of it.

use std::collections::BTreeMap;

use distlock_history::checker::{Rule, Verdict};
use distlock_history::{History, Incident, Sections};

use crate::deployment::Topology;

/// How many violations of each rule are shown in full.
const SHOWN: usize = 3;

pub fn print(topology: Topology, history: &History, verdict: &Verdict) {
    let History { sections, faults, runs, replays, accepted, deliveries, dead_letters, .. } =
        history;
    let Sections { plain, several_names, read, permit } = sections;
    let writes = history.leases.iter().filter(|lease| lease.replaced.is_some()).count();
    let lossy = faults.iter().filter(|fault| fault.loss.is_some()).count();
    let mut kinds = BTreeMap::new();
    faults.iter().for_each(|fault| *kinds.entry(fault.kind.as_str()).or_insert(0) += 1);

    println!("{topology:?}");
    println!(
        "  sections  {} ({plain} plain, {several_names} lock_all, {read} read, {permit} semaphore), \
         {writes} writes",
        sections.total()
    );
    println!("  calls     {} runs, {} replays", runs.len(), replays.len());
    println!("  checkouts {} ended, {} steps", history.checked_out.len(), history.step_runs.len());
    println!("  incidents {:?}", history.incidents);
    println!(
        "  messages  {} accepted, {} deliveries, {} dead letters at the end",
        accepted.len(),
        deliveries.len(),
        dead_letters.len()
    );
    println!("  faults    {} ({lossy} could lose data) {kinds:?}", faults.len());
    if topology == Topology::BusyPostgres {
        print_bulkheads(history, verdict);
    }
    println!("  excused   {} {:?}", verdict.excused.values().sum::<usize>(), verdict.excused);
    for (rule, violations) in &verdict.violations {
        println!("  VIOLATED  {rule:?}, {} times", violations.len());
        violations.iter().take(SHOWN).for_each(|evidence| println!("    {evidence}"));
    }
}

fn print_bulkheads(history: &History, verdict: &Verdict) {
    let lost = history.tenures.iter().filter(|tenure| tenure.is_lost).count();
    let wrongly = verdict.violations.get(&Rule::HolderLost).map_or(0, Vec::len);
    println!(
        "  holders   {} kept, {} lost to a lock of their own table, {wrongly} lost otherwise",
        history.tenures.len() - lost,
        lost - wrongly
    );
    let served = history.incidents.get(&Incident::BystanderServed).unwrap_or(&0);
    println!(
        "  queries   {served} of bystanders served, {} failed",
        history.bystander_errors.len()
    );
}
