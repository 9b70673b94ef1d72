//! How alike two records are: cosines of their sets of terms, in which rare terms weigh more.
//!
//! The terms are the runs of three bytes in each word, and model numbers as wholes.

use crate::records::{MAX_COLUMNS, Records, hash, is_code, mix, words};
use crate::{POLL_EVERY, Poll};

const TERM_BITS: u32 = 18;
/// Terms are weighed on at most this many records of each table.
const WEIGHING_SAMPLE: usize = 20_000;
/// A model number counts this many times as much as a run that is as rare.
const CODE_WEIGHT: f32 = 2.0;

#[derive(Clone, Copy, Default)]
struct Term {
    /// The square of its inverse document frequency.
    weight: f32,
    /// A bit for each column that has the term, in the fixed record.
    fixed: u32,
    /// The same for the record being read; zero between calls.
    read: u32,
}

/// The similarities of a pair, each from 0 to 1.
pub(crate) struct Likeness {
    /// Of the records as wholes, so that a value in the wrong column still counts.
    pub(crate) whole: f32,
    /// Each column's part of `whole`.
    pub(crate) parts: [f32; MAX_COLUMNS],
    /// Of each column that has a value on both sides.
    pub(crate) columns: [Option<f32>; MAX_COLUMNS],
}

/// Compares one fixed record with several others.
pub(crate) struct Comparer {
    terms: Vec<Term>,
    fixed_terms: Vec<u32>,
    read_terms: Vec<u32>,
    fixed_lengths: [f32; MAX_COLUMNS],
    fixed_length: f32,
}

/// Calls `visit` with each term of a value. The lower half of the terms are runs, the upper half codes.
#[inline]
fn each_term(value: &[u8], mut visit: impl FnMut(u32)) {
    let run = |window: u32| (window & 0xff_ffff).wrapping_mul(0x9e37_79b1) >> (33 - TERM_BITS);
    for word in words(value) {
        let mut window = u32::from(word[0]);
        for &byte in &word[1..] {
            window = window << 8 | u32::from(byte);
            visit(run(window));
        }
        visit(run(window << 8));
        if is_code(word) {
            visit((mix(hash(1, word), 0) >> (65 - TERM_BITS)) as u32 | 1 << (TERM_BITS - 1));
        }
    }
}

impl Comparer {
    pub(crate) fn new(a: &Records, b: &Records, poll: Poll) -> Self {
        let mut terms = vec![Term::default(); 1 << TERM_BITS];
        let mut sampled = 0;
        for records in [a, b] {
            for record in (0..records.len()).step_by(records.len().div_ceil(WEIGHING_SAMPLE).max(1))
            {
                sampled += 1;
                if (sampled as usize).is_multiple_of(POLL_EVERY) {
                    poll();
                }
                for value in records.values(record) {
                    each_term(value, |term| {
                        let term = &mut terms[term as usize];
                        term.weight += f32::from(term.read != sampled);
                        term.read = sampled;
                    });
                }
            }
        }
        let idf = |count: f32| (1.0 + sampled as f32 / count).ln().powi(2);
        let rarest = idf(2.0);
        for (i, term) in terms.iter_mut().enumerate() {
            // A term in one record is most often a typing error, and no stronger than a shared one.
            let weight = if term.weight <= 2.0 {
                rarest
            } else {
                idf(term.weight)
            };
            let boost = if i >> (TERM_BITS - 1) == 1 {
                CODE_WEIGHT
            } else {
                1.0
            };
            *term = Term {
                weight: weight * boost,
                fixed: 0,
                read: 0,
            };
        }
        Self {
            terms,
            fixed_terms: Vec::new(),
            read_terms: Vec::new(),
            fixed_lengths: [0.0; MAX_COLUMNS],
            fixed_length: 0.0,
        }
    }

    pub(crate) fn fix(&mut self, records: &Records, record: usize) {
        for term in self.fixed_terms.drain(..) {
            self.terms[term as usize].fixed = 0;
        }
        self.fixed_length = 0.0;
        for (column, value) in records.values(record).enumerate() {
            let mut length = 0.0;
            each_term(value, |id| {
                let term = &mut self.terms[id as usize];
                if term.fixed == 0 {
                    self.fixed_terms.push(id);
                    self.fixed_length += term.weight;
                }
                if term.fixed & 1 << column == 0 {
                    length += term.weight;
                }
                term.fixed |= 1 << column;
            });
            self.fixed_lengths[column] = length;
        }
    }

    pub(crate) fn compare(&mut self, records: &Records, record: usize) -> Likeness {
        let mut likeness = Likeness {
            whole: 0.0,
            parts: [0.0; MAX_COLUMNS],
            columns: [None; MAX_COLUMNS],
        };
        let mut whole_length = 0.0;
        for (column, value) in records.values(record).enumerate() {
            let bit = 1 << column;
            let (mut length, mut shared, mut part) = (0.0, 0.0, 0.0);
            each_term(value, |id| {
                let term = &mut self.terms[id as usize];
                if term.read & bit == 0 {
                    length += term.weight;
                    shared += if term.fixed & bit != 0 {
                        term.weight
                    } else {
                        0.0
                    };
                    if term.read == 0 {
                        self.read_terms.push(id);
                        whole_length += term.weight;
                        part += if term.fixed != 0 { term.weight } else { 0.0 };
                    }
                    term.read |= bit;
                }
            });
            let lengths = length * self.fixed_lengths[column];
            likeness.columns[column] = (lengths > 0.0).then(|| shared / lengths.sqrt());
            likeness.parts[column] = part;
        }
        for term in self.read_terms.drain(..) {
            self.terms[term as usize].read = 0;
        }
        let scale = (whole_length * self.fixed_length)
            .sqrt()
            .max(f32::MIN_POSITIVE);
        for part in &mut likeness.parts[..records.columns()] {
            *part /= scale;
            likeness.whole += *part;
        }
        likeness
    }
}
