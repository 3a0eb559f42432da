use proptest::prelude::*;
use serde_json::json;

use super::testing::{any_value, from_json, seeded, to_json};
use super::*;

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_value_is_read_as_another_decoder_reads_it(packed in any_value()) {
        let mut rest = &packed[..];
        let theirs = rmpv::decode::read_value(&mut rest).unwrap();
        prop_assert!(rest.is_empty());
        let ours = Value::parse(&packed).unwrap();
        prop_assert_eq!(ours.as_i64(), theirs.as_i64());
        prop_assert_eq!(ours.as_bool(), theirs.as_bool());
        prop_assert_eq!(ours.as_bytes(), theirs.as_slice());
        prop_assert_eq!(ours.as_ext(), theirs.as_ext());
        prop_assert_eq!(ours.items().count(), theirs.as_array().map_or(0, Vec::len));
        prop_assert_eq!(ours.entries().count(), theirs.as_map().map_or(0, Vec::len));
    }

    #[test]
    fn every_proper_prefix_of_a_value_is_truncated(packed in any_value()) {
        for end in 0..packed.len() {
            prop_assert_eq!(value_len(&packed[..end]), Err(Malformed::Truncated));
        }
    }
}

#[test]
fn nesting_is_refused_one_level_past_the_limit() {
    let map_of_depth = |depth| [&b"\x81\xa1k"[..], &vec![0x91; depth - 1], &[0xc0]].concat();
    assert!(Fields::scan(&map_of_depth(MAX_DEPTH)).is_ok());
    assert!(Value::parse(&map_of_depth(MAX_DEPTH)).is_ok());
    assert_eq!(Fields::scan(&map_of_depth(MAX_DEPTH + 1)).unwrap_err(), Malformed::TooDeep);
    assert_eq!(Value::parse(&map_of_depth(MAX_DEPTH + 1)), Err(Malformed::TooDeep));
}

#[test]
fn each_kind_of_damage_is_named() {
    let fault = |bytes: &[u8]| Fields::scan(bytes).unwrap_err();
    assert_eq!(fault(b""), Malformed::Truncated);
    assert_eq!(fault(b"\xdf\xff\xff\xff\xff"), Malformed::Truncated);
    assert_eq!(fault(b"\x81\xa1k\xc1"), Malformed::Reserved);
    assert_eq!(fault(b"\x80\x00"), Malformed::Trailing);
    assert_eq!(fault(b"\x90"), Malformed::NotAMap);
}

#[test]
fn the_last_of_a_repeated_key_wins_whether_it_is_str_or_bin() {
    let fields = Fields::scan(b"\x82\xa2id\x01\xc4\x02id\x02").unwrap();
    assert_eq!(fields.get("id").unwrap().as_i64(), Some(2));
    assert_eq!(fields.as_value().get("id").unwrap().as_i64(), Some(2));
}

#[test]
fn each_key_of_a_wide_map_is_found() {
    for width in [254, 255, 256, 600] {
        let mut map = MapBuilder::new();
        (0..width).for_each(|number: i64| _ = map.put(&format!("k{number}"), number));
        let packed = map.finish();
        let fields = Fields::scan(&packed).unwrap();
        let found = (0..=width).map(|number| fields.get(&format!("k{number}"))?.as_i64());
        assert!(found.eq((0..width).map(Some).chain([None])), "{width}");
    }
}

#[test]
fn truth_follows_python() {
    let is_truthy = |value| Value::parse(&from_json(&value)).unwrap().is_truthy();
    assert!(
        ![json!(null), json!(false), json!(0), json!(0.0), json!(""), json!([]), json!({})]
            .map(is_truthy)
            .contains(&true)
    );
    assert!(
        ![json!(true), json!(-1), json!(0.5), json!("0"), json!([0]), json!({"a": 0})]
            .map(is_truthy)
            .contains(&false)
    );
}

#[test]
fn a_built_map_reads_back() {
    let mut map = MapBuilder::new();
    map.put("list", ["a", "b"]).put("nil", Nil).put_some("absent", None::<bool>).splice(b"\xa1n\xff");
    assert_eq!(to_json(&map.finish()), json!({"list": ["a", "b"], "nil": null, "n": -1}));
}
