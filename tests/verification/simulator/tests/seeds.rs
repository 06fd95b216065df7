//! A few fixed seeds. `tests/simulate` has the long run, and the hunt for the deliberate bugs.

use std::collections::BTreeSet;

use distlock_history::Incident;
use distlock_simulator::bugs::BUGS;
use distlock_simulator::{Setup, simulate};
use distlock_tests::RedisServer;

#[test]
fn the_promises_hold() {
    let mut tried = BTreeSet::new();
    let run = |seed| {
        let outcome = simulate(Setup { seed, ..Setup::default() });
        assert!(outcome.history.sections.total() > 0);
        assert!(outcome.violations.is_empty(), "seed {seed}: {:?}", outcome.violations);
        outcome.history.incidents
    };
    for thread in [0, 13, 17, 22, 26, 37].map(|seed| std::thread::spawn(move || run(seed))) {
        tried.extend(thread.join().expect("its promises hold").into_keys());
    }
    use Incident::*;
    let all = [
        BodyOutlivedCaller,
        DroppedHalfway,
        FailedAfterCharge,
        NothingDone,
        RetryRefused,
        Mismatch,
        Resumed,
    ];
    assert_eq!(tried, all.into());
}

#[test]
fn a_seed_decides_its_history() {
    let history = |seed| format!("{:?}", simulate(Setup { seed, ..Setup::default() }).history);
    let histories = [8, 24].map(history);
    assert!(histories == [8, 24].map(history));
    assert!(histories[0] != histories[1]);
}

#[tokio::test]
async fn a_real_redis_answers_a_run_as_the_model_did() {
    let server = RedisServer::start().await;
    let setups =
        [24, 41].into_iter().map(|seed| Setup { seed, wants_transcript: true, ..Setup::default() });
    let mut unseen =
        vec!["seize", "free", "acquire", "renew", "release", "if_held", "finish", "conclude"];
    for transcript in setups.filter_map(|setup| simulate(setup).transcript) {
        let replayed =
            distlock_redis_model::replay_on(&mut server.connection().await, &transcript).await;
        assert_eq!(replayed, Ok(()));
        let words = || transcript.iter().flat_map(|(_, command)| command);
        unseen.retain(|op| words().all(|word| !word.starts_with(format!("{op} ").as_bytes())));
    }
    assert_eq!(unseen, [""; 0]);
}

#[test]
fn each_deliberate_bug_has_its_one_place_in_the_source() -> std::io::Result<()> {
    for bug in BUGS {
        let path = format!("{}/../../../distlock/src/{}", env!("CARGO_MANIFEST_DIR"), bug.file);
        assert_eq!(std::fs::read_to_string(path)?.matches(bug.right).count(), 1, "{}", bug.name);
    }
    Ok(())
}
