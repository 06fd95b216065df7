//! What a workflow keeps in its record besides its steps.

use serde::de::DeserializeOwned;

use crate::error::{Error, Result};
use crate::idempotency::Claimed;
use crate::store::record::Pin;

pub(super) struct Head {
    /// How many attempts have counted towards `max_attempts`.
    pub(super) runs: u32,
    /// Stored, so that it stays true if a deploy raises the limit.
    pub(super) is_last: bool,
    /// As JSON.
    pub(super) input: Vec<u8>,
}

impl Head {
    /// `None` if no work has begun.
    pub(super) fn of(claimed: &Claimed) -> Result<Option<Self>> {
        let damaged = || Error::config("the workflow's record cannot be read");
        claimed.journal().head().map(|stored| Self::parse(stored).ok_or_else(damaged)).transpose()
    }

    fn parse(stored: &[u8]) -> Option<Self> {
        let mut words = str::from_utf8(stored).ok()?.splitn(3, ' ');
        let (runs, is_last) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        Some(Self { runs, is_last, input: words.next()?.into() })
    }

    /// Counts one more attempt, in the record too.
    pub(super) async fn count_run(&mut self, claimed: &Claimed, max_attempts: u32) -> Result<()> {
        self.runs = self.runs.saturating_add(1);
        self.is_last |= self.runs >= max_attempts;
        let counts = format!("{} {} ", self.runs, self.is_last);
        let pin = if self.is_last { Pin::Last } else { Pin::Due };
        claimed.journal().pin(&[counts.as_bytes(), &self.input].concat(), pin).await
    }
}

/// The parser's own message is left out, because it quotes the input.
pub(super) fn read_input<I: DeserializeOwned>(json: &[u8]) -> Result<I, String> {
    serde_json::from_slice(json).map_err(|error| {
        let (name, byte) = (std::any::type_name::<I>(), error.column());
        format!("the workflow's input cannot be read as `{name}` (at byte {byte})")
    })
}
