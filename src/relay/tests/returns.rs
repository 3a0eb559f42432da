//! What a return looks like when it arrives.

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::config::OnViolation;
use crate::salt::msgpack::testing::{any_value, seeded};
use crate::salt::msgpack::{Bin, Fields, MapBuilder, Pack, Value};

fn rig_with_job(change: impl FnOnce(&mut Settings)) -> Rig {
    let mut rig = Rig::with(1, change);
    rig.publish(0, JID, json!({"arg": ["as published"]}));
    rig
}

/// The packed pairs of a map, but for those whose key is one of `left_out`.
fn pairs(map: &[u8], left_out: &[&str]) -> Vec<Vec<u8>> {
    let fields = Fields::scan(map).unwrap();
    let kept = fields.iter().filter(|field| !left_out.iter().any(|key| key.as_bytes() == field.name));
    kept.map(|field| field.pair.to_vec()).collect()
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn each_value_leaves_byte_for_byte_as_it_came(
        result in any_value(),
        extra in vec((any_value(), any_value()), 0..6),
        error in any_value(),
    ) {
        let mut map = MapBuilder::new();
        for (key, value) in &extra {
            map.splice(&[key.as_slice(), value].concat());
        }
        let event = map.finish();
        map.put("id", "web").put("jid", JID).put("fun", "f").put("return", Value::parse(&result).unwrap());
        let ret = map.put("error", Value::parse(&error).unwrap()).finish();

        let mut rig = rig_with_job(|_| {});
        rig.fire_packed(&format!("salt/job/{JID}/ret/web"), &ret);
        rig.fire_packed("custom", &event);
        rig.run();
        let arrived = |suffix| &rig.uppers[0].bus.iter().find(|fired| fired.tag.ends_with(suffix)).unwrap().data;
        prop_assert_eq!(pairs(arrived("/ret/web"), &["_relay"]), pairs(&ret, &["error"]));
        prop_assert_eq!(pairs(arrived("custom"), &["_relay"]), pairs(&event, &[]));
        let note = Value::parse(arrived("/ret/web")).unwrap().get("_relay").unwrap();
        prop_assert_eq!(note.get("error").unwrap().raw(), error);
    }
}

#[test]
fn keys_that_would_steer_the_upper_master_move_into_the_annotation() {
    let mut rig = rig_with_job(|_| {});
    let unsafe_keys =
        json!({"_stamp": "2026-01-01T00:00:00", "resource_id": "db", "error": "no", "minions": ["x"]});
    let mut ret = MapBuilder::new();
    for field in Fields::scan(&from_json(&merged(clean_return(JID, "web"), unsafe_keys))).unwrap().iter() {
        ret.splice(field.pair);
    }
    rig.fire_packed(&format!("salt/job/{JID}/ret/web"), &ret.put("sig", Bin(b"\xff\x00")).packed());
    let note = json!({"v": 1, "hops": ["relay"], "stamp": "2026-01-01T00:00:00", "sig": "/wA=", "resource_id": "db", "error": "no", "minions": ["x"]});
    assert_eq!(rig.returns(0), [merged(clean_return(JID, "web"), json!({"_relay": note}))]);
}

#[test]
fn a_further_hop_extends_the_annotation_within_its_limit() {
    let mut rig = rig_with_job(|_| {});
    let below = json!({"v": 1, "hops": ["low"], "stamp": "first", "rebuilt": true, "later": 1});
    rig.answer(JID, "web", json!({"_relay": below, "_stamp": "second", "error": "x".repeat(70_000)}));
    let extended = merged(below, json!({"hops": ["low", "relay"], "truncated": true}));
    assert_eq!(rig.returns(0)[0]["_relay"], extended);
}

#[test]
fn without_annotate_nothing_is_added() {
    let mut rig = rig_with_job(|settings| settings.relay.annotate = false);
    rig.answer(JID, "web", json!({"minions": ["x"], "_stamp": "now"}));
    assert_eq!(rig.returns(0), [clean_return(JID, "web")]);
}

#[test]
fn a_return_that_speaks_for_another_is_set_aside_and_named() {
    let mut rig = rig_with_job(|_| {});
    rig.answer(JID, "web", json!({"id": "db"}));
    rig.answer(JID, "web", json!({"jid": "20260101010203000005"}));
    rig.answer(JID, "../db", json!({}));
    rig.answer(JID, "web", json!({"return": "absent"}));
    rig.answer(JID, "web", json!({}));
    assert_eq!(column(&rig.returns(0), "id"), json!(["web"]));
    let skipped = rig.status().lower.skipped;
    assert_eq!((skipped["id_mismatch"], skipped["bad_id"], skipped["no_return"]), (2, 1, 1));
    let announced = &rig.uppers[0].find("syndic/relay/violation")[0];
    assert_eq!(announced["violations"], json!([{"field": "id", "cause": "differs_from_tag"}]));
    assert_eq!(announced["action"], "set_aside");
}

#[test]
fn a_second_return_of_one_minion_is_not_suppressed() {
    let mut rig = rig_with_job(|_| {});
    (0..3).for_each(|n| rig.answer(JID, "web", json!({"return": n})));
    assert_eq!(column(&rig.returns(0), "return"), json!([0, 1, 2]));
}

#[test]
fn a_return_without_a_function_gets_that_of_its_job() {
    let mut rig = rig_with_job(|_| {});
    rig.answer(JID, "web", json!({"fun": "absent"}));
    assert_eq!(rig.returns(0)[0]["fun"], "test.ping");
}

#[test]
fn each_policy_treats_a_violation_in_its_own_way() {
    let broken = |policy| {
        let mut rig = rig_with_job(|settings| settings.relay.on_violation = policy);
        rig.answer(JID, "web", json!({"fun_args": null}));
        let returns = rig.returns(0);
        assert_eq!(rig.status().violations["fun_args"], 1);
        let kept =
            rig.take_updates().filter(|update| matches!(update, RecoveryUpdate::Quarantine { .. })).count();
        (column(&returns, "fun_args"), kept, rig.uppers[0].find("*/violation")[0]["action"].clone())
    };
    assert_eq!(broken(OnViolation::Forward), (json!([null]), 0, json!("forwarded")));
    assert_eq!(broken(OnViolation::Repair), (json!([["as published"]]), 0, json!("repaired")));
    assert_eq!(broken(OnViolation::Quarantine), (json!([]), 1, json!("quarantined")));
}

#[test]
fn a_trimmed_return_is_made_whole_and_holds_back_only_its_own_minion() {
    let mut rig = rig_with_job(|_| {});
    rig.results.insert("web".into(), json!({"return": "whole", "retcode": 0, "success": true}));
    rig.answer(JID, "web", json!({"return": "VALUE_TRIMMED"}));
    rig.answer(JID, "web", json!({"return": "next"}));
    rig.answer(JID, "db", json!({"return": "other"}));
    let lookup = rig.take_lookups().pop().unwrap();
    assert_eq!(column(&rig.returns(0), "return"), json!(["other"]));
    rig.look_up(lookup);
    let returns = rig.returns(0);
    assert_eq!(column(&returns, "return"), json!(["other", "whole", "next"]));
    assert_eq!((&returns[1]["_relay"]["restored"], rig.status().violations["return"]), (&json!(true), 0));
}

#[test]
fn a_return_stays_trimmed_if_the_whole_is_missing_or_too_large_to_send() {
    let mut rig = rig_with_job(|_| {});
    rig.results.insert("web".into(), json!({"return": "x".repeat(REQUEST_BYTES)}));
    rig.answer(JID, "web", json!({"return": "VALUE_TRIMMED"}));
    rig.answer(JID, "db", json!({"return": "VALUE_TRIMMED"}));
    assert_eq!(column(&rig.returns(0), "return"), json!(["VALUE_TRIMMED", "VALUE_TRIMMED"]));
    assert_eq!(rig.status().violations["return"], 2);
}

#[test]
fn returns_go_on_when_more_wait_for_the_job_cache_than_there_is_memory_for() {
    let mut rig = Rig::with(1, |settings| settings.relay.queue_max_bytes = 16 << 20);
    (0..40).for_each(|n| rig.answer(JID, &format!("web{n}"), json!({"return": "x".repeat(1 << 19)})));
    assert_eq!((rig.take_lookups().len(), rig.status().lower.waiting), (1, 0));
    let missed = rig.status().uppers[0].returns.dropped["queue_full"] as usize;
    assert_eq!((rig.returns(0).len(), missed), (29, 11));
}

#[test]
fn the_status_of_a_job_names_who_failed_to_answer() {
    let mut rig = rig_with_job(|_| {});
    rig.announce(JID, &["a", "b", "c"]);
    rig.answer(JID, "a", json!({}));
    rig.answer(JID, "a", json!({}));
    rig.answer(JID, "c", json!({"retcode": 2}));
    let job = &rig.status().recent_jobs[0];
    assert_eq!(
        (job.expected, job.answered, job.failed, job.silent_minions.as_slice()),
        (3, 2, 1, &["b".to_owned()][..])
    );
}
