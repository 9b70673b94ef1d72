//! The names that one tree uses.

use std::cell::Cell;

use foldhash::HashMap;

use super::NAME_SHIFT;
use crate::{Error, QName, Result, Str};

/// Up to so many names are found by scanning, which spares small trees a hash table.
const SCAN_LIMIT: usize = 24;
const MAX_NAMES: usize = (1 << (32 - NAME_SHIFT)) - 1;

thread_local! {
    static LAST_SERIAL: Cell<u64> = const { Cell::new(0) };
}

/// Numbers names from 1. The same name under another prefix gets another number.
pub(super) struct NameTable {
    serial: u64,
    names: Vec<QName>,
    large: Option<Box<Lookup>>,
    has_synonyms: bool,
}

#[derive(Default)]
struct Lookup {
    first: HashMap<QName, u32>,
    synonyms: HashMap<(QName, Str), u32>,
}

impl NameTable {
    pub fn new() -> Self {
        LAST_SERIAL.set(LAST_SERIAL.get() + 1);
        Self {
            serial: LAST_SERIAL.get(),
            names: Vec::new(),
            large: None,
            has_synonyms: false,
        }
    }

    #[inline]
    pub fn serial(&self) -> u64 {
        self.serial
    }

    pub fn len(&self) -> usize {
        self.names.len()
    }

    /// Whether some name occurs with two prefixes, so that numbers do not decide equality.
    #[inline]
    pub fn has_synonyms(&self) -> bool {
        self.has_synonyms
    }

    #[inline]
    pub fn get(&self, number: u32) -> Option<&QName> {
        self.names.get((number as usize).wrapping_sub(1))
    }

    /// A number of the name, whatever its prefix, or 0. Only for a finished tree.
    #[inline]
    pub fn find(&self, name: &QName) -> u32 {
        let (serial, number) = name.memo().get();
        if serial == self.serial {
            return number;
        }
        let number = self.first_number(name).unwrap_or(0);
        name.memo().set((self.serial, number));
        number
    }

    fn first_number(&self, name: &QName) -> Option<u32> {
        match &self.large {
            Some(lookup) => lookup.first.get(name).copied(),
            None => self
                .names
                .iter()
                .position(|known| known == name)
                .map(|at| at as u32 + 1),
        }
    }

    #[inline]
    pub fn intern(&mut self, name: &QName) -> Result<u32> {
        let (serial, number) = name.memo().get();
        if serial == self.serial {
            return Ok(number);
        }
        let number = self.look_up_or_add(name)?;
        name.memo().set((self.serial, number));
        Ok(number)
    }

    fn look_up_or_add(&mut self, name: &QName) -> Result<u32> {
        let next = self.names.len() as u32 + 1;
        let number = match self.first_number(name) {
            Some(first) if self.names[first as usize - 1].prefix() == name.prefix() => first,
            Some(_) => {
                self.has_synonyms = true;
                let key = (name.clone(), name.prefix().clone());
                *self.lookup().synonyms.entry(key).or_insert(next)
            }
            None => {
                if self.large.is_some() || self.names.len() >= SCAN_LIMIT {
                    self.lookup().first.insert(name.clone(), next);
                }
                next
            }
        };
        if number == next {
            if self.names.len() >= MAX_NAMES {
                return Err(Error::limit(format!(
                    "a tree cannot use more than {MAX_NAMES} names"
                )));
            }
            self.names.push(name.clone());
        }
        Ok(number)
    }

    fn lookup(&mut self) -> &mut Lookup {
        self.large.get_or_insert_with(|| {
            let first = self.names.iter().cloned().zip(1..).collect();
            Box::new(Lookup {
                first,
                ..Lookup::default()
            })
        })
    }
}
