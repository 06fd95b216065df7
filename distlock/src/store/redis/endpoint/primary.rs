//! Names one of a deployment's primaries.

/// A server that holds locks. The default is whichever serves the first slot, or else any node.
#[derive(Default)]
#[cfg_attr(not(feature = "cluster"), expect(dead_code))]
pub(in crate::store::redis) struct Primary {
    pub(in crate::store::redis) slot: u16,
    pub(super) address: Option<(String, u16)>,
}
