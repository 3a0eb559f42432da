//! The flags that need no config.

use crate::support::run;

#[test]
fn a_bad_flag_exits_as_salt_does() {
    let ran = run(&["--no-such-flag"]);
    assert_eq!(ran.code, 64);
    assert!(ran.stderr.contains("no such option: --no-such-flag"), "{ran:?}");
}

#[test]
fn help_goes_to_standard_output() {
    let ran = run(&["-h"]);
    assert_eq!(ran.code, 0);
    assert!(ran.stdout.contains("--config-dir"), "{ran:?}");
}

#[test]
fn both_version_flags_answer_without_a_config() {
    let version = format!("syndic-relay {}\n", env!("CARGO_PKG_VERSION"));
    assert_eq!(run(&["--version"]).stdout, version);
    let report = run(&["-V"]);
    assert!(report.stdout.starts_with(&version) && report.stdout.contains("SSL"), "{report:?}");
}

#[test]
fn only_salts_log_levels_are_taken() {
    for level in "all garbage trace debug profile info warning error critical quiet".split(' ') {
        assert_eq!(run(&["-l", level, "--log-file-level", level, "--version"]).code, 0, "{level}");
    }
    assert_eq!(run(&["-l", "loud", "--version"]).code, 64);
}
