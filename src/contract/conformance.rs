//! Holds the check, the schemas in `proto/` and their vectors to one another.

use std::path::Path;
use std::sync::LazyLock;

use jsonschema::Validator;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value as Json, json};

use super::{Violation, check, repair};
use crate::capture::json::{Form, from_msgpack};
use crate::salt::event::Tag;
use crate::salt::msgpack::testing::{any_value, from_json, seeded};
use crate::salt::msgpack::{Fields, MapBuilder, Raw, Value};

static RETURN: LazyLock<Validator> = LazyLock::new(|| schema("return"));

fn read(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("proto/v1").join(name)).unwrap()
}

fn schema(name: &str) -> Validator {
    jsonschema::validator_for(&serde_json::from_slice(&read(&format!("{name}.schema.json"))).unwrap())
        .unwrap()
}

/// The validator's verdict on a return, with the one rule that it cannot see.
fn is_valid_return(jid: &str, minion: &str, data: Value) -> bool {
    let data = serde_json::json!(from_msgpack(data, Form::Exact));
    RETURN.is_valid(&data) && data["jid"] == jid && data["id"] == minion
}

fn has_no_violation(found: &[Violation]) -> bool {
    found.iter().all(|found| found.cause.is_warning())
}

#[test]
fn every_vector_gets_its_verdict() {
    for release in ["3006.30", "3007.17", "3008.7"] {
        let packed = read(&format!("vectors/salt-{release}.msgpack"));
        let mut kinds = std::collections::BTreeSet::new();
        for vector in Value::parse(&packed).unwrap().items() {
            let (stated, data) =
                (serde_json::json!(from_msgpack(vector, Form::Exact)), vector.get("data").unwrap());
            let (name, kind) = (format!("{release}: {}", stated["name"]), stated["schema"].as_str().unwrap());
            let valid = match stated["tag"].as_str().map(Tag::of) {
                Some(Tag::Return { jid, minion }) => {
                    let found = check(jid, minion, &Fields::scan(data.raw()).unwrap());
                    assert_eq!(json!(found), stated["findings"], "{name}");
                    is_valid_return(jid, minion, data)
                }
                _ => schema(kind).is_valid(&stated["data"]),
            };
            assert_eq!(valid, stated["valid"], "{name}");
            kinds.insert((kind.to_owned(), valid));
        }
        assert_eq!(kinds.len(), 8, "each of the four schemas has valid and invalid vectors");
    }
}

/// A field that is mostly one of `usual`, and otherwise absent, right for another field, or anything at all.
fn field(usual: Json) -> impl Strategy<Value = Option<Vec<u8>>> {
    let packed = |values: Json| select(values.as_array().unwrap().iter().map(from_json).collect::<Vec<_>>());
    let near_misses = json!([
        null, 0, 1.0, 0.5, true, "0", "m", [], {}, [0, null], [0, "1"], [true, null], {"f": 1}, {"f": true},
        "VALUE_TRIMMED", ["VALUE_TRIMMED"], {"a": {"b": "VALUE_TRIMMED"}}, {"VALUE_TRIMMED": 1}, "VALUE_TRIMMED!",
    ]);
    let as_bin = select(vec![b"\xc4\x01m".to_vec(), b"\xc4\x0dVALUE_TRIMMED".to_vec()]);
    prop_oneof![
        30 => packed(usual).prop_map(Some),
        3 => Just(None),
        3 => packed(near_misses).prop_map(Some),
        1 => prop_oneof![any_value(), as_bin].prop_map(Some),
    ]
}

/// The data of a return of job `1` from minion `m`, right or wrong in any of its fields.
fn any_return() -> impl Strategy<Value = Vec<u8>> {
    let single = json!({"fun": ["state.apply", "cmd.run"], "retcode": [0, 2], "success": [true, false]});
    let several =
        json!({"fun": [["f", "g"]], "retcode": [[0, null], {"f": 1}], "success": [[true], {"f": false}]});
    let standalone = json!({"arg": [[]], "tgt": ["m"], "tgt_type": ["glob"], "retcode": [0, 1]});
    select(vec![single, several, standalone]).prop_flat_map(|kind| {
        let failed = json!({"a_|-b_|-c_|-d": {"result": false}});
        let common =
            json!({"id": ["m"], "jid": ["1"], "return": [true, failed], "fun_args": [[]], "unknown": [1]});
        let usual = [common, kind].into_iter().flat_map(|fields| fields.as_object().unwrap().clone());
        usual.map(|(name, usual)| (Just(name), field(usual))).collect::<Vec<_>>().prop_map(|fields| {
            let mut data = MapBuilder::new();
            for (name, value) in &fields {
                data.put_some(name, value.as_deref().map(Raw));
            }
            data.finish()
        })
    })
}

proptest! {
    #![proptest_config(seeded(4000))]

    #[test]
    fn the_check_and_a_schema_validator_agree(packed in any_return()) {
        let fields = Fields::scan(&packed).unwrap();
        let found = check("1", "m", &fields);
        prop_assert_eq!(has_no_violation(&found), is_valid_return("1", "m", fields.as_value()), "{:?}", found);
    }

    #[test]
    fn repair_fills_only_what_is_absent_and_never_with_a_success(packed in any_return()) {
        let fields = Fields::scan(&packed).unwrap();
        for (field, value) in repair(&fields, &check("1", "m", &fields), None) {
            prop_assert!(fields.get(field).is_none_or(Value::is_nil));
            prop_assert_eq!(Value::parse(&value).unwrap().is_truthy(), field == "retcode");
        }
    }
}
