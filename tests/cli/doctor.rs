//! `doctor` where no master runs. tests/salt/test_doctor.py has it between real ones.

use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Ran, run};

/// Both masters are on port 1, where nothing listens.
fn doctor(more_master: &str, flags: &[&str]) -> (Ran, TempDir) {
    let root = tempfile::tempdir().unwrap();
    let dir = root.path().to_str().unwrap();
    let user = nix::unistd::User::from_uid(nix::unistd::Uid::effective()).unwrap().unwrap().name;
    let master = "interface: 127.0.0.1\nret_port: 1\nsyndic_master: 127.0.0.1\nsyndic_master_port: 1";
    fs::write(root.path().join("master"), format!("root_dir: {dir}\nuser: {user}\n{master}\n{more_master}"))
        .unwrap();
    fs::write(root.path().join("minion"), format!("root_dir: {dir}\nid: relay\nmaster: 127.0.0.1\n"))
        .unwrap();
    (run(&[&["doctor", "-c", dir], flags].concat()), root)
}

fn checks(ran: &Ran, status: &str, field: &str) -> Vec<String> {
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    let checks = report["checks"].as_array().unwrap().iter().filter(|check| check["status"] == status);
    checks.map(|check| check[field].as_str().unwrap().into()).collect()
}

#[test]
fn each_missing_part_is_a_failure_with_a_cure_and_nothing_is_written() {
    let (ran, root) = doctor("", &["--json"]);
    assert_eq!(ran.code, 1);
    assert_eq!(checks(&ran, "failure", "check"), ["relay_key", "lower_bus", "lower_key", "request_port"]);
    assert!(checks(&ran, "failure", "cure").iter().all(|cure| !cure.is_empty()));
    assert_eq!(fs::read_dir(&root).unwrap().count(), 2);
}

#[test]
fn a_bad_config_gives_all_of_its_problems_with_their_lines() {
    let (ran, _) = doctor("syndic_failover: sideways\nsyndic_relay: {anotate: true}\n", &["--json"]);
    let mut problems = checks(&ran, "failure", "detail");
    problems.sort();
    assert_eq!((ran.code, problems.len()), (1, 2));
    assert!(problems[0].contains("master:7") && problems[1].contains("master:8"), "{problems:?}");
}

#[test]
fn what_would_refuse_upper_users_is_named_unless_users_are_not_forwarded() {
    let rules = "publisher_acl_blacklist: {users: [mallory]}\nsudo_acl: true\npublisher_acl: {ann: ['.*']}\n";
    let warnings = |more: &str| {
        checks(&doctor(&format!("{rules}{more}"), &["--json"]).0, "warning", "detail").join("\n")
    };
    let forwarded = warnings("");
    assert!(forwarded.contains("match mallory") && forwarded.contains("other than ann"), "{forwarded}");
    assert_eq!(warnings("syndic_relay: {forward_user: false}"), "");
}

#[test]
fn the_checks_come_first_and_the_settings_only_when_asked_for_or_in_the_json() {
    let [plain, with_settings, json] =
        [&[][..], &["--settings"], &["--json"]].map(|flags| doctor("", flags).0.stdout);
    assert!([&plain, &with_settings].iter().all(|text| text.starts_with("ok   config")), "{with_settings}");
    assert_eq!([plain, with_settings, json].map(|text| text.contains("recon_max")), [false, true, true]);
}

#[test]
fn the_text_has_the_settings_with_their_files_and_no_control_characters() {
    let (ran, root) = doctor("publisher_acl_blacklist: {modules: [\"cmd\\e[2J\"]}\n", &["--settings"]);
    let port = ran.stdout.lines().find(|line| line.starts_with("syndic_master_port")).unwrap();
    assert!(port.ends_with(&format!("{}/master:6", root.path().display())), "{port}");
    assert!(ran.stdout.contains("that call cmd") && !ran.stdout.contains('\x1b'));
    assert!(ran.stdout.contains("\nfailures: 4, warnings: "), "{}", ran.stdout);
}

#[test]
fn a_spool_that_cannot_be_made_is_a_failure() {
    let (ran, _) = doctor("syndic_relay: {spool_dir: /dev/null/spool}\n", &["--json"]);
    assert!(checks(&ran, "failure", "detail")[0].contains("/dev/null is not a folder"), "{}", ran.stdout);
}
