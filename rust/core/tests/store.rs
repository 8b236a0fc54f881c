//! The cache's store gives what was put, or nothing.
#![cfg(unix)]

use std::os::unix::fs::FileExt;

use croupier_core::store::{Key, Store, key_of};
use proptest::prelude::*;
use tempfile::NamedTempFile;

fn key(number: usize) -> Key {
    key_of(b"test", &number.to_le_bytes())
}

fn value(number: usize) -> Vec<u8> {
    (0..number * 37 % 2500).map(|at| (at + number).to_le_bytes()[0]).collect()
}

fn get(store: &Store, number: usize) -> Option<Vec<u8>> {
    let entry = store.find(key(number))?;
    let mut out = vec![0; entry.size()];
    store.read(&entry, &mut out).then_some(out)
}

fn put(store: &Store, number: usize) -> bool {
    let value = value(number);
    let parts: [_; 2] = value.split_at(value.len() / 3).into();
    store.put(key(number), &parts).unwrap()
}

#[test]
fn a_full_store_keeps_what_it_has_within_its_budget() {
    let file = NamedTempFile::new().unwrap();
    let store = Store::open(file.path(), 50_000).unwrap();
    let are_kept: Vec<_> = (0..200).map(|number| put(&store, number)).collect();
    assert!((49_000..=50_000).contains(&store.size().unwrap()));
    let again = Store::open(file.path(), 50_000).unwrap();
    for (number, is_kept) in are_kept.into_iter().enumerate() {
        assert_eq!(get(&again, number), is_kept.then(|| value(number)));
    }
}

#[test]
fn writers_at_once_lose_nothing() {
    let file = NamedTempFile::new().unwrap();
    let open = || Store::open(file.path(), 1 << 22).unwrap();
    let shared = open();
    std::thread::scope(|scope| {
        for writer in 0..4 {
            let (own, shared) = (open(), &shared);
            scope.spawn(move || {
                for number in (writer..800).step_by(4) {
                    assert!(put(if writer < 2 { &own } else { shared }, number));
                }
            });
        }
    });
    assert!((0..800).all(|number| get(&shared, number) == Some(value(number))));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: prop::test_runner::RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damage_gives_no_wrong_value(
        damage in prop::collection::vec((0..20_000_u64, any::<[u8; 3]>()), 0..60),
        len in 0..40_000_u64,
    ) {
        let file = NamedTempFile::new().unwrap();
        let before = Store::open(file.path(), 1 << 16).unwrap();
        prop_assert!((0..30).all(|number| put(&before, number)));
        for (at, bytes) in damage {
            file.as_file().write_all_at(&bytes, at).unwrap();
        }
        file.as_file().set_len(len).unwrap();
        for store in [before, Store::open(file.path(), 1 << 16).unwrap()] {
            for number in 0..30 {
                prop_assert!(get(&store, number).is_none_or(|found| found == value(number)));
            }
        }
        let after = Store::open(file.path(), 1 << 16).unwrap();
        prop_assert!(put(&after, 7));
        prop_assert_eq!(get(&after, 7), Some(value(7)));
    }
}
