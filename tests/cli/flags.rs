//! The flags that need no config.

use crate::support::run;

#[test]
fn a_bad_flag_exits_as_salt_does() {
    let ran = run(&["--no-such-flag"]);
    assert_eq!(ran.code, 64);
    assert!(ran.stderr.contains("--no-such-flag"), "{ran:?}");
}

#[test]
fn help_goes_to_standard_output() {
    let ran = run(&["-h"]);
    assert_eq!(ran.code, 0);
    assert!(ran.stdout.contains("--config-dir"), "{ran:?}");
}
