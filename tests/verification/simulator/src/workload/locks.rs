//! Critical sections. Each lock guards a register, to which a holder writes its token.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use distlock::{Error, Lock};
use distlock_history::{Event, Lease, Mode, Name, Time, nanos};

use super::settle::{DEFAULT_SETTLE, Settling};
use super::worker::Worker;
use crate::executor::{Process, now, one_in, random, sleep, spawn, timeout, up_to};
use crate::journal::{self, LeaseLoss, Wait, breach, record};
use crate::scenario::{Scenario, Use};
use crate::server;

/// The longest `hold_at_least`.
pub const LINGER: Duration = Duration::from_millis(20);
const PERMITS: u32 = 3;
const FREE_PERMITS: u32 = 1000;
/// The first of the three locks that are taken together. The others have the number of their use.
const SEVERAL: u8 = 20;

pub fn lock_name(lock: u8) -> String {
    format!("lock-{lock}")
}

/// Whether each of the lock's turns shows in the journal's waits.
pub fn is_fair(lock: u8) -> bool {
    use Use::*;
    [Hot, Update, SlowUpdate, ReadOrUpdate, Permit, Nested, Overloaded, Crowded, Insistent]
        .iter()
        .any(|it| *it as u8 == lock)
}

/// Answers whether any of its tasks did its work.
pub(super) async fn burst(worker: &Rc<Worker>, using: Use, tasks: u32) -> Result<bool, Error> {
    let is_prompt = using == Use::Overloaded || one_in(4);
    sleep(up_to(Duration::from_millis(if is_prompt { 2 } else { 900 }))).await;
    let start = |_| {
        let worker = worker.clone();
        spawn(async move {
            // A straggler meets whatever the others have left.
            if using == Use::Overloaded || (!matches!(using, Use::Hot | Use::Crowded) && one_in(3))
            {
                sleep(up_to(Duration::from_millis(700))).await;
            }
            if using == Use::Insistent {
                return worker.maybe_cancel(insist(&worker)).await;
            }
            worker.maybe_cancel(take(&worker, using)).await
        })
    };
    let (mut has_worked, mut failure) = (false, Ok(false));
    for task in (0..random(|rng| rng.u32(1..=tasks))).map(start).collect::<Vec<_>>() {
        match task.await {
            Ok(Some(Ok(()))) => has_worked = true,
            Ok(Some(Err(error))) if error.kind() == distlock::ErrorKind::Config => {
                return Err(error);
            }
            Ok(Some(Err(error))) => failure = Err(error),
            _ => {}
        }
    }
    if has_worked { Ok(true) } else { failure }
}

async fn insist(worker: &Worker) -> Result<(), Error> {
    for _ in 0..random(|rng| rng.u32(1..200)) {
        take(worker, Use::Insistent).await?;
        if worker.is_stopping.get() {
            break;
        }
    }
    Ok(())
}

struct Plan {
    using: Use,
    locks: Vec<u8>,
    mode: Mode,
    ttl: Duration,
    wait: Duration,
    /// `None` leaves the default.
    settle: Option<Duration>,
    asked: Time,
    is_waiting: Cell<bool>,
}

impl Plan {
    fn new(using: Use, ttl: Duration) -> Self {
        let mut locks = vec![using as u8];
        if using == Use::UpdateAll {
            locks = (SEVERAL..SEVERAL + 3).collect();
            random(|rng| rng.shuffle(&mut locks));
            locks.truncate(random(|rng| rng.usize(1..=3)));
        }
        let mode = match using {
            Use::ReadOrUpdate if !one_in(3) => Mode::Read,
            Use::Overloaded if one_in(2) => Mode::Read,
            Use::Permit => Mode::Permits(PERMITS),
            Use::FreePermit => Mode::Permits(FREE_PERMITS),
            _ => Mode::Exclusive,
        };
        let wait = match random(|rng| rng.u8(..if using == Use::Insistent { 200 } else { 16 })) {
            _ if using == Use::Overloaded => Duration::from_millis(100),
            0 => Duration::ZERO,
            1 => up_to(Duration::from_millis(300)),
            _ => Duration::from_secs(20),
        };
        // Another TTL is enough to keep two waiters from sharing a grant.
        let has_other_ttl =
            using != Use::Hot && one_in(if using == Use::Insistent { 30 } else { 3 });
        let ttl = ttl - Duration::from_millis(has_other_ttl.into());
        // The busiest locks lose so many holders that they would do little else but settle.
        let is_busy = matches!(using, Use::Hot | Use::Overloaded | Use::Crowded | Use::Insistent);
        let settle = match random(|rng| rng.u8(..8)) {
            0 => Some(up_to(Duration::from_millis(50))),
            1 => Some(Duration::ZERO),
            _ => is_busy.then_some(Duration::ZERO),
        };
        Self { using, locks, mode, ttl, wait, settle, asked: now(), is_waiting: Cell::new(true) }
    }

    fn lock(&self, worker: &Worker) -> Lock {
        let lock = worker.client.lock_all(self.locks.iter().copied().map(lock_name));
        let lock = lock.ttl(self.ttl).wait(self.wait);
        let lock = if let Some(settle) = self.settle { lock.settle(settle) } else { lock };
        match (self.mode, self.using) {
            (Mode::Read, _) => lock.read(),
            (Mode::Permits(permits), _) => lock.permits(permits),
            (_, Use::Limited) if one_in(3) => lock.renew(false),
            (_, Use::Limited) if one_in(2) => lock.max_hold(worker.scenario.ttl / 2),
            (_, Use::Limited) if one_in(2) => lock.hold_at_least(up_to(LINGER)),
            _ => lock,
        }
    }

    fn note_wait(&self, outcome: Result<u64, &Error>) {
        self.is_waiting.set(false);
        let (process, lock, asked, ended) = (Process::current(), self.locks[0], self.asked, now());
        let (deadline, outcome) = (asked + nanos(self.wait), outcome.map_err(Error::kind));
        let is_reader = self.mode == Mode::Read;
        let wait = Wait { process, lock, asked, is_reader, deadline, ended, outcome };
        journal::with(|it| it.waits.push(wait));
    }
}

impl Drop for Plan {
    fn drop(&mut self) {
        if self.is_waiting.get() {
            journal::with(|journal| journal.abandoned_waits.push((self.locks[0], now())));
        }
    }
}

async fn take(worker: &Worker, using: Use) -> Result<(), Error> {
    let plan = Plan::new(using, worker.scenario.ttl);
    let lock = plan.lock(worker);
    if using == Use::Nested || one_in(2) {
        let settling = Settling {
            locks: plan.locks.clone(),
            mode: plan.mode,
            lasting: plan.settle.unwrap_or(DEFAULT_SETTLE).min(plan.ttl),
            // A lease that is not renewed may end in the store before its release arrives.
            is_sure: using != Use::Limited && plan.asked >= worker.orders.recovered.get(),
        };
        let work = async {
            hold(worker, &plan, &distlock::current().expect("this runs under a lock")).await
        };
        let outcome = lock.run(settling.if_dropped(work)).await;
        return outcome
            .inspect_err(|error| _ = plan.is_waiting.get().then(|| plan.note_wait(Err(error))))?;
    }
    let guard = lock.acquire().await.inspect_err(|error| plan.note_wait(Err(error)))?;
    let outcome = hold(worker, &plan, &guard).await;
    if !one_in(50) {
        guard.release().await?;
    }
    outcome
}

async fn hold(worker: &Worker, plan: &Plan, held: &distlock::Lease) -> Result<(), Error> {
    plan.note_wait(Ok(held.token()));
    if plan.using != Use::Nested {
        return Section::work(worker, plan, held, true).await;
    }
    // The two have one token, so only that they take turns is checked.
    let lock = plan.lock(worker).wait_forever();
    let entry = || lock.run(Section::work(worker, plan, held, false));
    let (one, other) = tokio::join!(biased; entry(), entry());
    one?.and(other?)
}

/// It is recorded when it is dropped, so also when it is cancelled or its process is killed.
struct Section<'a> {
    plan: &'a Plan,
    process: Process,
    held: &'a distlock::Lease,
    leases: Vec<Lease>,
    was_lost: bool,
}

impl<'a> Section<'a> {
    async fn work(
        worker: &Worker,
        plan: &'a Plan,
        held: &'a distlock::Lease,
        has_token: bool,
    ) -> Result<(), Error> {
        if !held.is_held() {
            return Ok(());
        }
        let lease = |&lock: &u8| Lease {
            client: Process::current().0,
            mode: plan.mode,
            token: held.token_of(&lock_name(lock)).filter(|_| has_token),
            ..Lease::new(Name::Lock(lock), plan.asked, now(), now())
        };
        let leases = plan.locks.iter().map(lease).collect();
        let mut section = Self { plan, process: Process::current(), held, leases, was_lost: false };
        let briefly = match plan.using {
            Use::Hot | Use::Nested => Duration::from_micros(300),
            Use::Permit | Use::FreePermit => Duration::from_millis(30),
            Use::Overloaded => Duration::from_millis(80),
            Use::Crowded => Duration::from_millis(150),
            Use::Insistent if !one_in(4) => Duration::from_micros(300),
            Use::Lasting => return section.last(worker).await,
            _ => return section.update(worker).await,
        };
        sleep(up_to(briefly)).await;
        Ok(())
    }

    /// It asks the store nothing, so only the client can tell it of a loss.
    async fn last(&mut self, worker: &Worker) -> Result<(), Error> {
        for _ in 0..random(|rng| rng.u32(1..400)) {
            sleep(Duration::from_millis(25)).await;
            self.observe();
            if self.was_lost || worker.orders.healed.get() <= now() {
                break;
            }
        }
        Ok(())
    }

    async fn update(&mut self, worker: &Worker) -> Result<(), Error> {
        let register = |lock: u8| lock_name(lock) + ":register";
        let (mut gets, mut sets) = (redis::pipe(), redis::pipe());
        for (&lock, lease) in self.plan.locks.iter().zip(&self.leases) {
            gets.get(register(lock));
            sets.get(register(lock)).set(register(lock), lease.token.unwrap_or_default()).ignore();
        }
        self.exchange(&gets, |lease| &mut lease.read).await?;
        if self.plan.mode == Mode::Read {
            return Ok(());
        }
        if matches!(self.plan.using, Use::SlowUpdate | Use::Limited) && one_in(8) {
            // Keeps looking, so that the lease is on record up to the moment of its loss.
            for _ in 0..random(|rng| rng.u32(1..100)) {
                sleep(worker.scenario.ttl.min(Duration::from_millis(600)) / 40).await;
                self.observe();
                self.check_margin(&worker.scenario);
            }
        }
        let write = self.exchange(&sets, |lease| &mut lease.replaced);
        // An impatient holder leaves while its write is still on its way.
        if one_in(8) {
            timeout(worker.scenario.latency * 2, write).await.unwrap_or(Ok(()))
        } else {
            write.await
        }
    }

    async fn exchange(
        &mut self,
        commands: &redis::Pipeline,
        field: fn(&mut Lease) -> &mut Option<u64>,
    ) -> Result<(), Error> {
        let values = self.held.if_held::<Vec<Option<u64>>>(commands).await;
        self.observe();
        for (lease, value) in self.leases.iter_mut().zip(values?) {
            *field(lease) = Some(value.unwrap_or(0));
        }
        Ok(())
    }

    /// A holder that trusts its lease must have time to stop, even if its timer is late (L4).
    fn check_margin(&self, scenario: &Scenario) {
        if !self.held.is_held() || scenario.loses_data() {
            return;
        }
        let name = lock_name(self.plan.locks[0]);
        let key = if scenario.redisson { name } else { format!("distlock:lock:{{{name}}}") };
        let left: i64 = server::query(&["PTTL", &key]);
        let margin = (5 + self.plan.ttl.as_millis() as i64 / 20).min(250);
        // The store rounds to milliseconds.
        if left < margin - 1 {
            breach("NoMargin", format!("{key} was trusted at {} with {left} ms left", now()));
        }
    }

    fn observe(&mut self) {
        let (is_held, now) = (self.held.is_held(), now());
        if !is_held
            && !std::mem::replace(&mut self.was_lost, true)
            && self.plan.using != Use::Limited
        {
            let loss =
                LeaseLoss { process: self.process, held_at: self.leases[0].until, lost_at: now };
            journal::with(|journal| journal.losses.push(loss));
        }
        for lease in &mut self.leases {
            (lease.until, lease.ended) = (if is_held { now } else { lease.until }, now);
        }
    }
}

impl Drop for Section<'_> {
    fn drop(&mut self) {
        if !self.process.is_dead() {
            self.observe();
        }
        record(Event::Section(std::mem::take(&mut self.leases)));
    }
}
