//! Values that one order leaves under a name for a later one.

use std::collections::HashMap;
use std::sync::Mutex;

pub struct Shelf<T>(Mutex<HashMap<String, T>>);

impl<T> Shelf<T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn put(&self, name: &str, value: T) {
        self.0.lock().unwrap().insert(name.to_owned(), value);
    }

    pub fn take(&self, name: &str) -> T {
        self.0.lock().unwrap().remove(name).unwrap_or_else(|| panic!("nothing is kept as {name}"))
    }

    pub fn look<R>(&self, name: &str, read: impl FnOnce(&T) -> R) -> R {
        read(&self.0.lock().unwrap()[name])
    }
}
