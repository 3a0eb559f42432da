use serde_json::{Value as Json, json};

use super::*;
use crate::salt::msgpack::testing::{from_json, to_json};

const ABSENT: &str = "<absent>";
const STATE: &str = "cmd_|-deploy_|-false_|-run";

/// A packed clean return with `changes` laid over it.
fn a_return(changes: Json) -> Vec<u8> {
    let mut data = json!({
        "id": "web1", "jid": "1", "fun": "test.ping", "fun_args": [], "return": true, "retcode": 0, "success": true,
    });
    let fields = data.as_object_mut().unwrap();
    fields.extend(changes.as_object().unwrap().clone());
    fields.retain(|_, value| value != ABSENT);
    from_json(&data)
}

fn verdict(changes: Json) -> Vec<String> {
    let found = check("1", "web1", &Fields::scan(&a_return(changes)).unwrap());
    found.iter().map(|found| format!("{} {}", found.field, found.cause.as_str())).collect()
}

fn repaired(changes: Json) -> Json {
    let (packed, job_args) = (a_return(changes), from_json(&json!(["published"])));
    let fields = Fields::scan(&packed).unwrap();
    let filled = repair(&fields, &check("1", "web1", &fields), Value::parse(&job_args).ok());
    filled.into_iter().map(|(field, value)| (field, to_json(&value))).collect()
}

fn restored(changes: Json, cached: Json) -> Option<Json> {
    let (packed, job_args) = (a_return(changes), from_json(&json!(["published"])));
    restore(&Fields::scan(&packed).unwrap(), &from_json(&cached), Value::parse(&job_args).ok())
        .map(|whole| to_json(&whole))
}

#[test]
fn a_clean_return_allocates_nothing() {
    let packed = a_return(json!({"unknown": {"key": 1}, "return": null}));
    assert_eq!(check("1", "web1", &Fields::scan(&packed).unwrap()).capacity(), 0);
}

#[test]
fn each_fault_is_named_by_field_and_cause() {
    for field in ["id", "jid", "retcode", "success", "fun_args"] {
        assert_eq!(verdict(json!({field: ABSENT})), [format!("{field} missing")]);
        assert_eq!(verdict(json!({field: null})), [format!("{field} null")]);
        assert_eq!(verdict(json!({field: {}})), [format!("{field} mistyped")]);
        assert_eq!(verdict(json!({field: "VALUE_TRIMMED"})), [format!("{field} trimmed")]);
    }
    assert_eq!(verdict(json!({"return": ABSENT})), ["return missing"]);
    assert_eq!(verdict(json!({"id": "db1", "jid": "2"})), ["id differs_from_tag", "jid differs_from_tag"]);
}

#[test]
fn several_functions_need_a_result_each() {
    let several =
        |retcode, success| verdict(json!({"fun": ["a", "b"], "retcode": retcode, "success": success}));
    assert!(several(json!([0, null]), json!([true, false])).is_empty());
    assert!(several(json!({"a": 0}), json!({"a": true, "b": false})).is_empty());
    assert_eq!(several(json!(1), json!([true, 0])), ["retcode mistyped", "success mistyped"]);
}

#[test]
fn only_salt_call_may_leave_out_success() {
    assert!(verdict(json!({"success": ABSENT, "arg": [], "tgt": "web1", "tgt_type": "glob"})).is_empty());
    assert_eq!(verdict(json!({"success": ABSENT, "tgt": "web1"})), ["success missing"]);
}

#[test]
fn the_marker_counts_only_where_salt_puts_it() {
    assert_eq!(verdict(json!({"return": {"a": {"b": "VALUE_TRIMMED"}}})), ["return trimmed"]);
    assert_eq!(verdict(json!({"x": "VALUE_TRIMMED", "y": "VALUE_TRIMMED"})), ["other trimmed"]);
    let innocent = json!({"VALUE_TRIMMED": ["VALUE_TRIMMED"], "log": "saw VALUE_TRIMMED"});
    assert!(verdict(json!({"return": innocent})).is_empty());
}

#[test]
fn failed_states_under_retcode_0_are_a_warning_that_is_never_repaired() {
    let failed = json!({STATE: {"result": false}});
    for run in [
        json!({"fun": "state.apply", "return": failed}),
        json!({"fun": ["a", "state.sls"], "return": [1, failed], "retcode": [1, 0], "success": [false, true]}),
        json!({"fun": ["a", "state.sls"], "return": {"a": 1, "state.sls": failed},
               "retcode": {"state.sls": 0}, "success": {}}),
    ] {
        assert_eq!(verdict(run.clone()), ["retcode failed_states"]);
        assert_eq!(repaired(run), json!({}));
    }
    assert!(verdict(json!({"fun": "state.apply", "return": failed, "retcode": 2})).is_empty());
    let nested = json!({STATE: {"result": true, "changes": {"result": false}}});
    assert!(verdict(json!({"fun": "state.apply", "return": nested})).is_empty());
}

#[test]
fn repair_fills_a_failure_from_evidence() {
    let bare =
        |fun, result| repaired(json!({"fun": fun, "return": result, "retcode": null, "success": ABSENT}));
    let failed = |retcode| json!({"retcode": retcode, "success": false});
    assert_eq!(bare("state.sls", json!({STATE: {"result": false}})), failed(2));
    assert_eq!(bare("cmd.run_all", json!({"retcode": 7})), failed(7));
    assert_eq!(bare("pkg.upgrade", json!({"result": false})), failed(1));
    assert_eq!(bare("pkg.upgrade", json!("Traceback (most recent call last):\n")), failed(1));
    assert_eq!(repaired(json!({"retcode": 3, "success": null})), json!({"success": false}));
    assert_eq!(repaired(json!({"retcode": ABSENT, "success": false})), json!({"retcode": 1}));
    assert_eq!(repaired(json!({"fun_args": null})), json!({"fun_args": ["published"]}));
}

#[test]
fn repair_writes_no_success_and_no_guess() {
    let failed = json!({STATE: {"result": false}});
    for changes in [
        json!({"retcode": ABSENT}),
        json!({"success": ABSENT}),
        json!({"retcode": null, "success": null, "fun": "state.sls", "return": {STATE: {"result": true}}}),
        json!({"retcode": ABSENT, "fun": "state.sls", "return": failed}),
        json!({"retcode": ABSENT, "success": false, "fun": ["a", "b"]}),
        json!({"retcode": "1", "success": 0, "fun_args": "x", "return": {"result": false}}),
    ] {
        assert_eq!(repaired(changes.clone()), json!({}), "{changes}");
    }
}

#[test]
fn restore_takes_only_the_trimmed_values_from_the_cache() {
    let event = json!({"fun_args": "VALUE_TRIMMED", "return": {STATE: {"comment": "VALUE_TRIMMED", "result": false}}});
    let cached =
        json!({"return": {STATE: {"comment": "long", "result": false, "jid": "added by the master"}}});
    let whole = json!({"fun_args": ["published"], "return": {STATE: {"comment": "long", "result": false}}});
    assert_eq!(restored(event, cached), Some(to_json(&a_return(whole))));
}

#[test]
fn restore_gives_nothing_when_the_cache_has_nothing_to_add() {
    assert_eq!(restored(json!({"return": {"a": "VALUE_TRIMMED"}}), json!({"return": "other shape"})), None);
    assert_eq!(restored(json!({"metadata": "VALUE_TRIMMED"}), json!({"metadata": 1})), None);
    assert_eq!(restored(json!({"return": "VALUE_TRIMMED"}), json!({"return": "VALUE_TRIMMED"})), None);
    assert_eq!(restored(json!({}), json!({"return": false})), None);
}
