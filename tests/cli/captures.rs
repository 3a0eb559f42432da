//! `check` and `verify`: their output and exit codes.

use serde_json::{Value, json};

use crate::support::{Ran, finish, relay};

const CLEAN: &str = r#"salt/job/1/ret/m	{"id": "m", "jid": "1", "return": 1, "retcode": 0, "success": true, "fun_args": []}
"#;

/// Runs the binary in a folder where the file `clean` holds one clean return.
fn run(args: &[&str], input: &str) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("clean"), CLEAN).unwrap();
    finish(relay().args(args).current_dir(&folder), input.as_bytes())
}

fn without_retcode() -> String {
    CLEAN.replace("\"retcode\": 0, ", "")
}

#[test]
fn check_exits_0_on_clean_input_with_a_cut_last_line() {
    let ran = run(&["check", "clean", "-"], &format!("salt/auth\t{{}}\n{}", &CLEAN[..30]));
    assert_eq!((ran.code, &*ran.stdout), (0, "events: 2, returns: 1, violations: 0, warnings: 0\n"));
    assert_eq!(ran.stderr, "warning: standard input: line 2: the last event is cut off and was left out\n");
}

#[test]
fn check_reads_an_event_of_small_values_in_a_few_times_its_size() {
    const MEGABYTES: usize = 12;
    let numbers = format!("[{}1]", "1,".repeat(MEGABYTES << 19));
    let event = without_retcode().replace("\"return\": 1", &format!("\"return\": {numbers}"));
    let (tag, data) = event.trim_end().split_once('\t').unwrap();
    for input in [&event, &format!(r#"{{"v":1,"tag":"{tag}","data":{data}}}"#)] {
        let script = format!("ulimit -d {} && exec \"$0\" check", (6 * MEGABYTES) << 10);
        let mut limited = std::process::Command::new("sh");
        let ran = finish(limited.args(["-c", &script]).arg(relay().get_program()), input.as_bytes());
        assert!(ran.code == 1 && ran.stdout.contains("retcode is missing"), "{ran:?}");
    }
}

#[test]
fn check_exits_0_on_a_warning() {
    let failed = r#""fun": "state.apply", "return": {"a_|-b_|-c_|-d": {"result": false}}"#;
    let ran = run(&["check"], &CLEAN.replace("\"return\": 1", failed));
    assert_eq!(ran.code, 0);
    assert!(
        ran.stdout.contains(":1: warning: job 1, minion m: retcode is 0 although states failed"),
        "{ran:?}"
    );
}

#[test]
fn check_exits_1_and_names_each_violation_as_text() {
    let ran = run(&["check"], &format!("{CLEAN}{}", without_retcode().replace("ret/m", "ret/\x1b[2J")));
    let found = "\
standard input:2: violation: job 1, minion \\u{1b}[2J: id differs from the tag
standard input:2: violation: job 1, minion \\u{1b}[2J: retcode is missing
events: 2, returns: 2, violations: 2, warnings: 0
";
    assert_eq!((ran.code, &*ran.stdout), (1, found));
}

#[test]
fn check_prints_json_lines() {
    let ran = run(&["check", "--json"], &without_retcode());
    let lines: Vec<Value> = ran.stdout.lines().map(|line| line.parse().unwrap()).collect();
    let finding = json!({"v": 1, "file": "standard input", "line": 1, "level": "violation",
                         "jid": "1", "minion": "m", "field": "retcode", "cause": "missing"});
    let totals = json!({"v": 1, "totals": {"events": 1, "returns": 1, "violations": 1, "warnings": 0}});
    assert_eq!((ran.code, lines), (1, vec![finding, totals]));
}

#[test]
fn check_exits_2_on_unreadable_input_and_reads_the_other_files() {
    let ran = run(&["check", "absent", "-", "clean"], &format!("{}what?\n", without_retcode()));
    assert_eq!(ran.code, 2);
    assert!(
        ran.stderr.contains("absent: No such file") && ran.stderr.contains("input: line 2: not an"),
        "{ran:?}"
    );
    assert!(ran.stdout.ends_with("returns: 2, violations: 1, warnings: 0\n"), "{ran:?}");
}

#[test]
fn verify_exits_by_what_it_finds() {
    let code = |upper: &str| run(&["verify", "clean", "-"], upper).code;
    assert_eq!([CLEAN, "", &CLEAN.repeat(2), &without_retcode(), "what?\n"].map(code), [0, 1, 1, 1, 2]);
    assert_eq!(run(&["verify", "-", "-"], CLEAN).code, 2);
}

#[test]
fn verify_does_not_pass_a_lower_capture_without_returns() {
    let ran = run(&["verify", "-", "clean"], "salt/auth\t{}\n");
    assert_eq!((ran.code, ran.stderr.contains("holds no returns")), (2, true), "{ran:?}");
}

#[test]
fn verify_prints_json() {
    let report: Value = run(&["verify", "--json", "clean", "-"], &without_retcode()).stdout.parse().unwrap();
    let finding = json!({"jid": "1", "minion": "m", "lower_line": 1, "upper_line": 1,
                         "fields": [{"field": "retcode", "change": "dropped", "lower": 0}]});
    let whole = json!({
        "v": 1, "lower": 1, "upper": 1, "intact": 0, "lost": 0, "repeated": 0, "altered": 1, "only_upper": 0,
        "rebuilt": 0, "restored": 0, "repaired": 0, "fields": {"retcode": {"dropped": 1}}, "delay_ms": null,
        "examples": {"altered": [finding]},
    });
    assert_eq!(report, whole);
}
