//! Names one of a deployment's primaries.

/// A server that holds locks. The default is the only one, outside Cluster.
#[derive(Clone, Default)]
pub(in crate::store::redis) struct Primary {
    /// The lowest that it serves, which is also the number of its shard.
    pub(in crate::store::redis) slot: u16,
    pub(super) address: (String, u16),
}

impl Primary {
    pub(in crate::store::redis) fn is_at_address_of(&self, other: &Self) -> bool {
        self.address == other.address
    }
}
