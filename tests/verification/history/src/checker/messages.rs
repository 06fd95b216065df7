//! The queue. The history must reach to where it was drained.

use std::collections::{HashMap, HashSet};

use super::{Excuses, Rule, Verdict};
use crate::events::History;

pub fn check(history: &History, excuses: &Excuses, verdict: &mut Verdict) {
    let mut settled: HashSet<u64> = history.dead_letters.iter().copied().collect();
    let mut first_deliveries = HashMap::new();
    for delivery in &history.deliveries {
        let message = &delivery.message;
        if delivery.handled {
            settled.insert(message.serial);
        }
        if delivery.at < message.due {
            verdict.violation(Rule::EarlyMessage, delivery);
        }
        // A send that was repeated must not have added a second message.
        let twin = *first_deliveries.entry(message.serial).or_insert(delivery);
        if twin.id != delivery.id {
            let excuse = excuses.sent_again(message, twin.at.min(delivery.at));
            verdict.breach(Rule::DoubledMessage, excuse, (twin, delivery));
        }
    }
    for (message, at) in &history.accepted {
        if !settled.contains(&message.serial) {
            verdict.breach(Rule::LostMessage, excuses.dropped(message, *at), message);
        }
    }
}
