//! The chaos run: worker processes use distlock on real servers while faults strike, and a checker
//! then judges the history that they recorded. Everything runs on loopback.

mod busy;
mod crew;
mod deployment;
mod faults;
mod recorder;
mod report;
mod run;
mod workload;

use std::process::ExitCode;

use clap::Parser;
use distlock_history::checker::{self, Shape};
use futures_util::future::join_all;
use tempfile::TempDir;

use crate::deployment::Topology;
use crate::workload::Mix;

/// Runs distlock under faults, and checks the recorded history.
///
/// Every topology meets each of its faults once, and more until the counts asked for are reached.
#[derive(Debug, Parser)]
struct Options {
    /// Decides the faults and the workers' choices, but not how the processes interleave
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Fail with fewer critical sections than this, over all topologies
    #[arg(long, default_value_t = 0)]
    sections: usize,
    /// Fail with fewer faults than this, over all topologies
    #[arg(long, default_value_t = 0)]
    faults: usize,
    /// Stop trying to reach those counts after this long
    #[arg(long, default_value_t = 1800, value_name = "SECONDS")]
    time_limit: u64,
    /// The longest calm between the recovery from one fault and the next
    #[arg(long, default_value_t = 100, value_name = "MILLISECONDS")]
    max_calm: u64,
    /// Where to run
    #[arg(long, value_delimiter = ',', default_value = "standalone,sentinel,cluster")]
    topologies: Vec<Topology>,
    /// Use a lock with no owner check on one server instead, to see the checker fail
    #[arg(long, conflicts_with = "topologies")]
    broken_lock: bool,
    /// Print each fault
    #[arg(long)]
    verbose: bool,
    /// Be a worker with this assignment; set when the run starts a copy of itself
    #[arg(long, hide = true)]
    worker: Option<String>,
}

impl Options {
    fn mix(&self, topology: Topology) -> Mix {
        match topology {
            _ if self.broken_lock => Mix::BrokenLock,
            Topology::BusyPostgres => Mix::Busy,
            _ => Mix::Usual,
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let mut options = Options::parse();
    if let Some(assignment) = &options.worker {
        workload::work(serde_json::from_str(assignment).expect("an assignment")).await;
        return ExitCode::SUCCESS;
    }
    if options.broken_lock {
        options.topologies = vec![Topology::Standalone];
    }
    let (goal, started) = (run::Goal::new(&options), std::time::Instant::now());
    let histories = join_all(options.topologies.iter().map(async |&topology| {
        let folder = TempDir::with_prefix("distlock-history-").expect("a folder for the history");
        run::run(topology, folder.path(), &goal).await;
        (topology, folder)
    }))
    .await;
    let seconds = started.elapsed().as_secs();

    let (mut sections, mut faults, mut excused, mut violations) = (0, 0, 0, 0);
    for (topology, folder) in histories {
        let history = recorder::read(folder.path()).expect("a readable history");
        let jobs = workload::jobs(options.mix(topology)).len();
        let mut verdict = checker::check(
            &history,
            Shape { workers: crew::WORKERS, jobs, ttl: workload::TTL, watched_from: 0 },
        );
        if topology == Topology::BusyPostgres {
            checker::check_bulkheads(&history, &mut verdict);
        }
        report::print(topology, &history, &verdict);
        if !verdict.violations.is_empty() && !options.broken_lock {
            println!("  The history is kept in {}", folder.keep().display());
        }
        sections += history.sections.total();
        faults += history.faults.len();
        excused += verdict.excused.values().sum::<usize>();
        violations += verdict.violations.values().map(Vec::len).sum::<usize>();
    }
    println!(
        "Seed {}: {sections} sections and {faults} faults in {seconds} s, {excused} breaches \
         excused by lost data, {violations} violations",
        options.seed
    );
    let is_enough = sections >= options.sections && faults >= options.faults;
    if !is_enough {
        println!("That is short of {} sections and {} faults", options.sections, options.faults);
    }
    if is_enough && violations == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
