//! A map whose entries end by themselves, as keys with a TTL do.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

pub(super) trait Expires {
    /// Drops the parts that have expired, and answers whether anything is left.
    fn outlives(&mut self, now: Instant) -> bool;
}

pub(super) struct Expiring<V> {
    entries: HashMap<Arc<str>, V>,
    /// Sweeping whenever the map has doubled keeps the cost per insert constant.
    sweep_at: usize,
}

impl<V> Default for Expiring<V> {
    fn default() -> Self {
        Self { entries: HashMap::new(), sweep_at: 0 }
    }
}

impl<V: Expires> Expiring<V> {
    pub(super) fn get(&mut self, name: &str, now: Instant) -> Option<&mut V> {
        if !self.entries.get_mut(name)?.outlives(now) {
            self.entries.remove(name);
        }
        self.entries.get_mut(name)
    }

    pub(super) fn get_or_default(&mut self, name: &Arc<str>, now: Instant) -> &mut V
    where
        V: Default,
    {
        self.sweep(now);
        let value = self.entries.entry(name.clone()).or_default();
        value.outlives(now);
        value
    }

    #[cfg(feature = "idempotency")]
    pub(super) fn insert(&mut self, name: Arc<str>, value: V, now: Instant) {
        self.sweep(now);
        self.entries.insert(name, value);
    }

    #[cfg(feature = "idempotency")]
    pub(super) fn remove(&mut self, name: &str) {
        self.entries.remove(name);
    }

    fn sweep(&mut self, now: Instant) {
        if self.entries.len() >= self.sweep_at {
            self.entries.retain(|_, value| value.outlives(now));
            self.sweep_at = (self.entries.len() * 2).max(64);
        }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.entries.keys()
    }
}
