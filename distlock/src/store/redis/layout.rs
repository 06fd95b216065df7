//! The names of keys and channels: version 1 of the layout in `docs/formats.md`.
//!
//! Processes of different releases exclude each other only while these names stay the same.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

const SLOTS: u16 = 16384;

/// For each slot, the smallest number whose decimal form hashes to it.
static SLOT_TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let mut tags = vec![0; usize::from(SLOTS)];
    // Every slot has one below this bound. Counting down leaves the smallest.
    for number in (0..110_000_u32).rev() {
        tags[usize::from(slot(number.to_string().as_bytes()))] = number;
    }
    tags
});

/// What places a key: the text in its first braces, if any, or else all of it.
pub(super) fn hash_tag(key: &[u8]) -> &[u8] {
    let after_brace = key.splitn(2, |&byte| byte == b'{').nth(1).unwrap_or_default();
    match after_brace.iter().position(|&byte| byte == b'}') {
        Some(end) if end > 0 => &after_brace[..end],
        _ => key,
    }
}

pub(super) fn slot(key: &[u8]) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(hash_tag(key)) % SLOTS
}

pub(super) fn tag_of_slot(slot: u16) -> u32 {
    SLOT_TAGS[usize::from(slot % SLOTS)]
}

pub(super) struct Layout {
    /// Has no braces, so the first brace of a key is always ours.
    pub(super) prefix: String,
    pub(super) client_id: String,
    pub(super) redisson: bool,
    token_counter: String,
}

impl Layout {
    pub(super) fn new(prefix: String, client_id: String, redisson: bool) -> Self {
        Self { token_counter: format!("{prefix}:token"), prefix, client_id, redisson }
    }

    /// A key in the slot that `name` itself hashes to, whatever braces it holds.
    fn beside(&self, kind: &str, name: &str) -> String {
        let prefix = &self.prefix;
        if name.contains(['{', '}']) {
            format!("{prefix}:{kind}:{{{}}}{name}", tag_of_slot(slot(name.as_bytes())))
        } else {
            [prefix, ":", kind, ":{", name, "}"].concat()
        }
    }

    pub(super) fn lock(&self, name: &str) -> String {
        if self.redisson { name.to_owned() } else { self.beside("lock", name) }
    }

    /// The lock's key, and the two of its line's tail.
    pub(super) fn lock_with_tail(&self, name: &str) -> [String; 3] {
        ["lock", "tail:order", "tail:places"].map(|kind| self.beside(kind, name))
    }

    /// The inverse of [`Self::lock`].
    pub(super) fn lock_name(&self, key: &str) -> Option<Arc<str>> {
        if self.redisson {
            return Some(key.into());
        }
        self.name_in("lock", key).map(Into::into)
    }

    /// The inverse of [`Self::beside`].
    pub(super) fn name_in<'a>(&self, kind: &str, key: &'a str) -> Option<&'a str> {
        let (tag, name) = self.rest_of(kind, key)?.strip_prefix('{')?.split_once('}')?;
        Some(if name.is_empty() { tag } else { name })
    }

    /// What follows the kind in a key.
    pub(super) fn rest_of<'a>(&self, kind: &str, key: &'a str) -> Option<&'a str> {
        key.strip_prefix(&self.prefix)?.strip_prefix(':')?.strip_prefix(kind)?.strip_prefix(':')
    }

    /// A SCAN pattern for every key of a kind.
    pub(super) fn pattern(&self, kind: &str) -> String {
        let literal: String = self.prefix.chars().flat_map(|char| ['\\', char]).collect();
        format!("{literal}:{kind}:*")
    }

    /// There is one for each slot only where the server demands it, because a name whose processes
    /// used two counters could see its token fall.
    pub(super) fn token_counter(&self, lock_key: &[u8], is_by_slot: bool) -> Cow<'_, str> {
        match is_by_slot {
            true => format!("{}:{{{}}}", self.token_counter, tag_of_slot(slot(lock_key))).into(),
            false => self.token_counter.as_str().into(),
        }
    }

    /// Says that the server has just replaced another. In Cluster it is in that server's `slot`.
    pub(super) fn pause(&self, slot: Option<u16>) -> String {
        match slot {
            Some(slot) => format!("{}:pause:{{{}}}", self.prefix, tag_of_slot(slot)),
            None => format!("{}:pause", self.prefix),
        }
    }

    /// A key that exists only while this client tests the server.
    pub(super) fn probe(&self, tag: u64, suffix: u64) -> String {
        format!("{}:probe:{{{tag}}}:{}:{suffix}", self.prefix, self.client_id)
    }

    /// The same, for a user that may only use queues. It is never written.
    pub(super) fn queue_probe(&self, tag: u64) -> String {
        format!("{}:queue:probe:{{{tag}}}", self.prefix)
    }

    /// Also the channel that announces the record's end.
    #[cfg(feature = "idempotency")]
    pub(super) fn record(&self, id: &str) -> String {
        [&self.prefix, ":once:", id].concat()
    }

    /// One of a queue's keys. That of its waiting messages is also its channel.
    #[cfg(feature = "queue")]
    pub(super) fn queue(&self, part: &str, name: &str) -> String {
        self.beside(&["queue:", part].concat(), name)
    }

    /// With a client's id after it, the channel for that client's notices.
    pub(super) fn client_channel_prefix(&self) -> String {
        format!("{}:client:", self.prefix)
    }
}

/// Where the releases of a lock in Redisson's layout are announced.
pub(super) fn redisson_channel(name: &str) -> String {
    redisson_name(REDISSON_CHANNEL, name)
}

pub(super) fn redisson_token_counter(name: &str) -> String {
    redisson_name("redisson_lock_token", name)
}

pub(super) const REDISSON_CHANNEL: &str = "redisson_lock__channel";

fn redisson_name(prefix: &str, name: &str) -> String {
    if name.contains('{') { format!("{prefix}:{name}") } else { format!("{prefix}:{{{name}}}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout() -> Layout {
        Layout::new("shop".into(), "c".into(), false)
    }

    #[test]
    fn every_slot_has_a_tag() {
        for (index, tag) in SLOT_TAGS.iter().enumerate() {
            assert_eq!(usize::from(slot(tag.to_string().as_bytes())), index);
        }
    }

    #[test]
    fn a_lock_and_its_counter_share_the_slot_of_the_name() {
        for name in ["coupon_100", "{user}:1", "a}b", "{}x", "{", "}", "a{b", "{{a}}", "é {ü}"] {
            let key = layout().lock(name);
            assert_eq!(slot(key.as_bytes()), slot(name.as_bytes()), "{name}");
            let counter = layout().token_counter(key.as_bytes(), true).into_owned();
            assert_eq!(slot(counter.as_bytes()), slot(name.as_bytes()));
            assert_eq!(layout().lock_name(&key).as_deref(), Some(name));
        }
    }
}
