//! A hash that lists its fields in the order of their arrival, as a small one does in Redis.

use std::collections::BTreeMap;

#[derive(Clone)]
pub(crate) struct Hash {
    fields: BTreeMap<Vec<u8>, Field>,
    arrivals: u64,
}

#[derive(Clone)]
struct Field {
    value: Vec<u8>,
    arrival: u64,
}

impl Hash {
    pub(crate) const fn new() -> Self {
        Self { fields: BTreeMap::new(), arrivals: 0 }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    pub(crate) fn get(&self, name: &[u8]) -> Option<&[u8]> {
        self.fields.get(name).map(|field| field.value.as_slice())
    }

    /// Returns whether the field is new.
    pub(crate) fn set(&mut self, name: &[u8], value: &[u8]) -> bool {
        if let Some(field) = self.fields.get_mut(name) {
            value.clone_into(&mut field.value);
            return false;
        }
        self.arrivals += 1;
        self.fields.insert(name.to_vec(), Field { value: value.to_vec(), arrival: self.arrivals });
        true
    }

    pub(crate) fn remove(&mut self, name: &[u8]) -> bool {
        self.fields.remove(name).is_some()
    }

    pub(crate) fn names_and_values(&self) -> impl Iterator<Item = &[u8]> {
        let mut fields: Vec<_> = self.fields.iter().collect();
        fields.sort_by_key(|(_, field)| field.arrival);
        fields.into_iter().flat_map(|(name, field)| [name.as_slice(), &field.value])
    }
}
