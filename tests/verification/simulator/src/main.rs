//! Runs many seeds, or one, or hunts the deliberate bugs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;
use std::{env, thread};

use clap::Parser;
use distlock_history::Incident;
use distlock_history::checker::{Excuse, Rule};
use distlock_simulator::bugs::{BUGS, Bug, plant_in_client};
use distlock_simulator::{Outcome, Setup, simulate};

/// How many seeds a deliberate bug may stay hidden for.
const HUNT: u64 = 1000;
/// After this many, more failing seeds say nothing new.
const MAX_FAILURES: usize = 5;

/// Simulates seed after seed on every core, and checks each alone.
#[derive(Debug, Parser)]
struct Options {
    /// Go on until there were this many critical sections
    #[arg(long, default_value_t = 10_000_000)]
    sections: usize,
    /// ...and this many of them began with a grant from the store
    #[arg(long, default_value_t = 1_000_000)]
    granted: usize,
    /// ...and this many faults
    #[arg(long, default_value_t = 100_000)]
    faults: usize,
    #[arg(long, default_value_t = 0)]
    first_seed: u64,
    /// Run only this seed, and print its history
    #[arg(long)]
    seed: Option<u64>,
    /// Write the client's deliberate bugs into this copy of its source
    #[arg(long, hide = true)]
    plant: Option<PathBuf>,
    /// Check that each deliberate bug is caught. This must be built from such a copy
    #[arg(long, hide = true)]
    hunt: bool,
}

#[derive(Debug, Default)]
struct Totals {
    seeds: usize,
    sections: usize,
    granted: usize,
    faults: usize,
    runs: usize,
    steps: usize,
    deliveries: usize,
    incidents: BTreeMap<Incident, usize>,
    excused: BTreeMap<(Rule, Excuse), usize>,
    failures: usize,
}

fn main() -> std::io::Result<ExitCode> {
    let options = Options::parse();
    let planted =
        env::var("PLANTED").ok().and_then(|name| BUGS.iter().find(|bug| bug.name == name));
    let passed = if let Some(source) = &options.plant {
        plant_in_client(source).map(|()| true)?
    } else if let Some(bug) = planted {
        catch(bug)
    } else if options.hunt {
        hunt(&env::current_exe()?)?
    } else if let Some(seed) = options.seed {
        let outcome = simulate(Setup { seed, ..Setup::default() });
        println!("{:#?}", outcome.history);
        report(seed, &outcome)
    } else {
        sweep(&options)
    };
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Calls `go_on` with each seed's outcome until it answers `false`.
fn each_seed(setup: Setup, go_on: impl Fn(u64, Outcome) -> bool + Sync) {
    let next = AtomicU64::new(setup.seed);
    let work = || {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        seeds.take_while(|&seed| go_on(seed, simulate(Setup { seed, ..setup }))).count()
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| (0..cores).for_each(|_| _ = scope.spawn(work)));
}

/// Answers whether it passed.
fn report(seed: u64, outcome: &Outcome) -> bool {
    for (rule, evidence) in &outcome.violations {
        println!("seed {seed} VIOLATED {rule}, {} times: {}", evidence.len(), evidence[0]);
    }
    if !outcome.violations.is_empty() {
        println!("  in {}", outcome.scenario);
    }
    outcome.violations.is_empty()
}

fn sweep(options: &Options) -> bool {
    let (totals, started) = (Mutex::<Totals>::default(), Instant::now());
    each_seed(Setup { seed: options.first_seed, ..Setup::default() }, |seed, outcome| {
        let (mut totals, history) = (totals.lock().expect("no panic"), &outcome.history);
        totals.seeds += 1;
        totals.sections += history.sections.total();
        totals.granted += outcome.granted_by_store;
        totals.faults += history.faults.len();
        totals.runs += history.runs.len();
        totals.steps += history.step_runs.len();
        totals.deliveries += history.deliveries.iter().filter(|it| !it.handled).count();
        for (&incident, count) in &history.incidents {
            *totals.incidents.entry(incident).or_default() += count;
        }
        for (&kind, count) in &outcome.excused {
            *totals.excused.entry(kind).or_default() += count;
        }
        totals.failures += usize::from(!report(seed, &outcome));
        let is_enough = totals.sections >= options.sections
            && totals.granted >= options.granted
            && totals.faults >= options.faults;
        !is_enough && totals.failures < MAX_FAILURES
    });
    let Totals {
        seeds,
        sections,
        granted,
        faults,
        runs,
        steps,
        deliveries,
        incidents,
        excused,
        failures,
    } = totals.into_inner().expect("no panic");
    println!(
        "{seeds} seeds in {:.0?}: {sections} sections ({granted} granted by the store), {runs} \
         idempotent runs, {steps} steps, {deliveries} deliveries, {faults} faults, {failures} seeds \
         failed",
        started.elapsed()
    );
    println!("{incidents:?}");
    for ((rule, excuse), count) in excused {
        println!("excused {count:>6} {rule:?}, by {excuse:?}");
    }
    failures == 0
}

/// Each in a process of its own, whose environment switches it on.
fn hunt(program: &Path) -> std::io::Result<bool> {
    let mut caught_all = true;
    for bug in BUGS {
        caught_all &= Command::new(program).env("PLANTED", bug.name).status()?.success();
    }
    Ok(caught_all)
}

fn catch(bug: &'static Bug) -> bool {
    let first = AtomicU64::new(HUNT);
    each_seed(
        Setup { bug: bug.is_in_lua().then_some(bug), ..Setup::default() },
        |seed, outcome| {
            if outcome.violations.contains_key(bug.breaks) {
                first.fetch_min(seed, Ordering::Relaxed);
            }
            seed < first.load(Ordering::Relaxed)
        },
    );
    let seed = first.into_inner();
    match seed {
        HUNT => println!("MISSED in {HUNT} seeds: {}", bug.name),
        _ => println!("caught as {} by seed {seed}: {}", bug.breaks, bug.name),
    }
    seed < HUNT
}
