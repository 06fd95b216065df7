//! The id under which a record is listed and logged.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::fingerprint::Fingerprint;
use crate::error::{Error, Result};
use crate::store::record::Stamp;

const SUCCEEDED: &str = "-done";

/// Names a key's record and one attempt of it, so that a repair by this id cannot reach a later attempt.
/// To keep it, use its text, which `Display` and `Serialize` write and `FromStr` and `Deserialize` read.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RecordId {
    /// Of the scope and the key. It is the store's name for the record.
    pub(crate) digest: Arc<str>,
    /// A digest of the attempt's owner.
    pub(super) attempt: [u8; 4],
    /// An attempt whose claim has run out can still succeed, and is then not what was listed.
    pub(super) has_succeeded: bool,
}

impl RecordId {
    pub(super) fn new(digest: &str, stamp: &Stamp) -> Self {
        let owner = Fingerprint::default().add(&stamp.owner).finish();
        let attempt = std::array::from_fn(|index| owner[index]);
        Self { digest: digest.into(), attempt, has_succeeded: stamp.has_succeeded }
    }

    pub(super) fn of_unfinished(digest: &str, owner: String) -> Self {
        Self::new(digest, &Stamp { owner, has_succeeded: false })
    }

    fn parse(text: &str) -> Option<Self> {
        let unmarked = text.strip_suffix(SUCCEEDED);
        let (digest, attempt) = unmarked.unwrap_or(text).split_once('-')?;
        let digest: [u8; 32] = hex::FromHex::from_hex(digest).ok()?;
        let attempt = hex::FromHex::from_hex(attempt).ok()?;
        Some(Self {
            digest: hex::encode(digest).into(),
            attempt,
            has_succeeded: unmarked.is_some(),
        })
    }
}

impl fmt::Display for RecordId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = if self.has_succeeded { SUCCEEDED } else { "" };
        write!(f, "{}-{}{mark}", self.digest, hex::encode(self.attempt))
    }
}

impl fmt::Debug for RecordId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RecordId({self})")
    }
}

impl FromStr for RecordId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let fault = "this is no record's id, which has 64 hex digits, a hyphen and 8 more";
        Self::parse(text.trim()).ok_or_else(|| Error::invalid(fault))
    }
}

impl Serialize for RecordId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for RecordId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
