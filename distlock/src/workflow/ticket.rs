//! The message that reminds `recover` of an unfinished workflow.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::lease::Core;
use crate::queue::Queue;

/// It is stored as a JSON array of its fields.
#[derive(Clone)]
pub(crate) struct Ticket {
    pub(crate) record_id: String,
    pub(super) fingerprint: String,
    /// The number of a last attempt that is to be made again. The record may count fewer, if that
    /// attempt's claim was given back.
    pub(super) cut_short: Option<u32>,
}

impl Ticket {
    pub(crate) fn new(record_id: String, fingerprint: String) -> Self {
        Self { record_id, fingerprint, cut_short: None }
    }
}

impl Serialize for Ticket {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.record_id, &self.fingerprint, self.cut_short).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Ticket {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (record_id, fingerprint, cut_short) = Deserialize::deserialize(deserializer)?;
        Ok(Self { record_id, fingerprint, cut_short })
    }
}

pub(crate) fn tickets_of(core: &Arc<Core>, workflow: &str) -> Queue<Ticket> {
    Queue::new(core.clone(), &format!("distlock.workflow.{workflow}")).metric_label("workflows")
}
