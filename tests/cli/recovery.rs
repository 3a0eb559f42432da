//! What `replay` and `quarantine` say when they cannot do their work.

use std::fs;

use crate::support::{Ran, run};

/// Runs a command with these lines in the master's file. Nothing listens on the upper master's port.
fn run_with(master: &str, args: &[&str]) -> Ran {
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path().to_str().unwrap();
    let common = format!("root_dir: {root}\n");
    fs::write(dir.path().join("master"), format!("{common}syndic_master: 127.0.0.1:1\n{master}\n")).unwrap();
    fs::write(dir.path().join("minion"), format!("{common}id: relay\nmaster: 127.0.0.1\n")).unwrap();
    run(&[args, &["-c", root]].concat())
}

#[track_caller]
fn assert_fails(ran: Ran, code: i32, cause: &str) {
    assert!(ran.code == code && ran.stderr.contains(cause), "{ran:?}");
}

#[test]
fn replay_names_the_setting_that_makes_the_job_cache_unreadable() {
    for setting in ["job_cache: False", "ext_job_cache: redis", "master_job_cache: mysql"] {
        assert_fails(run_with(setting, &["replay", "--since", "1h"]), 1, setting);
    }
}

#[test]
fn replay_does_not_take_a_missing_job_or_cache_for_an_empty_one() {
    assert_fails(
        run_with("", &["replay", "--jid", "20260101000000000000"]),
        1,
        "no job 20260101000000000000",
    );
    assert_fails(run_with("", &["replay", "--since", "1h", "--dry-run"]), 1, "jobs does not exist");
}

#[test]
fn replay_needs_a_valid_jid_or_time() {
    assert_fails(run_with("", &["replay"]), 64, "--since");
    assert_fails(run_with("", &["replay", "--jid", "../x"]), 64, "not a job id");
    assert_fails(run_with("", &["replay", "--since", "yesterday"]), 64, "give an age");
}

#[test]
fn quarantine_needs_a_spool_and_an_id_that_it_holds() {
    assert_fails(run_with("", &["quarantine", "list"]), 1, "no spool_dir");
    let spool = tempfile::tempdir().unwrap();
    let master = format!("syndic_relay: {{spool_dir: {}}}", spool.path().display());
    assert_fails(run_with(&master, &["quarantine", "drop", "00000000002a"]), 1, "no such return");
    assert_fails(run_with(&master, &["quarantine", "drop"]), 64, "--all");
    let empty = run_with(&master, &["quarantine", "list"]);
    assert_eq!((empty.code, empty.stdout.as_str()), (0, ""));
}
