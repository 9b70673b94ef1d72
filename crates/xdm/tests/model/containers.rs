use std::rc::Rc;

use vdb_xdm::{Array, Atomic, Error, Item, Map, Result, Sequence, limits};

fn integers(sequence: &Sequence) -> Vec<i64> {
    sequence
        .iter()
        .map(|item| item.as_atomic().unwrap().as_i64().unwrap())
        .collect()
}

#[test]
fn an_item_is_three_words() {
    assert_eq!(size_of::<Item>(), 24);
    assert_eq!(size_of::<Sequence>(), 24);
}

#[test]
fn sequences_behave_as_vectors_and_never_change_their_copies() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut pool = vec![
        (Sequence::empty(), vec![]),
        (Sequence::range(3, 6).unwrap(), vec![3, 4, 5, 6]),
    ];
    for step in 0..500 {
        let (mut sequence, mut model) = pool[random.usize(..pool.len())].clone();
        let (other, other_model) = pool[random.usize(..pool.len())].clone();
        let start = random.usize(..=model.len());
        let range = start..random.usize(start..=model.len());
        (sequence, model) = (sequence.slice(range.clone()), model[range].to_vec());
        if random.bool() {
            sequence.append(other).unwrap();
            sequence.push(step).unwrap();
            model.extend(other_model.into_iter().chain([step]));
        }
        pool.push((sequence, model));
    }
    for (sequence, model) in &pool {
        assert_eq!(&integers(sequence), model);
    }
}

struct Megabyte;

impl limits::Guard for Megabyte {
    fn check(&self, extra_bytes: usize) -> Result<()> {
        if extra_bytes > 1 << 20 {
            Err(Error::limit("over budget"))
        } else {
            Ok(())
        }
    }
}

#[test]
fn a_huge_range_is_free_until_it_is_copied() {
    let mut range = Sequence::range(1, i64::MAX).unwrap();
    assert_eq!(integers(&range.slice(5..7)), [6, 7]);
    assert!(range.push(0).unwrap_err().fatal);
    let _guard = limits::install(Rc::new(Megabyte));
    assert_eq!(
        Sequence::range(1, 100_000)
            .unwrap()
            .into_vec()
            .unwrap_err()
            .message,
        "over budget"
    );
}

#[test]
fn deep_nesting_is_refused_when_walked_and_dropped_without_recursion() {
    let nested = (0..200_000).fold(Sequence::empty(), |inner, level| {
        let mut map = Map::new();
        map.insert(level, inner);
        Array::from_iter([map.into()]).into()
    });
    drop(nested);
    let arrays = (0..100_000).fold(Sequence::empty(), |inner, _| {
        Array::from_iter([inner]).into()
    });
    assert!(arrays.atomized().unwrap_err().is("XPDY0130"));
}

#[test]
fn maps_keep_their_order_and_compare_keys_exactly() {
    let mut map = Map::new();
    let keys: [Atomic; 4] = [
        "b".into(),
        1.into(),
        f64::NAN.into(),
        9_007_199_254_740_993_i64.into(),
    ];
    assert!(keys.iter().all(|key| map.insert(key.clone(), 0)));
    let before = map.clone();
    assert!(!map.insert(1.0, 5));
    assert!(!map.insert(f32::NAN, 6));
    assert!(map.insert(9_007_199_254_740_992.0, 7));
    let values = |map: &Map| {
        map.iter()
            .flat_map(|(_, value)| integers(value))
            .collect::<Vec<_>>()
    };
    assert_eq!(values(&map), [0, 5, 6, 0, 7]);
    assert_eq!(values(&before), [0; 4]);
}

#[test]
fn a_growing_map_keeps_its_order() {
    let mut map = Map::new();
    (0..50).rev().for_each(|key| assert!(map.insert(key, key)));
    assert!(!map.insert(49.0, 49));
    map.remove(&Atomic::Decimal(0, 2));
    assert!(
        map.iter()
            .flat_map(|(_, value)| integers(value))
            .eq((1..50).rev())
    );
}

#[test]
fn appending_to_a_slice_leaves_the_array_alone() {
    let whole = Array::from_iter((1..=3).map(Sequence::from));
    let changed = whole.slice(1..2).append(9.into());
    let members = |array: &Array| array.iter().flat_map(integers).collect::<Vec<_>>();
    assert_eq!(members(&changed), [2, 9]);
    assert_eq!(members(&whole), [1, 2, 3]);
    assert!(changed.get(3).unwrap_err().is("FOAY0001"));
}
