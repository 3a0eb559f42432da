//! The `config` command, the daemon's refusal of a bad config, and the reference page.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Ran, finish, relay, run};

/// A config folder whose paths stay inside it, and whose masters are on a closed loopback port.
fn folder(more_master: &str) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    let root = format!("root_dir: {}\n", dir.path().display());
    let master = format!("syndic_master: 127.0.0.1:1\nret_port: 1\n{root}{more_master}");
    fs::write(dir.path().join("master"), master).unwrap();
    fs::write(dir.path().join("minion"), format!("id: site-a\nmaster: 127.0.0.1\n{root}")).unwrap();
    dir
}

fn run_in(dir: &TempDir, args: &[&str]) -> Ran {
    finish(relay().args(args).env("SALT_CONFIG_DIR", dir.path()), b"")
}

fn in_force(dir: &TempDir) -> Value {
    serde_json::from_str(&run_in(dir, &["config", "--json"]).stdout).unwrap()
}

#[test]
fn config_gives_each_value_with_its_file_and_line() {
    let dir = folder("syndic_relay:\n  annotate: no\nsyndic_event_forward_timeout: 2\n");
    let master = dir.path().join("master").display().to_string();
    let report = in_force(&dir);
    let origin = json!({"kind": "file", "path": master, "line": 5});
    assert_eq!(report["settings"]["syndic_relay.annotate"], json!({"value": false, "origin": origin}));
    assert_eq!(report["settings"]["keysize"], json!({"value": 2048, "origin": {"kind": "default"}}));

    let text = run_in(&dir, &["config"]).stdout;
    let line = text.lines().find(|line| line.starts_with("syndic_relay.annotate: false")).unwrap();
    assert!(line.ends_with(&format!("# {master}:5")), "{line}");
    assert!(text.contains(&format!("note: {master}:6: `syndic_event_forward_timeout`")), "{text}");
}

#[test]
fn a_bad_config_exits_1_with_every_fault_escaped_on_its_own_line() {
    let dir = folder("syndic_relay: {anotate: no, \"\\e[2J\\n\": 1}\nsyndic_mode: fast\n");
    for args in [&[][..], &["config"]] {
        let ran = run_in(&dir, args);
        assert_eq!((ran.code, ran.stderr.lines().count()), (1, 3), "{ran:?}");
        assert!(ran.stderr.contains("did you mean `annotate`?") && !ran.stderr.contains('\u{1b}'), "{ran:?}");
    }
}

#[test]
fn a_missing_folder_and_text_that_is_not_utf8_are_named() {
    let dir = folder("");
    let missing = run(&["config", "-c", dir.path().join("none").to_str().unwrap()]);
    assert!(missing.code == 1 && missing.stderr.contains("none: No such file"), "{missing:?}");
    fs::write(dir.path().join("minion"), b"id: a\n# caf\xe9\n").unwrap();
    assert!(run_in(&dir, &["config"]).stderr.contains("minion:2: the text is not UTF-8"));
}

#[test]
fn an_unknown_user_exits_as_salt_does() {
    let ran = run_in(&folder(""), &["-u", "no-such-user"]);
    assert!(ran.code == 67 && ran.stderr.contains("The user is not available. \"no-such-user\""), "{ran:?}");
}

#[test]
fn the_reference_names_every_setting_command_and_flag() {
    let page = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/settings.md")).unwrap();
    let dir = folder("transport: tcp\nssl: {}\n");
    let settings = in_force(&dir)["settings"].as_object().unwrap().clone();
    let is_named = |key: &str| page.contains(&format!("`{key}`")) || page.contains(&format!(".{key}`"));
    let keys = settings.keys().map(|name| name.rsplit('.').next().unwrap().to_owned());
    let mut missing: Vec<_> = keys.filter(|key| !is_named(key)).collect();

    let mut commands = vec![Vec::new()];
    while let Some(command) = commands.pop() {
        let help = finish(relay().args(&command).arg("-h"), b"").stdout;
        let listed = |heading| {
            help.lines().skip_while(move |line| *line != heading).skip(1).take_while(|line| !line.is_empty())
        };
        let names = listed("Commands:").filter_map(|line| line.split_whitespace().next());
        commands.extend(
            names.filter(|name| *name != "help").map(|name| [&command[..], &[name.to_owned()]].concat()),
        );

        // The daemon's flags have a row each. A command's flags are in that command's row.
        let start = format!("| `{}", command.join(" "));
        let rows: String = page.lines().filter(|row| row.starts_with(&start)).collect();
        let flags = listed("Options:")
            .filter_map(|line| line.split_whitespace().take(2).find(|word| word.starts_with("--")));
        let absent = flags.filter(|flag| !["--help", "--config-dir"].contains(flag) && !rows.contains(flag));
        missing.extend(absent.chain(rows.is_empty().then_some("")).map(|flag| format!("{start} {flag}")));
    }
    assert!(missing.is_empty(), "docs/settings.md lacks {missing:#?}");
}
