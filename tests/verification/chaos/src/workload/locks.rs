//! Critical sections. Each lock guards a register, to which a holder writes its token.

use std::sync::atomic::Ordering::Relaxed;

use distlock::{Error, Guard};
use distlock_history::{Event, Incident, Lease, Mode, Name, nanos};
use distlock_tests::{millis, secs};
use fastrand::Rng;
use tokio::sync::oneshot;
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};

use super::registers::Registers;
use super::{Job, TTL, Workload, seen};
use crate::recorder::now;

pub const LOCKS: u8 = 50;
/// Each lock below this number is used in a way of its own. The rest are alike.
pub const VARIED_LOCKS: u8 = 11;
const PERMITS: u32 = 3;

/// The first three share a Cluster slot, so that one `if_held` can write under all of them.
pub fn lock_name(lock: u8) -> String {
    if lock < 3 { format!("{{bank}}account-{lock}") } else { format!("{{item-{lock}}}") }
}

pub fn register(lock: u8) -> String {
    lock_name(lock) + ":register"
}

impl Workload {
    pub(super) async fn section(&self, job: Job, rng: &mut Rng) -> Result<bool, Error> {
        let (locks, mode) = match &job {
            Job::UpdateAll(locks) | Job::Hold(locks) => (*locks, Mode::Exclusive),
            Job::Update(lock) | Job::SlowUpdate(lock) => {
                (std::slice::from_ref(lock), Mode::Exclusive)
            }
            Job::Read(lock) => (std::slice::from_ref(lock), Mode::Read),
            Job::Permit(lock) => (std::slice::from_ref(lock), Mode::Permits(PERMITS)),
            other => unreachable!("{other:?} takes no lock"),
        };
        let asked = now();
        let Some(guard) = self.acquire(locks, mode, rng).await? else { return Ok(false) };
        let Some(from) = seen(|| guard.is_held()) else { return Ok(false) };
        let lease = |&lock: &u8| Lease {
            mode,
            token: guard.token_of(&lock_name(lock)),
            ..Lease::new(Name::Lock(lock), asked, from, from)
        };
        let mut section = Section {
            registers: &self.registers,
            guard: &guard,
            locks,
            leases: locks.iter().map(lease).collect(),
        };
        let outcome = section.perform(job, rng).await;
        self.record_section(section.leases);
        outcome?;
        if rng.u8(..50) > 0 {
            guard.release().await?;
        }
        Ok(true)
    }

    /// Work that is dropped halfway keeps its lock for `settle`, which by default is a whole TTL here
    /// (L15). If its release is lost, the lease ends by itself. Either is more than a TTL after it asked,
    /// because no other task of the process has asked for this lock sooner.
    pub(super) async fn maybe_abandon(&self, lock: u8, rng: &mut Rng) -> Result<bool, Error> {
        sleep(millis(rng.u64(..100))).await;
        let (asked, abandons) = (now(), rng.u8(..16) == 0);
        let (halfway, is_halfway) = oneshot::channel();
        let work = async {
            let from = now();
            // The work is polled only while its lock is held, so to get past here proves `from`.
            yield_now().await;
            let until = if abandons { from.max(asked + nanos(TTL * 9 / 10)) } else { from };
            self.record_section(vec![Lease::new(Name::Lock(lock), asked, from, until)]);
            if abandons {
                self.recorder.note(Incident::DroppedHalfway);
                _ = halfway.send(());
                std::future::pending().await
            }
        };
        let lock = self.client.lock(lock_name(lock)).ttl(TTL).wait(secs(20));
        tokio::select! {
            ran = lock.run(work) => ran.map(|()| true),
            Ok(()) = is_halfway => Ok(false),
        }
    }

    pub(super) fn record_section(&self, leases: Vec<Lease>) {
        self.recorder.record(Event::Section(leases));
        self.sections.fetch_add(1, Relaxed);
    }

    /// Now and then it does not wait, or is cancelled while it waits.
    async fn acquire(
        &self,
        locks: &[u8],
        mode: Mode,
        rng: &mut Rng,
    ) -> Result<Option<Guard>, Error> {
        let lock = self.client.lock_all(locks.iter().copied().map(lock_name));
        let lock = match mode {
            Mode::Exclusive => lock,
            Mode::Read => lock.read(),
            Mode::Permits(permits) => lock.permits(permits),
        };
        let lock = lock.ttl(TTL).wait(secs(20));
        match rng.u8(..100) {
            0 => lock.try_acquire().await,
            1 => timeout(millis(rng.u64(..4)), lock.acquire()).await.ok().transpose(),
            _ => lock.acquire().await.map(Some),
        }
    }
}

struct Section<'a> {
    registers: &'a Registers,
    guard: &'a Guard,
    locks: &'a [u8],
    leases: Vec<Lease>,
}

impl Section<'_> {
    async fn perform(&mut self, job: Job, rng: &mut Rng) -> Result<(), Error> {
        if let Job::Hold(_) | Job::Permit(_) = job {
            sleep(millis(1)).await;
            self.observe();
            return Ok(());
        }
        self.exchange(false, |lease| &mut lease.read).await?;
        match job {
            Job::Read(_) => return Ok(()),
            Job::SlowUpdate(_) if rng.u8(..8) == 0 => self.linger(rng).await,
            _ => {}
        }
        self.exchange(true, |lease| &mut lease.replaced).await
    }

    /// Keeps looking, so that the lease is on record up to the moment of its loss.
    async fn linger(&mut self, rng: &mut Rng) {
        for _ in 0..rng.u32(30..150) {
            sleep(TTL / 120).await;
            self.observe();
        }
    }

    /// With `writes`, each register gets its lock's token.
    async fn exchange(
        &mut self,
        writes: bool,
        field: fn(&mut Lease) -> &mut Option<u64>,
    ) -> Result<(), Error> {
        let access = |(&lock, lease): (_, &Lease)| (register(lock), lease.token.filter(|_| writes));
        let accesses: Vec<_> = self.locks.iter().zip(&self.leases).map(access).collect();
        let is_exclusive = self.leases[0].mode == Mode::Exclusive;
        let values = self.registers.exchange(self.guard, is_exclusive, &accesses).await;
        self.observe();
        for (lease, value) in self.leases.iter_mut().zip(values?) {
            *field(lease) = Some(value.unwrap_or(0));
        }
        Ok(())
    }

    fn observe(&mut self) {
        let (valid, ended) = (seen(|| self.guard.is_held()), now());
        for lease in &mut self.leases {
            (lease.until, lease.ended) = (valid.unwrap_or(lease.until), ended);
        }
    }
}
