mod policy;

use std::fs;
use std::time::Duration;

use super::*;
use crate::config::{BusAddress, KeepCliWaiting, LogLevel, Transport, Trusted};

/// Loads these files from a fresh folder. `{dir}` stands for that folder, in the files and in messages.
fn try_load(files: &[(&str, &str)], flags: FlagOverrides) -> Result<Settings, Vec<String>> {
    let dir = tempfile::tempdir().unwrap();
    let name = dir.path().to_str().unwrap();
    let base = [("master", "syndic_master: 127.0.0.1\n"), ("minion", "id: relay\n")];
    for (path, text) in base.iter().chain(files) {
        let path = dir.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text.replace("{dir}", name)).unwrap();
    }
    let short = |message: String| message.replace(&format!("{name}/"), "");
    match load_with(dir.path(), flags) {
        Ok(settings) => {
            Ok(Settings { notes: settings.notes.iter().cloned().map(short).collect(), ..settings })
        }
        Err(problems) => Err(problems.0.iter().map(|problem| short(problem.to_string())).collect()),
    }
}

fn loaded(files: &[(&str, &str)]) -> Settings {
    try_load(files, FlagOverrides::default()).unwrap()
}

fn problems(files: &[(&str, &str)]) -> Vec<String> {
    try_load(files, FlagOverrides::default()).unwrap_err()
}

#[track_caller]
fn assert_starts(messages: &[String], starts: &[&str]) {
    let agree = messages.len() == starts.len() && messages.iter().zip(starts).all(|(a, b)| a.starts_with(b));
    assert!(agree, "{messages:#?}");
}

#[test]
fn a_minimal_config_has_the_defaults_and_no_notes() {
    let (settings, default) = (loaded(&[]), Settings::for_tests("/"));
    assert_eq!(format!("{:?}", settings.link), format!("{:?}", default.link));
    assert_eq!(format!("{:?}", settings.relay), format!("{:?}", default.relay));
    assert_eq!(format!("{:?}", settings.process), format!("{:?}", default.process));
    assert_eq!((settings.lower.bus, settings.lower.ret_port), (default.lower.bus, 4506));
    assert_starts(&settings.notes, &[]);
}

#[test]
fn upper_masters_take_every_form() {
    let master =
        "syndic_master: [a, 'b:1', '::1', '[0::2]:3', '[::4]', 10.0.0.1, a]\nsyndic_master_port: '9'";
    let uppers = loaded(&[("master", master)]).uppers;
    let found: Vec<_> = uppers.iter().map(|upper| (upper.host.as_str(), upper.port)).collect();
    assert_eq!(found, [("a", 9), ("b", 1), ("::1", 9), ("::2", 3), ("::4", 9), ("10.0.0.1", 9)]);
    assert_eq!(uppers[3].name, "[0::2]:3");
    for bad in ["'a, b'", "a:b", "a:0", "a:70000", "'[a]:1'", "tcp://a", "[]", "''", "", "{a: b}"] {
        assert_starts(
            &problems(&[("master", &format!("syndic_master: {bad}"))]),
            &["master:1: `syndic_master`"],
        );
    }
}

#[test]
fn the_two_sides_keep_their_own_transport_and_root() {
    let settings = loaded(&[
        (
            "master",
            "syndic_master: a\ntransport: tcp\nroot_dir: /m\nipc_mode: tcp\npublish_port: 7\ninterface: '::'",
        ),
        (
            "minion",
            "id: r\nroot_dir: /n\ntransport: ws\nssl: {ca_certs: /ca, verify_locations: [{capath: /d}]}",
        ),
    ]);
    assert_eq!((settings.link.transport, settings.lower.transport), (Transport::Ws, Transport::Tcp));
    assert_eq!(settings.link.pki_dir, Path::new("/n/etc/salt/pki/minion"));
    assert_eq!(settings.lower.cachedir, Path::new("/m/var/cache/salt/master"));
    assert_eq!(settings.lower.bus, BusAddress::Tcp(([127, 0, 0, 1], 4512).into()));
    assert_eq!((settings.link.publish_port, settings.lower.host.as_str()), (None, "::1"));
    assert_eq!(settings.link.tls.unwrap().trusted, [Trusted::File("/ca".into()), Trusted::Dir("/d".into())]);
}

#[test]
fn the_relays_settings_take_units() {
    let own = "syndic_relay: {queue_max_bytes: 1.5 MiB, request_timeout: 2m, drain_timeout: 500ms, \
               heartbeat_interval: 0, keep_cli_waiting: no, admin_listen: 'localhost:9', events_exclude: a/**}";
    let relay = loaded(&[("master.d/relay.conf", own)]).relay;
    assert_eq!((relay.queue_max_bytes, relay.request_timeout.as_secs()), (3 << 19, 120));
    assert_eq!((relay.drain_timeout, relay.heartbeat_interval), (Duration::from_millis(500), None));
    assert_eq!((relay.keep_cli_waiting, relay.admin_listen.unwrap().port()), (KeepCliWaiting::Never, 9));
    assert!(relay.events_exclude[0].matches("a/b/c"));
}

#[test]
fn all_problems_come_at_once_with_place_and_cure() {
    let own = "syndic_relay:\n  queue_max_byte: 1\n  batch_max_bytes: lots\n  requests_in_flight: 0\n  \
               on_violation: quarantine\n  drain_timeout: -1\n";
    let minion = "id: a/b\ntransport: detect\nsyndic_finger: sdb://vault/finger\nsign_pub_messages: 'False'";
    assert_starts(
        &problems(&[("master.d/relay.conf", own), ("minion", minion)]),
        &[
            "minion:1: \"a/b\" cannot be an id",
            "minion:2: `transport` is \"detect\"; it must be one of zeromq, tcp, ws",
            "minion:3: `syndic_finger` is an sdb:// value",
            "minion:4: `sign_pub_messages` is \"False\"; it must be True or False, without quotes",
            "master.d/relay.conf:4: `requests_in_flight` is too small; it must be at least 1",
            "master.d/relay.conf:3: `batch_max_bytes` is \"lots\"; it must be a size",
            "master.d/relay.conf:6: `drain_timeout` is -1; it must be a time",
            "master.d/relay.conf:5: `on_violation` is quarantine",
            "master.d/relay.conf:2: `queue_max_byte` is not a setting of `syndic_relay`; did you mean `queue_max_bytes`?",
        ],
    );
}

#[test]
fn what_is_not_honoured_is_named() {
    let settings = loaded(&[
        (
            "master",
            "syndic_master: a\nsyndic_finger: 'aa:bb'\nsyndic-relay: {}\nspool_dir: /s\ninclude: nothing",
        ),
        ("master.d/relay.conf", "syndic_relay:\n  admin_listen:"),
        ("master.d/broken.conf", "syndic_master: b\nsyndic_master: c"),
        (
            "minion",
            "id: r\nopen_mode: True\nauth_tries: 7\nautosign_grains: [id, os, site]\ngrains: {site: 5}",
        ),
    ]);
    assert_eq!(settings.uppers[0].name, "a");
    assert_eq!(settings.link.autosign_grains, [("id".into(), "r".into()), ("site".into(), "5".into())]);
    assert_starts(
        &settings.notes,
        &[
            "master.d/broken.conf:2: the whole file is skipped",
            "master:5: `nothing` matches no file",
            "minion:4: `autosign_grains` names \"os\"",
            "master.d/relay.conf:2: `admin_listen` has no value",
            "master:3: `syndic-relay` is read by nothing",
            "master:4: `spool_dir` has no effect at the top level",
            "minion:2: `open_mode` does not apply",
            "master:2: `syndic_finger` has no effect in the master's config",
        ],
    );
}

#[test]
fn a_ring_of_includes_is_refused() {
    let ring = [("master.d/a.conf", "include: ../b"), ("b", "\ninclude: master.d/*")];
    assert_starts(&problems(&ring), &["master.d/../b:2: master.d/../master.d/a.conf includes itself"]);
}

#[test]
fn the_id_file_is_read_as_editors_save_it() {
    let settings =
        loaded(&[("minion", "root_dir: {dir}"), ("etc/salt/minion_id", "\u{feff}site-a \r\nmore\r\n")]);
    assert_eq!(settings.id, "site-a");
}

#[test]
fn flags_outrank_files_and_are_listed_as_the_origin() {
    let flags = FlagOverrides {
        pid_file: Some("/p".into()),
        log_level: Some(LogLevel::Debug),
        ..FlagOverrides::default()
    };
    let files = [("master.d/a.conf", "log_level: error\nuser: salt"), ("minion.d/a.conf", "root_dir: /r")];
    let Settings { process, origins, .. } = try_load(&files, flags).unwrap();
    assert_eq!((process.pidfile, process.log_file), ("/p".into(), "/r/var/log/salt/syndic".into()));
    assert_eq!((process.log_level, process.log_level_logfile), (LogLevel::Debug, LogLevel::Error));
    assert_eq!(process.user.as_deref(), Some("salt"));
    let listed = origins.iter().find(|setting| setting.name == "syndic_pidfile").unwrap();
    assert_eq!(listed.origin, SettingSource::Flag { flag: "--pid-file" });
}

#[test]
fn a_source_interface_gives_its_address() {
    let settings = loaded(&[("minion.d/a.conf", "source_interface_name: lo\nsource_address: 127.0.0.9")]);
    assert_eq!(settings.link.source_address, Some([127, 0, 0, 1].into()));
}

#[test]
fn an_id_of_its_own_gives_the_relay_a_key_of_its_own_in_the_minions_folder() {
    let minion = ("minion", "id: host\nappend_minionid_config_dirs: [pki_dir]");
    for (own, id, key) in [("~", "host", "minion"), ("host", "host", "minion"), ("a", "a", "syndic-relay.a")]
    {
        let settings = loaded(&[minion, ("master.d/relay.conf", &format!("syndic_relay: {{id: {own}}}"))]);
        let key = PathBuf::from(format!("/etc/salt/pki/minion/host/{key}.pem"));
        assert_eq!((settings.id.as_str(), settings.key_file()), (id, key));
    }
    assert_starts(
        &problems(&[("master.d/relay.conf", "syndic_relay:\n  id: ../a")]),
        &["master.d/relay.conf:2: \"../a\" cannot be an id"],
    );
}

#[test]
fn a_key_type_that_does_not_fit_the_algorithms_is_refused() {
    let exchange = "encryption_algorithm: X25519-HKDF-SHA256\n";
    for (settings, cause) in [
        ("signing_algorithm: Ed25519-NONE\n".into(), "is Ed25519-NONE, which an RSA key cannot do"),
        (format!("{exchange}key_type: ed25519\n"), "is ed25519, which cannot sign with PKCS1v15-SHA1"),
        ("key_type: ed25519\nsigning_algorithm: Ed25519-NONE\n".into(), "OAEP-SHA1 needs an RSA key"),
    ] {
        let found = problems(&[("minion.d/keys.conf", &settings)]);
        assert!(matches!(&found[..], [only] if only.contains(cause)), "{found:#?}");
    }
}
