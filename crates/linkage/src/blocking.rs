//! Finds the few records worth comparing with a given one, at a cost that does not grow with the tables.
//!
//! An inverted index maps keys to the records that have them. Keys are words, parts of words (which
//! survive a typing error) and pairs of words (for records that have no rare word).

use crate::records::{Records, hash, is_code, mix, words};
use crate::{POLL_EVERY, Poll};

/// Index entries read for one record, rarest keys first.
const READ_BUDGET: usize = 400;
/// A word in more records than this says too little alone, and is paired with others.
const COMMON: u32 = 40;
/// How many of a record's common words are paired.
const PAIRED_WORDS: usize = 5;
/// The length of a part of a word.
const PART: usize = 4;

/// The keys of records, as slots of a hash table. A collision only adds a candidate.
struct Keys {
    shift: u32,
    /// How often the words of each slot occur in the indexed table.
    word_counts: Vec<u32>,
    common: Vec<(u32, u64)>,
    /// The last record's slots, and whether each is for a whole word or a pair.
    slots: Vec<(u32, bool)>,
}

impl Keys {
    fn slot(&self, key: u64) -> usize {
        (mix(key, 0) >> self.shift) as usize
    }

    fn read(&mut self, records: &Records, record: usize) {
        self.slots.clear();
        self.common.clear();
        let seed = seed(records, record);
        for word in records.values(record).flat_map(words) {
            let key = hash(seed, word);
            let slot = self.slot(key);
            self.slots.push((slot as u32, true));
            if self.word_counts[slot] > COMMON {
                self.common.push((self.word_counts[slot], key));
            }
            if word.len() >= PART {
                let is_model = is_code(word) && !word.iter().all(u8::is_ascii_digit);
                // Other scripts take two or more bytes a letter; numbers have few symbols.
                let length = if word[0].is_ascii_alphabetic() || is_model {
                    PART
                } else {
                    (word.len() - 1).min(PART + 2)
                };
                let step = if is_model {
                    1
                } else {
                    (word.len() - length).max(1)
                };
                for part in word.windows(length).step_by(step) {
                    self.slots
                        .push((self.slot(hash(!seed, part)) as u32, false));
                }
            }
        }
        self.common.sort_unstable();
        self.common.dedup();
        self.common.truncate(PAIRED_WORDS);
        for (i, &(_, first)) in self.common.iter().enumerate() {
            for &(_, second) in &self.common[..i] {
                self.slots
                    .push((self.slot(mix(first.rotate_left(17), second)) as u32, true));
            }
        }
    }
}

fn seed(records: &Records, record: usize) -> u64 {
    mix(0x51ed_270b, u64::from(records.group(record)))
}

pub(crate) struct Index<'a> {
    records: &'a Records,
    keys: Keys,
    /// The records of slot `s` are `entries[starts[s]..starts[s + 1]]`.
    starts: Vec<u32>,
    entries: Vec<u32>,
    /// The weight of the keys that each record shares with the current one; zero between calls.
    votes: Vec<f32>,
    lists: Vec<(u32, u32, bool)>,
    found: Vec<(f32, u32)>,
}

impl<'a> Index<'a> {
    pub(crate) fn new(records: &'a Records, poll: Poll) -> Self {
        let bits = (records.bytes().max(1).ilog2() + 1).clamp(12, 24);
        let mut keys = Keys {
            shift: 64 - bits,
            word_counts: vec![0; 1 << bits],
            common: Vec::new(),
            slots: Vec::new(),
        };
        let all = || {
            (0..records.len()).inspect(|record| {
                if record % POLL_EVERY == 0 {
                    poll()
                }
            })
        };
        for record in all() {
            for word in records.values(record).flat_map(words) {
                let slot = keys.slot(hash(seed(records, record), word));
                keys.word_counts[slot] += 1;
            }
        }
        let mut each_entry = |visit: &mut dyn FnMut(usize, u32)| {
            for record in all() {
                keys.read(records, record);
                keys.slots.sort_unstable_by_key(|&(slot, _)| slot);
                keys.slots.dedup_by_key(|&mut (slot, _)| slot);
                keys.slots
                    .iter()
                    .for_each(|&(slot, _)| visit(slot as usize, record as u32));
            }
        };
        let mut starts = vec![0u32; (1 << bits) + 1];
        each_entry(&mut |slot, _| starts[slot] += 1);
        let mut total = 0;
        for start in &mut starts {
            total += *start;
            *start = total;
        }
        let mut entries = vec![0; total as usize];
        each_entry(&mut |slot, record| {
            starts[slot] -= 1;
            entries[starts[slot] as usize] = record;
        });
        Self {
            records,
            keys,
            starts,
            entries,
            votes: vec![0.0; records.len()],
            lists: Vec::new(),
            found: Vec::new(),
        }
    }

    /// The `count` records that share the most with `record`, and any others whose votes come to
    /// `close` times the best.
    pub(crate) fn candidates(
        &mut self,
        probes: &Records,
        record: usize,
        count: usize,
        close: f32,
    ) -> impl Iterator<Item = usize> {
        self.keys.read(probes, record);
        self.lists.clear();
        for &(slot, whole) in &self.keys.slots {
            let (start, end) = (self.starts[slot as usize], self.starts[slot as usize + 1]);
            if end > start {
                self.lists.push((end - start, start, whole));
            }
        }
        self.lists.sort_unstable();
        self.lists.dedup();
        self.found.clear();
        let mut budget = READ_BUDGET;
        for &(length, start, whole) in &self.lists {
            if length as usize > budget && budget < READ_BUDGET {
                break;
            }
            let weight = (1.0 + self.records.len() as f32 / length as f32).ln()
                * if whole { 1.0 } else { 0.5 };
            let list = &self.entries[start as usize..][..length as usize];
            // Records whose rarest key is this common each read another stretch of its list.
            let read = list.len().min(budget);
            for &other in &list[record % (list.len() - read + 1)..][..read] {
                let votes = &mut self.votes[other as usize];
                if *votes == 0.0 {
                    self.found.push((0.0, other));
                }
                *votes += weight;
            }
            budget -= read;
        }
        let mut best = 0.0f32;
        for (votes, other) in &mut self.found {
            *votes = std::mem::take(&mut self.votes[*other as usize]);
            best = best.max(*votes);
        }
        let count = count.max(
            self.found
                .iter()
                .filter(|(votes, _)| *votes >= close * best)
                .count(),
        );
        if self.found.len() > count {
            self.found
                .select_nth_unstable_by(count, |x, y| y.0.total_cmp(&x.0));
            self.found.truncate(count);
        }
        let (records, group) = (self.records, probes.group(record));
        self.found
            .iter()
            .map(|&(_, other)| other as usize)
            .filter(move |&other| records.group(other) == group)
    }
}
