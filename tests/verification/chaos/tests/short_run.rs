//! The chaos run at its shortest, and the proof that it can fail.

use std::process::Command;

/// Whether the run passed, and its report.
fn chaos(arguments: &[&str]) -> (bool, String) {
    let mut program = Command::new(env!("CARGO_BIN_EXE_distlock-chaos"));
    let run = program.args(arguments).output().expect("the chaos run starts");
    (run.status.success(), String::from_utf8_lossy(&[run.stdout, run.stderr].concat()).into())
}

#[test]
fn the_promises_hold_under_each_fault_on_each_topology() {
    // Apart, because two cores cannot keep so many short leases alive.
    for topologies in ["standalone,sentinel,cluster", "postgres", "busy-postgres"] {
        let (passed, report) = chaos(&["--topologies", topologies]);
        assert!(passed, "{report}");
    }
}

#[test]
fn a_lock_with_no_owner_check_is_caught() {
    let (passed, report) = chaos(&["--broken-lock"]);
    assert!(!passed && report.contains("VIOLATED  LostUpdate"), "{report}");
}
