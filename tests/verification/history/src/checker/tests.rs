//! Each rule, on histories that are made by hand. Times are small numbers.

use super::Rule::*;
use super::*;
use crate::events::*;

const TTL: Duration = Duration::from_millis(600);
const LOCK: Name = Name::Lock(0);

/// Checks that `events` violate just the rules `violated`, and breach just `excused` with excuse.
#[track_caller]
fn expect(events: impl IntoIterator<Item = Event>, violated: &[Rule], excused: &[Rule]) {
    assert_eq!(judge(events, 0), (violated.to_vec(), excused.to_vec()));
}

fn judge(events: impl IntoIterator<Item = Event>, jobs: usize) -> (Vec<Rule>, Vec<Rule>) {
    let mut history = History::default();
    events.into_iter().for_each(|event| history.add(event));
    let verdict = check(&history, Shape { workers: 1, jobs, ttl: TTL, watched_from: 0 });
    (
        verdict.violations.into_keys().collect(),
        verdict.excused.into_keys().map(|(rule, _)| rule).collect(),
    )
}

fn held(mode: Mode, from: Time, until: Time) -> Event {
    Event::Held(Lease { mode, ..Lease::new(LOCK, from, from, until) })
}

fn exclusive(from: Time, until: Time) -> Event {
    held(Mode::Exclusive, from, until)
}

fn token(mode: Mode, asked: Time, at: Time, token: u64) -> Event {
    Event::Held(Lease { mode, token: Some(token), ..Lease::new(LOCK, asked, at, at) })
}

/// A section whose token is its time.
fn access(at: Time, read: u64, replaced: Option<u64>) -> Event {
    Event::Held(Lease {
        token: Some(at),
        read: Some(read),
        replaced,
        ..Lease::new(LOCK, at, at, at)
    })
}

/// Lasts from 100 to 200.
fn fault(loss: Option<Loss>) -> Event {
    Event::Fault(Fault { kind: "FailOver".into(), began: 100, healed: 200, loss })
}

fn recent(spared: Vec<Name>, replica_was_online: bool) -> Event {
    fault(Some(Loss::Recent {
        since: 100,
        queue_spared: !spared.is_empty(),
        spared,
        replica_was_online,
    }))
}

/// With no replica online.
fn failover() -> Event {
    recent(vec![], false)
}

fn failover_elsewhere() -> Event {
    recent(vec![LOCK], false)
}

/// The client of every lease that names none.
fn newcomer() -> Event {
    Event::Gap(Gap::Newcomer { client: 0, at: 205 })
}

fn wipe(messages: &[u64]) -> Event {
    fault(Some(Loss::Everything { messages: messages.to_vec() }))
}

fn run(attempt: u32, at: Time) -> Run {
    Run { key: 1, payload: 0, is_repeatable: true, attempt, asked: at, at }
}

fn ran(attempt: u32, at: Time) -> Event {
    Event::Ran(run(attempt, at))
}

fn replayed(result: Time, at: Time) -> Event {
    Event::Replayed(Replay { key: 1, payload: 0, result, at })
}

fn accepted(at: Time) -> Event {
    Event::Accepted(Message { serial: 7, asked: at, due: at }, at)
}

/// Of a message that is due at 20.
fn delivered(id: &str, at: Time, handled: bool) -> Event {
    let message = Message { serial: 7, asked: 10, due: 20 };
    Event::Delivered(Delivery { message, id: id.parse().unwrap(), at, handled })
}

#[test]
fn exclusive_leases_may_follow_each_other_but_not_overlap() {
    expect([exclusive(1, 5), exclusive(6, 9)], &[], &[]);
    expect([exclusive(4, 9), exclusive(1, 5)], &[Overlap], &[]);
}

#[test]
fn readers_may_overlap_each_other_but_not_a_writer() {
    expect([held(Mode::Read, 1, 5), held(Mode::Read, 2, 6)], &[], &[]);
    expect([held(Mode::Read, 1, 5), exclusive(2, 3)], &[Overlap], &[]);
    expect([exclusive(1, 5), held(Mode::Read, 2, 3)], &[Overlap], &[]);
}

#[test]
fn a_semaphore_has_no_more_holders_than_permits() {
    let permit = |from, until| held(Mode::Permits(2), from, until);
    expect([permit(1, 9), permit(2, 4), permit(5, 8)], &[], &[]);
    expect([permit(1, 9), permit(2, 6), permit(5, 8)], &[TooManyPermits], &[]);
    let forgotten = [failover(), newcomer(), permit(150, 300), permit(210, 300), permit(220, 300)];
    expect(forgotten, &[], &[TooManyPermits]);
    let three_new_ones = [permit(210, 300), permit(220, 300), permit(230, 300)];
    let verdict =
        judge([failover(), newcomer(), permit(150, 300)].into_iter().chain(three_new_ones), 0);
    assert_eq!(verdict.0, [TooManyPermits]);
}

#[test]
fn an_overlap_is_excused_only_by_a_loss_that_can_have_taken_one_of_its_leases() {
    let with = |fault| [fault, newcomer(), exclusive(90, 300), exclusive(250, 260)];
    expect(with(failover()), &[], &[Overlap]);
    expect(with(wipe(&[])), &[], &[Overlap]);
    expect(with(fault(None)), &[Overlap], &[]);
    expect(with(failover_elsewhere()), &[Overlap], &[]);
    expect([failover(), newcomer(), exclusive(10, 150), exclusive(20, 30)], &[Overlap], &[]);
    expect([failover(), newcomer(), exclusive(210, 300), exclusive(250, 260)], &[Overlap], &[]);
    let late = 201 + nanos(TTL);
    expect(
        [failover(), newcomer(), exclusive(90, late + 9), exclusive(late, late)],
        &[Overlap],
        &[],
    );
}

#[test]
fn a_forgotten_lock_has_a_second_holder_only_in_the_cases_that_f3_leaves_out() {
    let violated = |gap: Option<Gap>, at: Time| {
        let mut history = History::default();
        let first = Lease { client: 1, ..Lease::new(LOCK, 90, 90, at + 9) };
        let events = [wipe(&[]), Event::Held(first), exclusive(at, at)];
        events.into_iter().chain(gap.map(Event::Gap)).for_each(|event| history.add(event));
        let shape = Shape { workers: 1, jobs: 0, ttl: Duration::from_secs(30), watched_from: 0 };
        !check(&history, shape).violations.is_empty()
    };
    let after_pause = 200 + excuses::PAUSE;
    let cut_off = |client, ended| Some(Gap::CutOff { client: Some(client), began: 50, ended });
    assert!(violated(None, 250) && violated(None, after_pause));
    assert!(!violated(cut_off(1, 900), after_pause));
    assert!(violated(cut_off(1, 900), 250), "the pause was not kept");
    assert!(violated(cut_off(0, 900), after_pause) && violated(cut_off(1, 190), after_pause));
    assert!(!violated(Some(Gap::Newcomer { client: 0, at: 205 }), 250));
    assert!(violated(Some(Gap::Newcomer { client: 1, at: 205 }), 250));
    assert!(violated(Some(Gap::Newcomer { client: 0, at: 5 }), 250));
}

#[test]
fn a_failover_to_a_replica_that_was_online_excuses_nothing_that_was_confirmed() {
    let failover = || recent(vec![], true);
    expect([failover(), ran(1, 150), ran(1, 300)], &[SecondRun], &[]);
    expect([failover(), accepted(150)], &[LostMessage], &[]);
    expect([failover(), access(150, 0, Some(0)), access(300, 0, None)], &[], &[LostUpdate]);
}

#[test]
fn tokens_rise_in_the_order_of_holding() {
    use Mode::{Exclusive, Read};
    expect([token(Exclusive, 0, 1, 5), token(Exclusive, 0, 2, 6)], &[], &[]);
    expect([token(Exclusive, 0, 1, 5), token(Exclusive, 0, 2, 5)], &[TokenOrder], &[]);
    expect([token(Exclusive, 0, 1, 5), token(Read, 0, 2, 4)], &[TokenOrder], &[]);
    expect([token(Read, 0, 1, 5), token(Exclusive, 0, 2, 4)], &[TokenOrder], &[]);
    expect([token(Read, 0, 1, 5), token(Read, 0, 2, 4)], &[], &[]);
    expect([token(Read, 0, 1, 5), token(Read, 2, 3, 4)], &[TokenOrder], &[]);
}

#[test]
fn lost_data_does_not_excuse_a_lower_token_for_a_later_request() {
    let earlier = || token(Mode::Exclusive, 140, 150, 5);
    expect(
        [wipe(&[]), newcomer(), earlier(), token(Mode::Exclusive, 160, 170, 4)],
        &[TokenOrder],
        &[],
    );
    expect(
        [wipe(&[]), newcomer(), earlier(), token(Mode::Exclusive, 90, 170, 4)],
        &[],
        &[TokenOrder],
    );
}

#[test]
fn a_write_must_replace_what_its_holder_read() {
    expect([access(1, 0, Some(0)), access(2, 1, Some(1)), access(3, 2, None)], &[], &[]);
    expect([access(5, 0, Some(3))], &[LostUpdate], &[]);
}

#[test]
fn two_writes_must_not_replace_the_same_value() {
    let slow =
        Lease { token: Some(1), read: Some(0), replaced: Some(0), ..Lease::new(LOCK, 1, 1, 1) };
    expect([Event::Held(Lease { ended: 9, ..slow }), access(2, 0, Some(0))], &[LostUpdate], &[]);
}

#[test]
fn a_missing_write_is_excused_only_if_the_loss_reaches_it() {
    let with = |fault, written, read| [fault, access(written, 0, Some(0)), access(read, 0, None)];
    expect(with(failover(), 150, 300), &[], &[LostUpdate]);
    expect(with(wipe(&[]), 50, 300), &[], &[LostUpdate]);
    expect(with(failover(), 50, 300), &[LostUpdate], &[]);
    expect(with(failover(), 250, 300), &[LostUpdate], &[]);
    expect(with(failover_elsewhere(), 150, 300), &[LostUpdate], &[]);
    expect(with(wipe(&[]), 50, 60), &[LostUpdate], &[]);
}

#[test]
fn a_key_that_is_not_repeatable_runs_once_whatever_its_attempts() {
    let ran = |attempt, at| Event::Ran(Run { is_repeatable: false, ..run(attempt, at) });
    expect([ran(1, 10), replayed(10, 30)], &[], &[]);
    expect([ran(1, 10), ran(2, 20)], &[SecondRun], &[]);
    expect([failover(), ran(1, 150), ran(1, 300)], &[], &[SecondRun]);
    expect([failover(), ran(1, 50), ran(2, 300)], &[SecondRun], &[]);
}

#[test]
fn another_payload_gets_neither_the_result_nor_an_attempt() {
    let other_replay = || Event::Replayed(Replay { key: 1, payload: 1, result: 10, at: 300 });
    let other_run = || Event::Ran(Run { payload: 1, ..run(2, 300) });
    expect([wipe(&[]), ran(1, 10), replayed(10, 20), other_replay()], &[IgnoredMismatch], &[]);
    expect([ran(1, 10), other_run()], &[IgnoredMismatch], &[]);
    expect([wipe(&[]), ran(1, 10), other_run()], &[], &[IgnoredMismatch]);
}

#[test]
fn a_body_is_not_cut_short_while_its_claim_must_last() {
    let cut = |asked, at| Event::CutShort(Lease::new(Name::Key(1), asked, asked, at));
    expect([cut(10, 300)], &[CutShort], &[]);
    expect([cut(10, nanos(TTL))], &[], &[]);
    expect([wipe(&[]), cut(10, 300)], &[], &[CutShort]);
    expect([wipe(&[]), cut(250, 300)], &[CutShort], &[]);
}

#[test]
fn a_repeatable_key_may_run_again_after_a_crash_but_not_after_a_replay() {
    expect([ran(1, 10), ran(2, 20), replayed(20, 30)], &[], &[]);
    expect([ran(1, 10), replayed(10, 15), ran(2, 20)], &[SecondRun], &[]);
}

#[test]
fn a_key_has_one_run_of_each_attempt_and_one_result() {
    expect([ran(1, 10), ran(1, 20)], &[SecondRun], &[]);
    expect([ran(1, 10), ran(2, 20), replayed(10, 30), replayed(20, 40)], &[SecondRun], &[]);
    expect([ran(1, 10), replayed(11, 30)], &[InventedResult], &[]);
}

#[test]
fn a_second_run_is_excused_only_if_the_loss_reaches_the_record() {
    let with =
        |fault, at| [fault, ran(1, at), replayed(at, at + 1), replayed(at, 190), ran(1, 300)];
    expect(with(failover(), 150), &[], &[SecondRun]);
    expect(with(wipe(&[]), 50), &[], &[SecondRun]);
    expect(with(failover(), 50), &[SecondRun], &[]);

    let paused = |asked| Event::Ran(Run { asked, ..run(1, 400) });
    expect([wipe(&[]), paused(50), ran(1, 300)], &[], &[SecondRun]);
    expect([wipe(&[]), paused(250), ran(1, 300)], &[SecondRun], &[]);
}

#[test]
fn an_accepted_message_is_handled_or_dead() {
    expect([accepted(10), delivered("1", 30, true)], &[], &[]);
    expect([accepted(10), Event::DeadLetter(7)], &[], &[]);
    expect([accepted(10), delivered("1", 30, false)], &[LostMessage], &[]);
}

#[test]
fn a_lost_message_is_excused_only_if_the_loss_reaches_it() {
    expect([failover(), accepted(150)], &[], &[LostMessage]);
    expect([wipe(&[7]), accepted(50)], &[], &[LostMessage]);
    expect([failover(), accepted(50)], &[LostMessage], &[]);
    expect([failover(), accepted(250)], &[LostMessage], &[]);
    expect([failover_elsewhere(), accepted(150)], &[LostMessage], &[]);
    expect([wipe(&[8]), accepted(50)], &[LostMessage], &[]);
}

#[test]
fn a_message_is_never_early() {
    expect([wipe(&[7]), delivered("1", 19, true)], &[EarlyMessage], &[]);
}

#[test]
fn a_message_may_come_twice_but_only_under_one_id() {
    expect([delivered("1", 30, true), delivered("1", 40, true)], &[], &[]);
    expect([delivered("1", 30, true), delivered("2", 40, true)], &[DoubledMessage], &[]);
}

#[test]
fn every_job_starts_and_finishes_a_round_soon_after_a_fault() {
    let success = |job, began, at| Event::Succeeded(Success { worker: 0, job, began, at });
    let violated = |second| judge([fault(None), success(0, 210, 220), second], 2).0;
    assert_eq!(violated(success(1, 210, 220)), []);
    assert_eq!(violated(success(0, 230, 240)), [NoProgress]);
    assert_eq!(violated(success(1, 190, 220)), [NoProgress]);
    assert_eq!(violated(success(1, 210, 201 + nanos(PROGRESS_BOUND))), [NoProgress]);
}

#[test]
fn an_error_that_no_fault_accounts_for_is_a_violation() {
    expect([Event::Unexpected("Redis refused the request".into())], &[UnexpectedError], &[]);
}

/// What `events` violate on a busy PostgreSQL, however little they exercise.
fn harm(events: impl IntoIterator<Item = Event>) -> Vec<Rule> {
    let mut verdict = on_busy_postgres(events);
    verdict.violations.remove(&NotExercised);
    verdict.violations.into_keys().collect()
}

fn on_busy_postgres(events: impl IntoIterator<Item = Event>) -> Verdict {
    let (mut history, mut verdict) = (History::default(), Verdict::default());
    events.into_iter().for_each(|event| history.add(event));
    check_bulkheads(&history, &mut verdict);
    verdict
}

#[test]
fn a_living_holder_is_lost_only_while_its_own_table_is_locked() {
    let locked =
        |table: &str| Event::TableLocked(TableLock { table: table.into(), asked: 100, until: 200 });
    let lost = |holding, from, until| Event::Kept(Tenure { holding, from, until, is_lost: true });
    assert_eq!(harm([locked("holders"), lost(Holding::Lock, 50, 150)]), []);
    assert_eq!(harm([locked("messages"), lost(Holding::Delivery, 50, 150)]), []);
    assert_eq!(harm([locked("messages"), lost(Holding::Lock, 50, 150)]), [HolderLost]);
    assert_eq!(harm([locked("results"), lost(Holding::Claim, 50, 150)]), [HolderLost]);
    assert_eq!(harm([locked("holders"), lost(Holding::Lock, 50, 90)]), [HolderLost]);
    assert_eq!(harm([locked("holders"), lost(Holding::Lock, 210, 250)]), [HolderLost]);
}

#[test]
fn nothing_excuses_a_bystanders_error() {
    assert_eq!(harm([fault(None), Event::BystanderFailed("ended".into())]), [BystanderHarmed]);
}

#[test]
fn a_fault_that_no_holder_sat_through_shows_nothing() {
    let gaps = |from, until| {
        let kept = Event::Kept(Tenure { holding: Holding::Lock, from, until, is_lost: false });
        on_busy_postgres([fault(None), kept]).violations[&NotExercised].len()
    };
    assert_eq!(gaps(150, 250), gaps(50, 250) + 1);
    assert_eq!(gaps(50, 150), gaps(50, 250) + 1);
}

fn step_ran(part: Part, attempt: u32, at: Time) -> StepRun {
    StepRun { key: 0, part, attempt, providers_key: "key".into(), asked: at, at }
}

fn step_gave(attempt: u32, result: Time, at: Time) -> Event {
    Event::StepGave(StepResult { key: 0, part: Part::Charge, attempt, result, at })
}

#[test]
fn only_a_repeatable_step_runs_twice_and_then_with_one_key() {
    let twice = |part| [step_ran(part, 1, 110), step_ran(part, 2, 300)].map(Event::StepRan);
    expect(twice(Part::Charge), &[], &[]);
    expect(twice(Part::Mail), &[SecondStep], &[]);
    expect(twice(Part::Mail).into_iter().chain([recent(vec![], false)]), &[], &[SecondStep]);
    expect(twice(Part::Mail).into_iter().chain([recent(vec![], true)]), &[SecondStep], &[]);
    let other = StepRun { providers_key: "other".into(), ..step_ran(Part::Charge, 2, 20) };
    expect([step_ran(Part::Charge, 1, 10), other].map(Event::StepRan), &[ChangedKey], &[]);
}

#[test]
fn a_steps_result_stands() {
    let ran = |attempt, at| Event::StepRan(step_ran(Part::Charge, attempt, at));
    expect([ran(1, 10), step_gave(1, 10, 11), step_gave(2, 10, 20)], &[], &[]);
    expect([ran(1, 10), step_gave(1, 10, 11), step_gave(2, 15, 20)], &[SecondStep], &[]);
    expect([ran(1, 10), step_gave(1, 10, 11), ran(2, 20)], &[SecondStep], &[]);
}

#[test]
fn a_workflow_that_has_begun_ends() {
    expect([Event::WorkflowBegan(0, 110), Event::CheckedOut(0)], &[], &[]);
    expect([Event::WorkflowBegan(0, 110), recent(vec![], true)], &[Abandoned], &[]);
    expect([Event::WorkflowBegan(0, 110), recent(vec![], false)], &[], &[Abandoned]);
}
