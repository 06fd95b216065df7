//! Each test plays events at made-up times, and reads the effects as short texts.

use std::ops::Range;
use std::time::Duration;

use super::*;
use crate::limits::FOREVER;
use crate::lock::batch::{SLICE, TURN};
use crate::store::REFRESH;

const TTL: Duration = Duration::from_secs(30);
const WRITE: Terms = Terms { mode: Mode::Exclusive, ttl: TTL, renew_for: FOREVER, lingers: false };
const READ: Terms = Terms { mode: Mode::Read, ..WRITE };
const PERMIT: Terms = Terms { mode: Mode::Permit(3), ..WRITE };

struct Play {
    line: Line<u64>,
    now: Instant,
}

fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

impl Play {
    #[expect(clippy::disallowed_methods, reason = "an instant cannot be made up")]
    fn new() -> Self {
        Self { line: Line::new(), now: Instant::now() }
    }

    fn step(&mut self, event: Event<u64>) -> String {
        let describe = |effect| match effect {
            Effect::Ask(ask) if ask.place.is_zero() => format!("try for {}", ask.tokens),
            Effect::Ask(ask) if ask.ttls.len() > 1 => format!("ask for {} leases", ask.ttls.len()),
            Effect::Ask(ask) => format!("ask for {}", ask.tokens),
            Effect::EndRequest => "end".into(),
            Effect::GiveBack(token) => format!("give back {token}"),
            Effect::Watch => "watch".into(),
            Effect::Withdraw(_) => "withdraw".into(),
            Effect::Keep { validity, .. } => format!("keep {:?}", validity.lasts),
            Effect::Admit { task, token, .. } => format!("admit {task} with {token}"),
            Effect::Refuse { task, error } => format!("refuse {task} as {:?}", error.kind()),
            Effect::EndSliceAt(..) => "slice".into(),
            Effect::Release(_) => "release".into(),
        };
        self.line.step(self.now, event).into_iter().map(describe).collect::<Vec<_>>().join(", ")
    }

    fn join(&mut self, task: u64, terms: Terms, wait: Duration) -> String {
        let deadline = self.now + wait;
        self.step(Event::Joined(
            task,
            Waiter { terms, deadline, outlasts_shutdown: task > 100, is_back: false, task },
        ))
    }

    fn come_back(&mut self, task: u64) -> String {
        let deadline = self.now + FOREVER;
        let waiter =
            Waiter { terms: WRITE, deadline, outlasts_shutdown: false, is_back: true, task };
        self.step(Event::Joined(task, waiter))
    }

    /// Task 1 has asked again at once, and now holds the lock.
    fn held_again(contention: Contention) -> Self {
        let mut play = Self::new();
        play.come_back(1);
        assert_eq!(play.tick_after(Duration::ZERO), "ask for 256");
        play.grant_with(10..266, 1, contention);
        play
    }

    /// A line whose first ask is on its way. Its tasks are numbered from 1.
    fn asking(terms: &[Terms]) -> Self {
        let mut play = Self::new();
        (1..).zip(terms).for_each(|(task, terms)| _ = play.join(task, *terms, FOREVER));
        play.tick_after(Duration::ZERO);
        play
    }

    fn tick_after(&mut self, pause: Duration) -> String {
        self.now += pause;
        self.step(Event::Tick)
    }

    fn answer(&mut self, answer: Result<Acquired>) -> String {
        self.step(Event::Answered { answer, random: 0 })
    }

    fn grant_with(&mut self, tokens: Range<u64>, leases: usize, contention: Contention) -> String {
        self.answer(Ok(Acquired::Granted(Grant {
            tokens,
            leases,
            queued: Duration::ZERO,
            contention,
        })))
    }

    fn grant(&mut self, tokens: Range<u64>) -> String {
        self.grant_with(tokens, 1, Contention::Past)
    }

    fn grant_each(&mut self, tokens: Range<u64>) -> String {
        self.grant_with(tokens.clone(), tokens.count(), Contention::Past)
    }

    fn busy(&mut self) -> String {
        self.answer(Ok(Acquired::Busy { ask_in: TTL, refresh: REFRESH, is_listening: true }))
    }

    fn leave(&mut self, batch: BatchId) -> String {
        self.step(Event::Left { batch, hand_on: true })
    }
}

#[test]
fn one_grant_serves_the_writers_in_order() {
    let mut play = Play::new();
    for task in 1..=2 {
        assert_eq!(play.join(task, WRITE, FOREVER), "");
    }
    assert_eq!(play.tick_after(Duration::ZERO), "ask for 4");
    assert_eq!(play.grant(10..14), "keep 30s, admit 1 with 10, end");
    assert_eq!(play.join(3, WRITE, FOREVER), "");
    assert_eq!(play.leave(1), "admit 2 with 11");
    assert_eq!(play.leave(1), "admit 3 with 12");
    assert_eq!(play.leave(1), "release");
    assert_eq!(play.line.next_tick(play.now), None);
}

#[test]
fn a_batch_ends_with_its_time_or_a_dropped_holder_and_the_next_ask_follows_the_release() {
    for (held_for, hand_on) in [(TURN, true), (Duration::ZERO, false)] {
        let mut play = Play::asking(&[WRITE, WRITE]);
        play.grant(10..12);
        play.now += held_for;
        assert_eq!(play.step(Event::Left { batch: 1, hand_on }), "release");
        assert_eq!(play.tick_after(millis(1)), "");
        play.step(Event::Released);
        assert_eq!(play.tick_after(Duration::ZERO), "ask for 1");
    }
}

#[test]
fn a_release_that_hangs_holds_up_the_next_ask_only_briefly() {
    let mut play = Play::asking(&[WRITE, READ]);
    play.grant(10..11);
    assert_eq!(play.leave(1), "release");
    assert_eq!(play.tick_after(SLOW), "ask for 1");
}

#[test]
fn readers_enter_together_and_none_passes_a_writer() {
    let mut play = Play::asking(&[READ, READ, WRITE, READ]);
    assert_eq!(play.grant(10..12), "keep 30s, admit 1 with 10, admit 2 with 11, end");
    assert_eq!(play.leave(1), "");
    assert_eq!(play.leave(1), "release");
}

#[test]
fn a_wait_of_zero_takes_no_place_and_waits_for_the_answer() {
    let mut play = Play::new();
    play.join(1, WRITE, Duration::ZERO);
    assert_eq!(play.tick_after(Duration::ZERO), "try for 1");
    assert_eq!(play.tick_after(millis(100)), "");
    assert_eq!(play.busy(), "refuse 1 as Busy, end");
}

#[test]
fn a_place_is_refreshed_and_a_wait_ends_at_its_deadline() {
    let mut play = Play::new();
    play.join(1, WRITE, millis(1000));
    play.tick_after(Duration::ZERO);
    assert_eq!(play.busy(), "watch");
    assert_eq!(play.line.next_tick(play.now), Some(play.now + REFRESH));
    assert_eq!(play.tick_after(REFRESH), "ask for 1");
    play.busy();
    assert_eq!(play.tick_after(millis(199)), "");
    assert_eq!(play.tick_after(millis(1)), "refuse 1 as Busy, withdraw");
}

#[test]
fn a_store_that_has_fallen_silent_is_not_called_busy() {
    let mut play = Play::new();
    play.join(1, WRITE, REFRESH + SLOW);
    play.tick_after(Duration::ZERO);
    play.busy();
    play.tick_after(REFRESH);
    assert_eq!(play.tick_after(SLOW), "refuse 1 as Unavailable, withdraw");
}

#[test]
fn a_grant_that_is_over_when_it_arrives_admits_nobody() {
    let mut play = Play::asking(&[WRITE]);
    play.now += TTL;
    assert!(!play.grant(10..11).contains("admit"));
    assert_eq!(play.tick_after(REFRESH), "ask for 1");
}

#[test]
fn a_hint_during_an_ask_is_not_lost() {
    let mut play = Play::asking(&[WRITE]);
    assert_eq!(play.step(Event::Hinted), "");
    play.busy();
    assert_eq!(play.tick_after(Duration::ZERO), "ask for 1");
}

#[test]
fn the_last_cancellation_withdraws_the_request() {
    let mut play = Play::asking(&[WRITE, WRITE]);
    assert_eq!(play.step(Event::Cancelled(1)), "");
    assert_eq!(play.step(Event::Cancelled(2)), "withdraw");
    assert!(!play.line.has_waiters());
}

#[test]
fn a_writers_lost_lease_lets_the_next_ask() {
    let mut play = Play::asking(&[WRITE, WRITE]);
    play.grant(10..12);
    assert_eq!(play.tick_after(TTL), "");
    play.step(Event::Lost(1));
    assert_eq!(play.tick_after(Duration::ZERO), "ask for 1");
}

#[test]
fn a_shutdown_spares_the_waiters_of_running_work() {
    let mut play = Play::asking(&[WRITE]);
    play.join(101, WRITE, FOREVER);
    assert_eq!(play.step(Event::ShutDown), "refuse 1 as Unavailable");
    assert_eq!(play.grant(10..11), "keep 30s, admit 101 with 10, end");
}

#[test]
fn a_lasting_refusal_ends_only_the_first_wait() {
    let mut play = Play::asking(&[WRITE, READ]);
    assert_eq!(play.answer(Err(Error::config("no"))), "refuse 1 as Config, end");
    assert!(play.line.has_waiters());
}

#[test]
fn the_place_passes_to_a_waiter_with_other_terms() {
    let mut play = Play::asking(&[WRITE, Terms { ttl: TTL / 2, ..WRITE }, READ]);
    play.busy();
    assert_eq!(play.step(Event::Cancelled(1)), "");
    assert_eq!(play.tick_after(Duration::ZERO), "");
    assert_eq!(play.step(Event::Cancelled(2)), "");
    assert_eq!(play.tick_after(Duration::ZERO), "ask for 1");
}

#[test]
fn a_grant_for_a_waiter_that_has_gone_is_asked_for_anew_but_not_for_ever() {
    let mut play = Play::asking(&[WRITE, READ, WRITE, READ]);
    for task in 1..u64::from(MAX_UNUSED_GRANTS) {
        play.step(Event::Cancelled(task));
        assert_eq!(play.grant(task..task + 1), "");
        assert_eq!(play.tick_after(Duration::ZERO), "ask for 1");
    }
    play.step(Event::Cancelled(3));
    assert_eq!(play.grant(3..4), "withdraw");
}

#[test]
fn permits_are_asked_for_together_and_each_goes_to_its_own_waiter() {
    let mut play = Play::new();
    for (task, terms) in (1..).zip([PERMIT, PERMIT, Terms { ttl: TTL / 2, ..PERMIT }, PERMIT]) {
        play.join(task, terms, FOREVER);
    }
    assert_eq!(play.tick_after(Duration::ZERO), "ask for 3 leases");
    play.step(Event::Cancelled(2));
    assert_eq!(
        play.grant_each(10..13),
        "keep 30s, admit 1 with 10, keep 15s, admit 3 with 12, give back 11, end"
    );
}

#[test]
fn too_few_permits_end_the_waits_that_are_over() {
    let mut play = Play::new();
    for (task, wait) in (1..).zip([Duration::ZERO, FOREVER, Duration::ZERO]) {
        play.join(task, PERMIT, wait);
    }
    play.tick_after(Duration::ZERO);
    assert_eq!(play.grant_each(10..11), "keep 30s, admit 1 with 10, refuse 3 as Busy, end");
}

#[test]
fn a_reader_does_not_get_a_token_that_was_asked_for_before_it_came() {
    let mut play = Play::asking(&[READ, READ]);
    play.step(Event::Cancelled(2));
    play.join(3, READ, FOREVER);
    assert_eq!(play.grant(10..12), "keep 30s, admit 1 with 10, end");
}

#[test]
fn nobody_is_refused_while_an_answer_may_lie_unread() {
    let mut play = Play::asking(&[WRITE]);
    play.busy();
    play.tick_after(REFRESH);
    play.now += SLOW;
    assert_eq!(play.join(2, WRITE, Duration::ZERO), "");
    assert_eq!(play.busy(), "watch, refuse 2 as Busy");
}

#[test]
fn a_grant_that_comes_late_is_asked_for_anew_but_only_once() {
    let mut play = Play::asking(&[WRITE]);
    play.now += TTL / 2;
    assert_eq!(play.grant(10..11), "");
    assert_eq!(play.tick_after(Duration::ZERO), "ask for 1");
    play.now += TTL / 2;
    assert_eq!(play.grant(11..12), "keep 30s, admit 1 with 11, end");
}

#[test]
fn a_permit_whose_waiter_has_timed_out_goes_to_the_next() {
    let mut play = Play::new();
    (1..=5).for_each(|task| _ = play.join(task, PERMIT, millis(task)));
    play.tick_after(Duration::ZERO);
    play.busy();
    play.step(Event::Hinted);
    assert_eq!(play.tick_after(Duration::ZERO), "ask for 3 leases");
    play.tick_after(millis(3));
    assert_eq!(play.grant_each(10..11), "keep 30s, admit 4 with 10, end");
}

#[test]
fn no_wait_ends_while_an_unused_turn_is_asked_for_anew() {
    let mut play = Play::new();
    play.join(1, Terms { ttl: TTL / 2, ..WRITE }, FOREVER);
    play.join(2, WRITE, millis(1));
    play.tick_after(Duration::ZERO);
    play.busy();
    play.step(Event::Hinted);
    play.tick_after(Duration::ZERO);
    play.step(Event::Cancelled(1));
    play.grant(10..11);
    assert_eq!(play.tick_after(millis(2)), "ask for 1");
    assert_eq!(play.grant(11..12), "keep 30s, admit 2 with 11, end");
}

#[test]
fn a_task_that_asks_again_at_once_goes_on_until_the_slice_is_over() {
    let mut play = Play::held_again(Contention::Ongoing);
    assert_eq!(play.leave(1), "slice");
    assert_eq!(play.come_back(2), "admit 2 with 11");
    assert_eq!(play.leave(1), "");
    assert_eq!(play.come_back(3), "admit 3 with 12");
    play.now += SLICE;
    assert_eq!(play.step(Event::SliceEnded(1)), "");
    assert_eq!(play.leave(1), "release");
}

#[test]
fn a_lock_is_not_kept_if_nobody_waits_or_its_task_has_not_come_back_before() {
    assert_eq!(Play::held_again(Contention::Past).leave(1), "release");
    let mut play = Play::asking(&[WRITE]);
    play.grant_with(10..20, 1, Contention::Ongoing);
    assert_eq!(play.leave(1), "release");
}

#[test]
fn a_kept_lease_ends_with_its_slice_its_loss_or_another_waiter() {
    let endings: [fn(&mut Play) -> String; 3] = [
        |play| play.step(Event::SliceEnded(1)),
        |play| play.step(Event::Lost(1)),
        |play| play.join(2, READ, FOREVER),
    ];
    for end in endings {
        let mut play = Play::held_again(Contention::Ongoing);
        play.leave(1);
        assert_eq!(end(&mut play), "release");
    }
}

#[test]
fn only_tasks_that_are_back_go_on_after_sixty_four_and_the_next_place_is_asked_for_at_once() {
    let mut play = Play::held_again(Contention::Ongoing);
    for task in 2..=64 {
        play.join(task, WRITE, FOREVER);
        assert_eq!(play.leave(1), format!("admit {task} with {}", task + 9));
    }
    play.come_back(65);
    play.join(66, WRITE, FOREVER);
    assert_eq!(play.leave(1), "admit 65 with 74, slice");
    assert_eq!(play.leave(1), "release");
    assert_eq!(play.tick_after(Duration::ZERO), "ask for 1");
}
