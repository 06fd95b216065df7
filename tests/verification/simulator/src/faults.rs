//! Strikes one fault, and records it. Several can be under way at once.

use std::rc::Rc;
use std::time::Duration;

use distlock_history::{Event, Fault, Gap, Loss, Time, nanos};

use distlock_redis_model::Snapshot;

use crate::executor::{Process, now, one_in, random, sleep, sleep_until, up_to};
use crate::fleet::Fleet;
use crate::journal::{self, Disturbance, record};
use crate::network::{self, Trouble};
use crate::scenario::Kind;
use crate::server::{self, Lag};

/// Returns when the fault and all that it left on the network are over.
pub async fn strike(kind: Kind, fleet: Rc<Fleet>) {
    let index = random(|rng| rng.usize(..fleet.scenario.workers));
    let (process, began) = (fleet.process(index), now());
    // Faults that are short beside a TTL, beside a timeout, and beside neither.
    let lasting = up_to(Duration::from_millis(random(|rng| [20, 400, 1200, 3000][rng.usize(..4)])));
    let (until, mut loss) = (began + nanos(lasting), None);
    match kind {
        Kind::Delay | Kind::Repeat => {
            let limit = if one_in(2) { fleet.scenario.latency * 4 } else { lasting };
            let trouble =
                if kind == Kind::Delay { Trouble::Delay(limit) } else { Trouble::Repeat(limit) };
            network::trouble(process, trouble, until);
            // A request, and then its reply.
            sleep(lasting + limit).await;
        }
        Kind::Silence | Kind::DropReplies => {
            let trouble = if kind == Kind::Silence { Trouble::Silence } else { Trouble::NoReplies };
            // A link often slows before it fails, so that the last renewal's answer comes late.
            if one_in(2) {
                let ttl = fleet.scenario.ttl.min(Duration::from_millis(600));
                network::trouble(process, Trouble::Slow(ttl / 8), now() + nanos(ttl * 2 / 3));
                sleep(ttl * 2 / 3).await;
            }
            network::trouble(process, trouble, now() + nanos(lasting));
            sleep(lasting + up_to(Duration::from_millis(1500))).await;
            network::cut(process, true);
        }
        Kind::Cut if one_in(2) => {
            let lag = fleet.scenario.latency * 8;
            network::trouble(process, Trouble::Sever(lag), until);
            sleep(lasting + lag).await;
        }
        Kind::Cut => network::cut(process, false),
        Kind::Stall => network::stall_server(until),
        Kind::FlushScripts => _ = server::command(&["SCRIPT", "FLUSH"]),
        Kind::Restart | Kind::RestartEmpty | Kind::FailOver => loss = restart(kind, lasting).await,
        Kind::ReplicaLags => _ = lag_until(until),
        Kind::Pause | Kind::BlockRuntime => process.halt(until, kind == Kind::Pause),
        Kind::Kill => _ = fleet.replace(index).process.kill(),
        Kind::ShutDown => _ = fleet.replace(index).shut_down().await.kill(),
    }
    if matches!(kind, Kind::Stall | Kind::ReplicaLags | Kind::Pause | Kind::BlockRuntime) {
        sleep_until(until).await;
    }
    let struck = match kind {
        Kind::Delay | Kind::Silence | Kind::DropReplies | Kind::Pause => Some(Some(process)),
        Kind::Stall | Kind::Restart | Kind::RestartEmpty | Kind::FailOver => Some(None),
        // A late copy of a release ends nobody else's lease, and the rest cost a holder nothing.
        _ => None,
    };
    if let Some(process) = struck.filter(|_| !kind.replaces_server()) {
        let client = process.map(|Process(client)| client);
        record(Event::Gap(Gap::CutOff { client, began, ended: now() }));
    }
    let is_stall = kind == Kind::Stall;
    let disturbance = struck.map(|process| Disturbance { process, began, ended: now(), is_stall });
    journal::with(|journal| journal.disturbances.extend(disturbance));
    record(Event::Fault(Fault { kind: format!("{kind:?}"), began, healed: now(), loss }));
}

/// A stall that must cost no holder its lock, long enough after any other fault to get no excuse.
pub async fn hiccup(ttl: Duration) {
    sleep(ttl * 2 + Duration::from_millis(1100)).await;
    let (began, ended) = (now(), now() + nanos(ttl * 3 / 10));
    network::stall_server(ended);
    sleep_until(ended).await;
    let disturbance = Disturbance { process: None, began, ended, is_stall: true };
    journal::with(|journal| journal.disturbances.push(disturbance));
    record(Event::Fault(Fault { kind: "Hiccup".into(), began, healed: ended, loss: None }));
}

/// The replica gets no write from now on. Gives the keys that it has, unless it was behind already.
fn lag_until(until: Time) -> Option<Snapshot> {
    server::with(|server| {
        let is_behind = server.lag.is_some_and(|lag| lag.until > now());
        if !is_behind {
            server.lag = Some(Lag { since: now(), until });
        }
        (!is_behind).then(|| server.redis.snapshot())
    })
}

async fn restart(kind: Kind, downtime: Duration) -> Option<Loss> {
    let replica_was_online = server::with(|server| server.has_replica);
    let lost_since =
        |since| Loss::Recent { since, spared: Vec::new(), queue_spared: false, replica_was_online };
    let (since, mut keys, mut loss) = (now(), None, None);
    if kind == Kind::FailOver {
        keys = lag_until(Time::MAX);
        sleep(up_to(Duration::from_millis(150))).await;
        // Another fault may have replaced the server meanwhile, and what that one confirmed must stay.
        keys = keys.filter(|_| server::with(|it| it.lag.is_some_and(|lag| lag.since == since)));
        loss = keys.is_some().then(|| lost_since(since));
    } else if kind == Kind::RestartEmpty {
        server::command(&["FLUSHALL"]);
        loss = Some(lost_since(0));
    }
    server::with(|server| server.replace(keys));
    server::command(&["SCRIPT", "FLUSH"]);
    // Tokens rise across a loss only if the outage outlasts the counter's lead on the clock.
    let downtime = downtime + Duration::from_millis(5);
    network::stop_server(now() + nanos(downtime), one_in(2));
    sleep(downtime).await;
    loss
}
