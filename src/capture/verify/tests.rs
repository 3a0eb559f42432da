use serde_json::{Value as Json, json};

use super::*;

/// A line of a capture: a clean return of job 1, with `changes` laid over it and the `dropped` keys taken out.
fn line(minion: &str, changes: Json, dropped: &[&str]) -> String {
    let mut data =
        json!({"id": minion, "jid": "1", "return": {"a": 1, "b": [2]}, "retcode": 1, "user": "ann"});
    let fields = data.as_object_mut().unwrap();
    fields.extend(changes.as_object().unwrap().clone());
    fields.retain(|key, _| !dropped.contains(&key.as_str()));
    format!("{}\n", json!({"v": 1, "tag": format!("salt/job/1/ret/{minion}"), "data": data}))
}

fn with(changes: Json) -> String {
    line("m", changes, &[])
}

fn verify(lower: &str, upper: &str) -> Comparison {
    compare(&mut Reader::new(lower.as_bytes()), &mut Reader::new(upper.as_bytes()), 2).unwrap()
}

fn altered(lower: String, upper: String) -> Json {
    json!(verify(&lower, &upper).fields)
}

#[test]
fn lost_repeated_and_altered_returns_are_each_reported() {
    let of = |minions: &[&str]| minions.iter().map(|minion| line(minion, json!({}), &[])).collect::<String>();
    let changed = line("d", json!({"retcode": 0, "out": "x"}), &["user"]);
    let report = verify(&of(&["a", "b", "c", "d"]), &(of(&["direct", "c", "a", "c"]) + &changed));
    let text = "\
returns   4 below, 5 above (1 only above)
intact    2
lost      1
repeated  1
altered   1

altered fields:
  out added in 1
  retcode changed in 1
  user dropped in 1

lost:
  job 1, minion b, lower line 2

repeated:
  job 1, minion c, upper line 4

altered:
  job 1, minion d, lower line 4, upper line 5: retcode changed (1 to 0), user dropped, out added
";
    assert_eq!((report.to_string().as_str(), report.is_clean()), (text, false));
}

#[test]
fn returns_that_share_a_job_and_minion_are_paired_by_result() {
    let runs =
        |results: &[u8]| results.iter().map(|result| with(json!({"return": result}))).collect::<String>();
    let counts = |lower, upper| {
        let report = verify(&runs(lower), &runs(upper));
        [report.intact, report.lost, report.repeated, report.altered]
    };
    assert_eq!(counts(&[1, 1, 2, 3], &[3, 1, 2, 1]), [4, 0, 0, 0]);
    assert_eq!(counts(&[1, 2, 3], &[3, 3, 1]), [2, 1, 1, 0]);
    assert_eq!(counts(&[1, 2], &[1, 9, 9]), [1, 0, 1, 1]);
}

#[test]
fn only_the_first_findings_are_listed_but_all_are_counted() {
    let report = verify(&with(json!({})).repeat(5), "");
    assert_eq!((report.lost, report.examples[&Discrepancy::Lost].len()), (5, 2));
}

#[test]
fn a_change_deep_in_the_result_is_seen_but_key_order_is_not() {
    let changes = |result| altered(with(json!({})), with(json!({"return": result})));
    assert_eq!(changes(json!({"b": [2], "a": 1})), json!({}));
    for result in [json!({"a": 1, "b": [3]}), json!({"a": [2], "b": 1}), json!({"a": 1.0, "b": [2]})] {
        assert_eq!(changes(result), json!({"return": {"changed": 1}}));
    }
}

#[test]
fn the_span_that_each_master_writes_is_no_alteration() {
    assert_eq!(
        altered(with(json!({"traceparent": "below"})), with(json!({"traceparent": "above"}))),
        json!({})
    );
}

#[test]
fn the_type_of_a_key_counts_only_when_both_captures_keep_it() {
    let (lower, upper) = (with(json!({"return": {"$int:7": 0}})), with(json!({"return": {"7": 0}})));
    assert_eq!(altered(lower.clone(), upper.replace("\"v\":1,", "")), json!({}));
    assert_eq!(altered(lower, upper), json!({"return": {"changed": 1}}));
}

#[test]
fn keys_that_cross_inside_the_annotation_are_found_there() {
    let lower = || with(json!({"sig": {"$bin": "/w=="}, "error": "e"}));
    assert_eq!(
        altered(lower(), with(json!({"_relay": {"sig": "/w==", "error": "e"}, "tgt": "m"}))),
        json!({})
    );
    let wrong = json!({"sig": {"changed": 1}, "error": {"dropped": 1}});
    assert_eq!(altered(lower(), with(json!({"_relay": {"sig": "AA=="}}))), wrong);
}

#[test]
fn what_the_relay_owns_up_to_is_no_alteration() {
    for (lower, upper, dropped, mark) in [
        (json!({"retcode": null}), json!({}), "", "repaired"),
        (json!({"return": "VALUE_TRIMMED"}), json!({}), "", "restored"),
        (json!({}), json!({}), "user", "rebuilt"),
    ] {
        assert_eq!(verify(&with(lower.clone()), &line("m", upper, &[dropped])).altered, 1);
        let report = verify(&with(lower), &line("m", json!({"_relay": {mark: true}}), &[dropped]));
        assert_eq!((report.intact, &json!(report)[mark]), (1, &json!(1)));
        let worse = with(json!({"_relay": {mark: true}, "retcode": 0, "return": 0}));
        assert_eq!(
            altered(with(json!({})), worse),
            json!({"retcode": {"changed": 1}, "return": {"changed": 1}})
        );
    }
}

#[test]
fn the_delay_comes_from_both_forms_of_stamp() {
    let stamped = |n: u32, stamp: String| line(&n.to_string(), json!({"_stamp": stamp}), &[]);
    let lower: String = (1..=200).map(|n| stamped(n, "2026-01-01T00:00:00".into())).collect();
    let upper: String = (1..=200).map(|n| stamped(n, format!("2026-01-01T00:00:00.{n:03}+00:00"))).collect();
    assert_eq!(
        verify(&lower, &upper).delay_ms,
        Some(DelaySummary { min: 1.0, median: 100.0, p99: 198.0, max: 200.0 })
    );
}
