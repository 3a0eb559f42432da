//! msgpack for unit tests: from and to JSON, and made at random.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

pub fn from_json(value: &serde_json::Value) -> Vec<u8> {
    rmp_serde::to_vec(value).unwrap()
}

pub fn to_json(packed: &[u8]) -> serde_json::Value {
    rmp_serde::from_slice(packed).unwrap()
}

/// The settings of a property test that tries the same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(0x5a17), failure_persistence: None, ..Config::default() }
}

/// Any packed value: each marker, lengths written wider than they need be, invalid UTF-8, keys of any type.
pub fn any_value() -> impl Strategy<Value = Vec<u8>> {
    let fixed = |markers: &'static [u8], size: usize| {
        (proptest::sample::select(markers), vec(any::<u8>(), size))
            .prop_map(|(marker, payload)| [vec![marker], payload].concat())
    };
    let sized = (0..9usize, vec(any::<u8>(), 0..40), any::<u8>()).prop_map(|(form, payload, code)| {
        let marker = [0xc4, 0xc5, 0xc6, 0xd9, 0xda, 0xdb, 0xc7, 0xc8, 0xc9][form];
        let code = if form >= 6 { vec![code] } else { vec![] };
        [head(marker, 1 << (form % 3), payload.len()), code, payload].concat()
    });
    let leaf = prop_oneof![
        prop_oneof![0..=0x7fu8, 0xe0..=0xffu8, Just(0xc0), Just(0xc2), Just(0xc3)]
            .prop_map(|byte| vec![byte]),
        vec(any::<u8>(), 0..32).prop_map(|text| [vec![0xa0 | text.len() as u8], text].concat()),
        prop_oneof![fixed(&[0xcc, 0xd0], 1), fixed(&[0xcd, 0xd1, 0xd4], 2), fixed(&[0xca, 0xce, 0xd2], 4)],
        prop_oneof![fixed(&[0xd5], 3), fixed(&[0xd6], 5), fixed(&[0xd7], 9), fixed(&[0xd8], 17)],
        fixed(&[0xcb, 0xcf, 0xd3], 8),
        sized,
    ];
    leaf.prop_recursive(4, 40, 6, |inner| {
        (0..6usize, vec(inner, 0..7)).prop_map(|(form, mut values)| {
            let per_entry = 1 + form / 3;
            let count = values.len() / per_entry;
            values.truncate(count * per_entry);
            let marker = [0x90 | count as u8, 0xdc, 0xdd, 0x80 | count as u8, 0xde, 0xdf][form];
            [head(marker, form % 3 * 2, count), values.concat()].concat()
        })
    })
}

fn head(marker: u8, width: usize, length: usize) -> Vec<u8> {
    [&[marker], &(length as u32).to_be_bytes()[4 - width..]].concat()
}
