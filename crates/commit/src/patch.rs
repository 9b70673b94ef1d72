//! How the log holds a change to a file: as byte ranges, so that replay gives the very same hash.

use memchr::memmem;
use vdb_model::Result;

use crate::record::{VERSION, damaged, take, take_versioned};

/// Equal runs of this length are taken to be the same place in both files.
const ANCHOR: usize = 24;
/// How far a search for the next such place reaches at first. It doubles until one is found.
const FIRST_REACH: usize = 64;

/// The hash by which the log knows a file's content.
pub fn hash(content: &[u8]) -> u128 {
    xxhash_rust::xxh3::xxh3_128(content)
}

/// What turns `before` into `after`: the version, then (bytes to keep, to drop, to add) in turn.
pub fn between(mut before: &[u8], mut after: &[u8]) -> Vec<u8> {
    let mut patch = vec![VERSION];
    loop {
        let kept = common_prefix(before, after);
        (before, after) = (&before[kept..], &after[kept..]);
        let (dropped, added) = next_anchor(before, after);
        postcard::to_io(&(kept, dropped, added), &mut patch).expect("a vector takes any numbers");
        patch.extend_from_slice(&after[..added]);
        (before, after) = (&before[dropped..], &after[added..]);
        if before.is_empty() && after.is_empty() {
            return patch;
        }
    }
}

fn common_prefix(a: &[u8], b: &[u8]) -> usize {
    const BLOCK: usize = 256;
    let blocks = a.chunks_exact(BLOCK).zip(b.chunks_exact(BLOCK));
    let whole = blocks.take_while(|(a, b)| a == b).count() * BLOCK;
    let rest = a[whole..].iter().zip(&b[whole..]);
    whole + rest.take_while(|(a, b)| a == b).count()
}

/// A near pair of offsets at which both sides agree again, or else their ends. The work is linear
/// in the distance: each round tries a fixed number of places.
fn next_anchor(before: &[u8], after: &[u8]) -> (usize, usize) {
    const TRIES: usize = 16;
    let mut reach = FIRST_REACH;
    while reach / 2 < before.len().max(after.len()) {
        let window = &before[..before.len().min(reach + ANCHOR)];
        let places = (0..reach).step_by(reach / TRIES);
        let found = places.filter_map(|at| {
            let anchor = after.get(at..at + ANCHOR)?;
            Some((memmem::find(window, anchor)?, at))
        });
        if let Some(nearest) = found.min_by_key(|&(old, new)| old + new) {
            return nearest;
        }
        reach *= 2;
    }
    (before.len(), after.len())
}

/// Applies a patch to the content that it was made from.
pub fn apply(mut before: &[u8], mut patch: &[u8]) -> Result<Vec<u8>> {
    let mut after = Vec::with_capacity(before.len());
    take_versioned::<()>(&mut patch, VERSION)?;
    while !patch.is_empty() {
        let (kept, dropped, added): (usize, usize, usize) = take(&mut patch)?;
        after.extend_from_slice(before.split_off(..kept).ok_or_else(damaged)?);
        before.split_off(..dropped).ok_or_else(damaged)?;
        after.extend_from_slice(patch.split_off(..added).ok_or_else(damaged)?);
    }
    Ok(after)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn document(edit: impl Fn(usize) -> Option<String>) -> Vec<u8> {
        let row = |id| edit(id).unwrap_or(format!("<row id='{id}'><n>{}</n></row>\n", id * 7));
        (0..2000).map(row).collect::<String>().into_bytes()
    }

    #[test]
    fn scattered_edits_make_a_small_patch() {
        let before = document(|_| None);
        let after = document(|id| match id {
            3 => Some("<row id='3'><n>changed</n></row>\n".into()),
            700..720 => Some(String::new()),
            1990 => Some("<new/>".repeat(20)),
            _ => None,
        });
        let patch = between(&before, &after);
        assert!(patch.len() < 1000, "{} bytes", patch.len());
        assert_eq!(apply(&before, &patch).unwrap(), after);
    }

    #[test]
    fn any_two_contents_round_trip() {
        let mut contents = vec![vec![], b"a".to_vec(), vec![b'a'; 500], vec![b'b'; 90]];
        for step in [1, 2, 13, 400] {
            contents.push(document(|id| (id % step == 0).then(|| "x".repeat(id % 50))));
        }
        for before in &contents {
            for after in &contents {
                assert_eq!(&apply(before, &between(before, after)).unwrap(), after);
            }
        }
    }

    #[test]
    fn a_patch_for_a_longer_file_is_refused() {
        assert!(apply(b"ab", &between(b"abcdef", b"abcdeg")).is_err());
    }
}
