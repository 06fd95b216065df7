//! What a fault that lost data can explain, and no more.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::events::{Fault, Gap, History, Lease, Loss, Message, Name, Time, nanos};

/// F3's pause, less what a fast clock takes off it.
pub const PAUSE: Time = nanos(Duration::from_millis(3990));

/// Why a breach is none of distlock's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Excuse {
    /// A restart lost a record or a message.
    EmptyRestart,
    /// So did a failover with no replica online.
    NoReplica,
    /// What was lost waits for no replica: a write by `if_held`, a renewal or a delivery.
    NotWaitedFor,
    /// The first holder was paused or cut off during F3's pause.
    HolderCutOff,
    /// The second holder connected before any other client had noticed the new server.
    Newcomer,
}

pub struct Excuses<'a> {
    losses: Vec<(&'a Fault, &'a Loss)>,
    gaps: &'a [Gap],
    ttl: Time,
}

/// `None` if the loss must have spared all that was confirmed (F2).
fn for_confirmed_writes(loss: &Loss) -> Option<Excuse> {
    match loss {
        Loss::Everything { .. } | Loss::Recent { since: 0, .. } => Some(Excuse::EmptyRestart),
        Loss::Recent { replica_was_online: false, .. } => Some(Excuse::NoReplica),
        Loss::Recent { .. } => None,
    }
}

impl<'a> Excuses<'a> {
    pub fn new(history: &'a History, ttl: Time) -> Self {
        let lossy = history.faults.iter().filter_map(|fault| Some((fault, fault.loss.as_ref()?)));
        Self { ttl, losses: lossy.collect(), gaps: &history.gaps }
    }

    /// Why a write made at some time in `written` can have been missing at `missed`.
    pub fn forgot(
        &self,
        name: Name,
        written: RangeInclusive<Time>,
        missed: Time,
    ) -> Option<Excuse> {
        self.touching(name).find_map(|(fault, loss)| {
            let since = if let Loss::Recent { since, .. } = loss { *since } else { 0 };
            let is_in_reach = *written.start() <= fault.healed
                && *written.end() >= since
                && missed >= fault.began;
            match name {
                _ if !is_in_reach => None,
                Name::Lock(_) => Some(Excuse::NotWaitedFor),
                _ => for_confirmed_writes(loss),
            }
        })
    }

    /// Why the store can have had no trace of a claim while its holder still trusted it at `moment`.
    pub fn unclaimed(&self, claim: &Lease, moment: Time) -> Option<Excuse> {
        self.orphaning(claim, moment).find_map(|(_, loss)| for_confirmed_writes(loss))
    }

    /// Why `orphan` can have been trusted at `moment` though the store had forgotten it, and `rival`
    /// had got in.
    pub fn rivalled(&self, orphan: &Lease, rival: &Lease, moment: Time) -> Option<Excuse> {
        self.orphaning(orphan, moment).find_map(|(fault, loss)| {
            if !matches!(orphan.name, Name::Lock(_)) {
                return for_confirmed_writes(loss).or(Some(Excuse::NotWaitedFor));
            }
            self.gaps.iter().find_map(|gap| match *gap {
                Gap::Newcomer { client, at } => {
                    (client == rival.client && at >= fault.began).then_some(Excuse::Newcomer)
                }
                Gap::CutOff { client, began, ended } => {
                    let is_in_pause = began <= moment && ended >= fault.healed;
                    let was_pause_kept = rival.from >= fault.healed + PAUSE;
                    let is_orphans = client.is_none_or(|client| client == orphan.client);
                    (is_orphans && is_in_pause && was_pause_kept).then_some(Excuse::HolderCutOff)
                }
            })
        })
    }

    /// Why a message that was accepted at `accepted` can have been lost.
    pub fn dropped(&self, message: &Message, accepted: Time) -> Option<Excuse> {
        self.reaching(message, accepted).find_map(for_confirmed_writes)
    }

    /// Why a message that was delivered at `delivered` can have been added again, by a repeat of its send.
    pub fn sent_again(&self, message: &Message, delivered: Time) -> Option<Excuse> {
        let loss = self.reaching(message, delivered).next()?;
        for_confirmed_writes(loss).or(Some(Excuse::NotWaitedFor))
    }

    fn reaching(&self, message: &Message, stored: Time) -> impl Iterator<Item = &'a Loss> {
        let reaches = move |(fault, loss): &&(&Fault, &Loss)| match loss {
            Loss::Everything { messages } => messages.contains(&message.serial),
            Loss::Recent { since, .. } => message.asked <= fault.healed && stored >= *since,
        };
        self.touching(Name::Message(message.serial)).filter(reaches).map(|(_, loss)| *loss)
    }

    /// The losses that can have taken `lease` while its holder still trusted it at `moment`. A forgotten
    /// lease is not renewed, so that trust ends within one TTL.
    fn orphaning(
        &self,
        lease: &Lease,
        moment: Time,
    ) -> impl Iterator<Item = &(&'a Fault, &'a Loss)> {
        self.touching(lease.name).filter(move |(fault, _)| {
            lease.asked <= fault.healed && (fault.began..=fault.healed + self.ttl).contains(&moment)
        })
    }

    fn touching(&self, name: Name) -> impl Iterator<Item = &(&'a Fault, &'a Loss)> {
        self.losses.iter().filter(move |(_, loss)| match (loss, name) {
            (Loss::Everything { .. }, _) => true,
            (Loss::Recent { queue_spared, .. }, Name::Message(_)) => !queue_spared,
            (Loss::Recent { spared, .. }, _) => !spared.contains(&name),
        })
    }
}
