//! Maps.

use std::fmt;
use std::rc::Rc;

use rpds::HashTrieMap;

use crate::key::SameKey;
use crate::{Atomic, Sequence, limits};

/// A map whose changed copies share their entries. It keeps the order in which keys were added.
#[derive(Clone, Default)]
pub struct Map(Rc<Entries>);

#[derive(Clone, Default)]
struct Entries {
    /// Each value with the serial number of its key. `None` stands for no entries.
    trie: Option<HashTrieMap<SameKey, (u64, Sequence)>>,
    next_serial: u64,
}

impl Drop for Entries {
    fn drop(&mut self) {
        limits::drop_flat(self.trie.take());
    }
}

impl Map {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn len(&self) -> usize {
        self.0.trie.as_ref().map_or(0, HashTrieMap::size)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, key: &Atomic) -> Option<&Sequence> {
        self.0
            .trie
            .as_ref()?
            .get(&SameKey(key.clone()))
            .map(|(_, value)| value)
    }

    /// The value of a string key.
    pub fn field(&self, name: &str) -> Option<&Sequence> {
        self.get(&name.into())
    }

    /// Sets a key's value, and tells whether the key is new.
    pub fn insert(&mut self, key: impl Into<Atomic>, value: impl Into<Sequence>) -> bool {
        let entries = Rc::make_mut(&mut self.0);
        let trie = entries.trie.get_or_insert_with(HashTrieMap::new);
        let key = SameKey(key.into());
        let known = trie.get(&key).map(|(serial, _)| *serial);
        trie.insert_mut(key, (known.unwrap_or(entries.next_serial), value.into()));
        entries.next_serial += 1;
        known.is_none()
    }

    pub fn remove(&mut self, key: &Atomic) {
        if let Some(trie) = &mut Rc::make_mut(&mut self.0).trie {
            trie.remove_mut(&SameKey(key.clone()));
        }
    }

    /// The entries, in the order in which their keys were added.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Atomic, &Sequence)> {
        let mut entries: Vec<_> = self.0.trie.iter().flatten().collect();
        entries.sort_unstable_by_key(|(_, (serial, _))| *serial);
        entries.into_iter().map(|(key, (_, value))| (&key.0, value))
    }
}

impl fmt::Debug for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "map of {}", self.len())
    }
}
