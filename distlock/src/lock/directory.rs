//! Finds a name's driver, and knows who has just left a lock that other processes wait for.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A task that asks within this time of its last release has asked *at once*.
const AT_ONCE: Duration = Duration::from_micros(250);

/// A name has a driver only while it is held, waited for or being released.
pub(super) struct Directory<D> {
    drivers: Mutex<HashMap<Arc<str>, Weak<D>>>,
    /// Only the latest is worth knowing, since the same task's next call follows it at once or not at all.
    last_exit: Mutex<Option<LastExit>>,
}

struct LastExit {
    name: Arc<str>,
    task: Option<tokio::task::Id>,
    at: Instant,
}

impl<D> Directory<D> {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self { drivers: Mutex::default(), last_exit: Mutex::default() })
    }

    pub(super) fn find(&self, name: &str) -> Option<Arc<D>> {
        self.drivers.lock().get(name).and_then(Weak::upgrade)
    }

    pub(super) fn find_or_add(&self, name: &Arc<str>, make: impl FnOnce() -> Arc<D>) -> Arc<D> {
        let mut drivers = self.drivers.lock();
        let listed = drivers.entry(name.clone()).or_default();
        listed.upgrade().unwrap_or_else(|| {
            let driver = make();
            *listed = Arc::downgrade(&driver);
            driver
        })
    }

    /// For a driver that is being dropped. The name may have a new one already.
    pub(super) fn remove(&self, name: &Arc<str>, driver: &D) {
        if let Entry::Occupied(listed) = self.drivers.lock().entry(name.clone())
            && std::ptr::eq(listed.get().as_ptr(), driver)
        {
            listed.remove();
        }
    }

    /// In the order of their names, so that a simulation repeats exactly.
    pub(super) fn all(&self) -> Vec<Arc<D>> {
        let mut listed: Vec<_> = self.drivers.lock().clone().into_iter().collect();
        listed.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
        listed.iter().filter_map(|(_, driver)| driver.upgrade()).collect()
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.drivers.lock().is_empty()
    }

    /// The calling task is done with a lock that other processes wait for.
    pub(super) fn note_exit(&self, name: &Arc<str>, at: Instant) {
        *self.last_exit.lock() =
            Some(LastExit { name: name.clone(), task: tokio::task::try_id(), at });
    }

    /// Whether the calling task has only just left this name.
    pub(super) fn is_back(&self, name: &str, now: impl FnOnce() -> Instant) -> bool {
        let is_ours =
            |exit: &mut LastExit| *exit.name == *name && exit.task == tokio::task::try_id();
        self.last_exit.lock().take_if(is_ours).is_some_and(|exit| now() <= exit.at + AT_ONCE)
    }
}
