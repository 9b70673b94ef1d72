//! Whatever the text, the engine gives a result or an error, and an error in a query's text says where.

use std::cell::Cell;
use std::rc::Rc;

use fastrand::Rng;
use vdb_xdm::{Error, limits};

use crate::language::SAMPLES;
use crate::run;

const FRAGMENTS: &str = "( ) [ ] { } < > </ /> <? ?> <!-- --> (: :) (# #) ``[ ]`` `{ }` ' \" & &#x; &#0; ; : :: := $ @ * ? ! # % . .. / // , | || \
    => Q{ é \u{1F600} \0 \r 0 1e 99999999999999999999 for in return declare function map attribute xmlns as node() last()";

/// Ends a mutant that would run for long.
struct Allowance(Cell<u32>);

impl limits::Guard for Allowance {
    fn check(&self, extra_bytes: usize) -> vdb_xdm::Result<()> {
        let left = self
            .0
            .get()
            .checked_sub(1)
            .filter(|_| extra_bytes < 1 << 20);
        left.map(|left| self.0.set(left))
            .ok_or_else(|| Error::limit("stopped"))
    }
}

/// Splits before and after each word.
fn pieces(text: &str) -> Vec<&str> {
    let words = text
        .as_bytes()
        .chunk_by(|a, b| (a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric()) || !b.is_ascii());
    words.map(|bytes| str::from_utf8(bytes).unwrap()).collect()
}

fn mutant(rng: &mut Rng) -> String {
    let sample = |rng: &mut Rng| pieces(rng.choice(SAMPLES).unwrap().0);
    let mut text = sample(rng);
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..=text.len());
        let cut = at..text.len().min(at + rng.usize(..3));
        match rng.u8(..4) {
            0 => drop(text.drain(cut)),
            1 => drop(text.splice(cut, rng.choice(FRAGMENTS.split(' ').collect::<Vec<_>>()))),
            2 => text.truncate(at),
            _ => {
                let other = sample(rng);
                let from = rng.usize(..other.len());
                text.splice(cut, other[from..].iter().copied().take(rng.usize(..12)));
            }
        }
    }
    text.concat()
}

#[test]
fn mutated_queries_never_panic() {
    let mut rng = Rng::with_seed(2);
    let mut answered = 0;
    for _ in 0..30_000 {
        let text = mutant(&mut rng);
        let _limits = limits::install(Rc::new(Allowance(Cell::new(640))));
        match std::panic::catch_unwind(|| run(&text)) {
            Ok(Ok(_)) => answered += 1,
            Ok(Err(error)) => assert!(
                !error.is("XPST0003") || error.location.is_some(),
                "{text:?}: {error}"
            ),
            Err(_) => panic!("{text:?}"),
        }
    }
    assert!(answered > 1000, "{answered}");
}
