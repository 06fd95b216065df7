//! What a fault that lost data can explain, and no more.

use std::ops::RangeInclusive;

use crate::events::{Fault, Lease, Loss, Message, Name, Time};

pub struct Excuses<'a> {
    losses: Vec<(&'a Fault, &'a Loss)>,
    ttl: Time,
}

impl<'a> Excuses<'a> {
    pub fn new(faults: &'a [Fault], ttl: Time) -> Self {
        Self {
            ttl,
            losses: faults.iter().filter_map(|fault| Some((fault, fault.loss.as_ref()?))).collect(),
        }
    }

    /// Whether a write made at some time in `written` can have been missing at `missed`.
    pub fn forgot(&self, name: Name, written: RangeInclusive<Time>, missed: Time) -> bool {
        self.touching(name).any(|(fault, loss)| {
            let since = if let Loss::Recent { since, .. } = loss { *since } else { 0 };
            *written.start() <= fault.healed && *written.end() >= since && missed >= fault.began
        })
    }

    /// Whether the store can have forgotten `lease` while its holder still trusted it at `moment`.
    /// A forgotten lease is not renewed, so that trust ends within one TTL.
    pub fn orphaned(&self, lease: &Lease, moment: Time) -> bool {
        self.touching(lease.name).any(|(fault, _)| {
            lease.asked <= fault.healed && (fault.began..=fault.healed + self.ttl).contains(&moment)
        })
    }

    /// Whether a message that was accepted at `accepted` can have been lost.
    pub fn dropped(&self, message: &Message, accepted: Time) -> bool {
        self.touching(Name::Message(message.serial)).any(|(fault, loss)| match loss {
            Loss::Everything { messages } => messages.contains(&message.serial),
            Loss::Recent { since, .. } => message.asked <= fault.healed && accepted >= *since,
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
