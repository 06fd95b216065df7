//! What differs from seed to seed, apart from the interleaving. Each takes a few of the jobs and of
//! the faults, because a rare bug shows sooner in a small mix than among all of them at once.

use std::time::Duration;

use fastrand::Rng;

#[derive(Clone, Debug)]
pub struct Scenario {
    pub workers: usize,
    /// Of every lease.
    pub ttl: Duration,
    pub latency: Duration,
    pub redisson: bool,
    pub min_replicas: u32,
    pub has_replica: bool,
    pub has_delex: bool,
    /// What each worker does, all at the same time.
    pub jobs: Vec<Job>,
    pub faults: Vec<Kind>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Job {
    /// Up to this many tasks at once want the lock.
    Burst(Use, u32),
    Call(Steps),
    Send,
    Receive,
    Consume,
    CheckOut,
    Recover,
}

/// Each has locks of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Use {
    /// Only holds, briefly.
    Hot,
    /// Reads the lock's register, and then writes it.
    Update,
    /// The same, under some of three names.
    UpdateAll,
    /// Often holds for long enough to need renewals.
    SlowUpdate,
    ReadOrUpdate,
    Permit,
    /// There are more permits than tasks.
    FreePermit,
    /// With no renewal, `max_hold` or `hold_at_least`.
    Limited,
    /// Enters its own lock again, twice at once.
    Nested,
    /// Readers and writers come faster than they can be served, and wait briefly.
    Overloaded,
    /// Holds for so long that every process stands in its line.
    Crowded,
    /// Holds for longer than the pause after a restart, while there are faults.
    Lasting,
    /// Each task asks again as soon as it has left, many times, so that turns have slices.
    Insistent,
}

/// How an idempotent call comes to its charge. Keys and locks are taken by hand, unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Steps {
    Charge,
    ChargeThenBusyLock,
    /// With `frees_key`.
    ChargeUnderBusyLock,
    LookUpThenChargeUnderBusyLock,
    KeyAttribute,
    BothAttributes,
    KeyAttributeInsideLock,
    LockAttributeInsideKey,
    LockAttributeInsideLockInsideKey,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Delay,
    Repeat,
    Silence,
    DropReplies,
    Cut,
    Stall,
    FlushScripts,
    Restart,
    RestartEmpty,
    /// To a server that lacks the latest writes: the replica, or else one that was not online.
    FailOver,
    ReplicaLags,
    Pause,
    BlockRuntime,
    Kill,
    ShutDown,
}

impl Kind {
    pub fn replaces_server(self) -> bool {
        matches!(self, Self::Restart | Self::RestartEmpty | Self::FailOver)
    }
}

const USES: [Use; 9] = {
    use Use::*;
    [Update, UpdateAll, SlowUpdate, ReadOrUpdate, Permit, FreePermit, Limited, Nested, Overloaded]
};
const STEPS: [Steps; 9] = {
    use Steps::*;
    [
        Charge,
        ChargeThenBusyLock,
        ChargeUnderBusyLock,
        LookUpThenChargeUnderBusyLock,
        KeyAttribute,
        BothAttributes,
        KeyAttributeInsideLock,
        LockAttributeInsideKey,
        LockAttributeInsideLockInsideKey,
    ]
};
const KINDS: [Kind; 15] = {
    use Kind::*;
    [
        Delay,
        Repeat,
        Silence,
        DropReplies,
        Cut,
        Stall,
        FlushScripts,
        Restart,
        RestartEmpty,
        FailOver,
        ReplicaLags,
        Pause,
        BlockRuntime,
        Kill,
        ShutDown,
    ]
};
const FAULTS: usize = 30;
/// Its renewals are so far apart that only F3 tells a holder of a loss in time.
pub const LONG_TTL: Duration = Duration::from_secs(18);

impl Scenario {
    pub fn of(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(!seed);
        let pick = |rng: &mut Rng, choices: &[u64]| choices[rng.usize(..choices.len())];
        let (redisson, min_replicas) = (rng.u8(..16) == 0, u32::from(rng.u8(..8) == 0));

        // Enough processes for a line to have a tail, and a queue its standbys. Each does little.
        let is_crowd = rng.u8(..16) == 0;
        let hot_tasks = if is_crowd { 2 } else { pick(rng, &[2, 40, 100, 100]) as u32 };
        let mut jobs = vec![Job::Burst(Use::Hot, hot_tasks)];
        let is_shared = |it: &Use| {
            matches!(it, Use::ReadOrUpdate | Use::Permit | Use::FreePermit | Use::Overloaded)
        };
        let uses = USES.into_iter().filter(|it| !(redisson && is_shared(it)));
        for using in rng.choose_multiple(uses, if is_crowd { 1 } else { 2 }) {
            let tasks = match using {
                Use::FreePermit => 24,
                Use::Overloaded => 60,
                _ => rng.u32(1..8),
            };
            jobs.push(Job::Burst(using, if is_crowd { 1 } else { tasks }));
        }
        if is_crowd {
            jobs.push(Job::Burst(Use::Crowded, 1));
        } else if rng.u8(..4) > 0 {
            jobs.extend(rng.choose_multiple(STEPS, 2).into_iter().map(Job::Call));
        }
        if rng.u8(..3) == 0 {
            jobs.extend([
                Job::Send,
                Job::Receive,
                if rng.bool() { Job::Receive } else { Job::Consume },
            ]);
        }

        if !is_crowd && seed % 3 == 1 {
            jobs.extend([Job::CheckOut, Job::Recover]);
        }

        if !is_crowd && seed % 5 == 2 {
            jobs.push(Job::Burst(Use::Insistent, 2));
        }

        let has_replica = min_replicas > 0 || rng.bool();
        // Redisson's tokens start again when Redis forgets them.
        let kinds = KINDS.into_iter().filter(|kind| match kind {
            Kind::RestartEmpty | Kind::FailOver => !redisson,
            Kind::ReplicaLags => has_replica,
            _ => true,
        });
        let count = rng.usize(1..6);
        let kinds = rng.choose_multiple(kinds, count);
        let mut ttl = Duration::from_millis(pick(rng, &[200, 600, 600, 2000, 9000]));
        let forgets = kinds.iter().any(|kind| matches!(kind, Kind::RestartEmpty | Kind::FailOver));
        if forgets && !is_crowd && rng.u8(..3) == 0 {
            ttl = LONG_TTL;
            jobs[0] = Job::Burst(Use::Lasting, 2);
        }
        Self {
            workers: if is_crowd { rng.usize(10..36) } else { rng.usize(2..5) },
            ttl,
            latency: Duration::from_micros(pick(rng, &[40, 200, 1000, 4000])),
            faults: (0..FAULTS).map(|_| kinds[rng.usize(..kinds.len())]).collect(),
            redisson,
            min_replicas,
            has_replica,
            has_delex: seed % 4 >= 2,
            jobs,
        }
    }

    pub fn has_renewals(&self) -> bool {
        self.ttl < Duration::from_secs(1)
            && self.jobs.iter().any(|job| matches!(job, Job::Burst(Use::SlowUpdate, _)))
    }

    pub fn loses_data(&self) -> bool {
        self.faults.iter().any(|kind| matches!(kind, Kind::RestartEmpty | Kind::FailOver))
    }

    pub fn has_queue(&self) -> bool {
        self.jobs.contains(&Job::Send) || self.jobs.contains(&Job::CheckOut)
    }
}
