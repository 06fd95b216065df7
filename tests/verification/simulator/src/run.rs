//! One run: a storm of faults, a calm, an orderly end, and the verdict.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::Duration;

use distlock_history::checker::{self, Excuse, PROGRESS_BOUND, Rule, Shape};
use distlock_history::checkout::WORKFLOW;
use distlock_history::{Event, History, Message, nanos};
use futures_util::future::join_all;

use crate::bugs::Bug;
use crate::checks::Periods;
use crate::executor::{self, now, one_in, sleep, sleep_until, spawn, up_to};
use crate::fleet::{Fleet, Member};
use crate::journal::{self, breach, record};
use crate::scenario::{Scenario, Use};
use crate::server::{self, Command};
use crate::workload::{LINGER, QUEUE, lock_name};
use crate::{checks, faults, network};

/// How long a dead waiter's place and a client's retries outlive a fault, besides a TTL.
const AFTERMATH: Duration = Duration::from_secs(4);
/// For clients to notice a new server, and then F3's pause.
const AFTER_NEW_SERVER: Duration = Duration::from_secs(7);
const CALM: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default)]
pub struct Setup {
    pub seed: u64,
    /// Planted in the Lua, if that is where it belongs.
    pub bug: Option<&'static Bug>,
    pub wants_transcript: bool,
}

#[derive(Debug)]
pub struct Outcome {
    pub scenario: String,
    pub history: History,
    /// How many sections began with a grant from the store, and were not handed on.
    pub granted_by_store: usize,
    /// The evidence for each rule that was broken.
    pub violations: BTreeMap<String, Vec<String>>,
    pub excused: BTreeMap<(Rule, Excuse), usize>,
    /// The server's commands with their times, unless it was rolled back.
    pub transcript: Option<Vec<(u64, Command)>>,
}

pub fn simulate(setup: Setup) -> Outcome {
    let thread = std::thread::Builder::new().name(format!("seed {}", setup.seed));
    thread.spawn(move || run(setup)).expect("a thread").join().expect("the checks do not panic")
}

fn run(Setup { seed, bug, wants_transcript }: Setup) -> Outcome {
    let scenario = Scenario::of(seed);
    server::with(|server| {
        server.has_replica = scenario.has_replica;
        server.has_delex = scenario.has_delex;
        // The server that replays it may be older.
        server.transcript = (wants_transcript && !scenario.has_delex).then(Vec::new);
        bug.into_iter()
            .for_each(|bug| server.redis.rewrite_scripts(|script| bug.plant_in_lua(script)));
    });
    let periods = catch_unwind(AssertUnwindSafe(|| executor::run(seed, direct(scenario.clone()))));
    let periods = periods.inspect_err(|_| breach("Panic", "see above".into())).unwrap_or_default();
    executor::clear();

    let (journal, server) = (journal::with(std::mem::take), server::with(std::mem::take));
    let (workers, jobs, ttl) = (scenario.workers, scenario.jobs.len(), scenario.ttl);
    let shape = Shape { workers, jobs, ttl, watched_from: periods.healed };
    let verdict = checker::check(&journal.history, shape);
    let named =
        verdict.violations.into_iter().map(|(rule, evidence)| (format!("{rule:?}"), evidence));
    let mut violations: BTreeMap<_, _> = named.collect();
    for (rule, evidence) in checks::check(&journal, &scenario, periods, &server.first_tokens) {
        violations.entry(rule.into()).or_default().push(evidence);
    }
    let tokens = journal.waits.iter().filter_map(|wait| wait.outcome.ok());
    Outcome {
        scenario: format!("{scenario:?}"),
        granted_by_store: tokens.filter(|token| server.first_tokens.contains(token)).count(),
        history: journal.history,
        violations,
        excused: verdict.excused,
        transcript: server.transcript,
    }
}

async fn direct(scenario: Scenario) -> Periods {
    network::set_latency(scenario.latency);
    let fleet = Fleet::start(scenario);
    let Scenario { workers, ttl, ref jobs, ref faults, .. } = *fleet.scenario;

    let mut under_way = Vec::new();
    for &kind in faults {
        sleep(up_to(Duration::from_millis(600))).await;
        under_way.push(spawn(faults::strike(kind, Rc::clone(&fleet))));
        // Otherwise each pause would run into the next.
        if kind.replaces_server() && one_in(3) {
            sleep(AFTER_NEW_SERVER).await;
        }
    }
    join_all(under_way).await;
    if faults.iter().any(|kind| kind.replaces_server()) {
        sleep(AFTER_NEW_SERVER).await;
    }
    for _ in 0..if fleet.scenario.has_renewals() { 4 } else { 0 } {
        faults::hiccup(ttl).await;
    }
    fleet.orders.healed.set(now());

    sleep(ttl + AFTERMATH).await;
    fleet.orders.may_cancel.set(false);
    locks_have_settled().await;
    fleet.orders.recovered.set(now());
    let calm = now()..now() + nanos(CALM);
    for _ in 0..10 {
        sleep(CALM / 10).await;
        check_cost_of_waiting(&fleet.scenario);
    }
    fleet.orders.may_cancel.set(true);
    sleep(CALM * 2).await;
    let quiet_until = now();
    fleet.orders.flood.set(true);
    until(|| journal::with(|it| it.history.successes.len()) >= workers * jobs.len()).await;

    if fleet.scenario.has_queue() {
        drain_queues(&fleet).await;
    }
    let stopped = join_all(fleet.dismiss().into_iter().map(Member::shut_down)).await;
    locks_have_settled().await;
    sleep(LINGER * 2).await;
    note_dead_letters();
    check_leftovers(stopped.into_iter().map(|process| process.kill()).sum());
    Periods { healed: fleet.orders.healed.get(), quiet: calm.start..quiet_until, calm }
}

async fn locks_have_settled() {
    let last_end = journal::with(|it| it.settlings.iter().map(|(_, span)| span.end).max());
    sleep_until(last_end.unwrap_or(0)).await;
}

/// Gives up in silence: the checks then find what is missing.
async fn until(is_done: impl Fn() -> bool) {
    let give_up = now() + nanos(PROGRESS_BOUND);
    while !is_done() && now() < give_up {
        sleep(Duration::from_millis(100)).await;
    }
}

/// A waiter's refresh rewrites its lock's value, and a message is announced to each subscriber.
/// Neither may grow with the number of processes.
fn check_cost_of_waiting(scenario: &Scenario) {
    const MAX_VALUE: usize = 2000;
    // Two watch, and others may not yet have learnt that they no longer do.
    const MAX_WOKEN: usize = 8;
    let lock = format!("distlock:lock:{{{}}}", lock_name(Use::Crowded as u8));
    let value = server::query::<Option<Vec<u8>>>(&["GET", &lock]).map_or(0, |value| value.len());
    let woken = network::subscribers(&queue_key("waiting"));
    if value > MAX_VALUE || woken > MAX_WOKEN {
        let workers = scenario.workers;
        breach("Expensive", format!("{value} bytes, {woken} subscribers, of {workers} processes"));
    }
}

fn queue_key(part: &str) -> String {
    format!("distlock:queue:{part}:{{{QUEUE}}}")
}

fn tickets_key(part: &str) -> String {
    format!("distlock:queue:{part}:{{distlock.workflow.{WORKFLOW}}}")
}

async fn drain_queues(fleet: &Fleet) {
    fleet.orders.only_consume.set(true);
    // For the sends and checkouts that have begun, which may first pause for half of this.
    sleep(Duration::from_secs(1)).await;
    for key in [queue_key, tickets_key] {
        until(|| server::query::<u8>(&["EXISTS", &key("waiting"), &key("leased")]) == 0).await;
    }
}

fn note_dead_letters() {
    for id in server::query::<Vec<String>>(&["ZRANGE", &queue_key("dead"), "0", "-1"]) {
        let payload: Vec<u8> = server::query(&["HGET", &queue_key("messages"), &id]);
        let message: Message = serde_json::from_slice(&payload).expect("what was sent");
        record(Event::DeadLetter(message.serial));
    }
}

/// Every client has shut down in calm, and was dropped. `tasks` were still alive.
fn check_leftovers(tasks: usize) {
    let mut left = Vec::new();
    let locks: Vec<_> = (0..=u8::MAX).map(lock_name).collect();
    for key in server::query::<Vec<String>>(&["KEYS", "*"]) {
        let is_running = || {
            server::query::<Option<u64>>(&["HGET", &key, "until"]) > Some(server::clock() / 1000)
        };
        if key.starts_with("distlock:lock:")
            || key.starts_with("distlock:tail:")
            || locks.contains(&key)
            || ["waiting", "leased", "watchers"].map(queue_key).contains(&key)
            || ["waiting", "leased", "watchers", "dead"].map(tickets_key).contains(&key)
            || (key.starts_with("distlock:once:") && is_running())
        {
            left.push(key);
        }
    }
    let [fields, dead] = [["HGETALL", &queue_key("messages")], ["ZCARD", &queue_key("dead")]]
        .map(|words| server::command(&words));
    // A dead letter has its payload, its attempts and its error.
    if redis::Value::Int(fields.as_sequence().map_or(0, <[_]>::len) as i64 / 6) != dead {
        left.push(format!("the messages {fields:?}"));
    }
    if tasks + network::open_connections() > 0 {
        left.push(format!("{tasks} tasks, {} connections", network::open_connections()));
    }
    left.into_iter().for_each(|what| breach("Leftover", what));
}
