//! Keys, their types and their deadlines, which are in milliseconds since 1970.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use crate::hash::Hash;
use crate::reply::Reply;
use crate::sorted_set::SortedSet;

const WRONG_TYPE: &str = "WRONGTYPE Operation against a key holding the wrong kind of value";

#[derive(Clone, Default)]
pub(crate) struct Keyspace {
    entries: BTreeMap<Rc<[u8]>, Entry>,
    deadlines: BTreeSet<(i64, Rc<[u8]>)>,
}

#[derive(Clone)]
struct Entry {
    key: Rc<[u8]>,
    content: Content,
    deadline: Option<i64>,
}

#[derive(Clone)]
enum Content {
    String(Vec<u8>),
    Hash(Hash),
    SortedSet(SortedSet),
}

impl Keyspace {
    /// A key lives through the millisecond of its deadline. It goes at once after that, touched or
    /// not, so a clock that steps back does not revive it.
    pub(crate) fn expire_before(&mut self, now: i64) {
        while self.deadlines.first().is_some_and(|(deadline, _)| *deadline < now) {
            let (_, key) = self.deadlines.pop_first().expect("a first deadline");
            self.entries.remove(&key);
        }
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.entries.keys().map(|key| &**key)
    }

    pub(crate) fn contains(&self, key: &[u8]) -> bool {
        self.entries.contains_key(key)
    }

    pub(crate) fn remove(&mut self, key: &[u8]) -> bool {
        let Some(entry) = self.entries.remove(key) else { return false };
        if let Some(deadline) = entry.deadline {
            self.deadlines.remove(&(deadline, entry.key));
        }
        true
    }

    pub(crate) fn deadline(&self, key: &[u8]) -> Option<i64> {
        self.entries.get(key)?.deadline
    }

    /// Returns whether the key exists.
    pub(crate) fn set_deadline(&mut self, key: &[u8], deadline: Option<i64>) -> bool {
        let Some(entry) = self.entries.get_mut(key) else { return false };
        if let Some(old) = std::mem::replace(&mut entry.deadline, deadline) {
            self.deadlines.remove(&(old, entry.key.clone()));
        }
        if let Some(new) = deadline {
            self.deadlines.insert((new, entry.key.clone()));
        }
        true
    }

    pub(crate) fn string(&self, key: &[u8]) -> Reply<Option<&[u8]>> {
        match self.content(key) {
            None => Ok(None),
            Some(Content::String(value)) => Ok(Some(value)),
            Some(_) => Err(WRONG_TYPE.into()),
        }
    }

    /// Replaces a value of any type, and keeps its deadline.
    pub(crate) fn set_string(&mut self, key: &[u8], value: Vec<u8>) {
        match self.entries.get_mut(key) {
            Some(entry) => entry.content = Content::String(value),
            None => self.insert(key, Content::String(value)),
        }
    }

    pub(crate) fn hash(&self, key: &[u8]) -> Reply<&Hash> {
        match self.content(key) {
            None => Ok(const { &Hash::new() }),
            Some(Content::Hash(hash)) => Ok(hash),
            Some(_) => Err(WRONG_TYPE.into()),
        }
    }

    pub(crate) fn edit_hash<T>(
        &mut self,
        key: &[u8],
        edit: impl FnOnce(&mut Hash) -> T,
    ) -> Reply<T> {
        self.edit(key, Content::Hash(Hash::new()), |content| match content {
            Content::Hash(hash) => Some((edit(hash), hash.is_empty())),
            _ => None,
        })
    }

    pub(crate) fn sorted_set(&self, key: &[u8]) -> Reply<&SortedSet> {
        match self.content(key) {
            None => Ok(const { &SortedSet::new() }),
            Some(Content::SortedSet(set)) => Ok(set),
            Some(_) => Err(WRONG_TYPE.into()),
        }
    }

    pub(crate) fn edit_sorted_set<T>(
        &mut self,
        key: &[u8],
        edit: impl FnOnce(&mut SortedSet) -> T,
    ) -> Reply<T> {
        self.edit(key, Content::SortedSet(SortedSet::new()), |content| match content {
            Content::SortedSet(set) => Some((edit(set), set.len() == 0)),
            _ => None,
        })
    }

    /// `edit` gives its result and whether the collection is now empty, or `None` for another type.
    fn edit<T>(
        &mut self,
        key: &[u8],
        mut blank: Content,
        edit: impl FnOnce(&mut Content) -> Option<(T, bool)>,
    ) -> Reply<T> {
        let stored = self.entries.get_mut(key).map(|entry| &mut entry.content);
        let existed = stored.is_some();
        let (result, is_empty) = edit(stored.unwrap_or(&mut blank)).ok_or(WRONG_TYPE)?;
        if is_empty {
            self.remove(key);
        } else if !existed {
            self.insert(key, blank);
        }
        Ok(result)
    }

    fn content(&self, key: &[u8]) -> Option<&Content> {
        self.entries.get(key).map(|entry| &entry.content)
    }

    fn insert(&mut self, key: &[u8], content: Content) {
        let key = Rc::<[u8]>::from(key);
        self.entries.insert(key.clone(), Entry { key, content, deadline: None });
    }
}
