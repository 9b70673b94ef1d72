//! Maps.

use std::fmt;
use std::rc::Rc;

use foldhash::fast::RandomState;
use rpds::HashTrieMap;

use crate::key::{SameKey, is_same_key};
use crate::{Atomic, Sequence, limits};

/// A map with more entries is a trie.
const SCAN_LIMIT: usize = 8;

/// A map whose changed copies share their entries. It keeps the order in which keys were added.
#[derive(Clone, Default)]
pub struct Map(Rc<Store>);

#[derive(Clone, Default)]
struct Store(Entries);

#[derive(Clone)]
enum Entries {
    Few(Vec<(Atomic, Sequence)>),
    /// Each value comes with the serial number of its key.
    Many {
        trie: HashTrieMap<SameKey, (u64, Sequence), archery::RcK, RandomState>,
        next_serial: u64,
    },
}

impl Default for Entries {
    fn default() -> Self {
        Self::Few(Vec::new())
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        limits::drop_flat(std::mem::take(&mut self.0));
    }
}

impl Map {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn len(&self) -> usize {
        match &self.0.0 {
            Entries::Few(entries) => entries.len(),
            Entries::Many { trie, .. } => trie.size(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, key: &Atomic) -> Option<&Sequence> {
        match &self.0.0 {
            Entries::Few(entries) => entries
                .iter()
                .find(|(known, _)| is_same_key(known, key))
                .map(|(_, value)| value),
            Entries::Many { trie, .. } => trie.get(&SameKey(key.clone())).map(|(_, value)| value),
        }
    }

    /// The value of a string key.
    pub fn field(&self, name: &str) -> Option<&Sequence> {
        self.get(&name.into())
    }

    /// Sets a key's value, and tells whether the key is new.
    pub fn insert(&mut self, key: impl Into<Atomic>, value: impl Into<Sequence>) -> bool {
        Rc::make_mut(&mut self.0).0.insert(key.into(), value.into())
    }

    pub fn remove(&mut self, key: &Atomic) {
        match &mut Rc::make_mut(&mut self.0).0 {
            Entries::Few(entries) => entries.retain(|(known, _)| !is_same_key(known, key)),
            Entries::Many { trie, .. } => drop(trie.remove_mut(&SameKey(key.clone()))),
        }
    }

    /// The entries, in the order in which their keys were added.
    pub fn iter(&self) -> impl Iterator<Item = (&Atomic, &Sequence)> {
        let (few, mut many): (&[_], Vec<_>) = match &self.0.0 {
            Entries::Few(entries) => (entries, Vec::new()),
            Entries::Many { trie, .. } => (
                &[],
                trie.iter()
                    .map(|(key, (serial, value))| (*serial, &key.0, value))
                    .collect(),
            ),
        };
        many.sort_unstable_by_key(|(serial, ..)| *serial);
        few.iter()
            .map(|(key, value)| (key, value))
            .chain(many.into_iter().map(|(_, key, value)| (key, value)))
    }
}

impl Entries {
    fn insert(&mut self, key: Atomic, value: Sequence) -> bool {
        match self {
            Self::Few(entries) => {
                if let Some(entry) = entries
                    .iter_mut()
                    .find(|(known, _)| is_same_key(known, &key))
                {
                    *entry = (key, value);
                    return false;
                }
                entries.push((key, value));
                if entries.len() > SCAN_LIMIT {
                    let entries = std::mem::take(entries);
                    let trie = HashTrieMap::new_with_hasher_and_ptr_kind(RandomState::default());
                    *self = Self::Many {
                        trie,
                        next_serial: 0,
                    };
                    for (key, value) in entries {
                        self.insert(key, value);
                    }
                }
                true
            }
            Self::Many { trie, next_serial } => {
                let key = SameKey(key);
                let known = trie.get(&key).map(|(serial, _)| *serial);
                trie.insert_mut(key, (known.unwrap_or(*next_serial), value));
                *next_serial += 1;
                known.is_none()
            }
        }
    }
}

impl fmt::Debug for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "map of {}", self.len())
    }
}
