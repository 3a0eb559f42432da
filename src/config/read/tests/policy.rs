//! `jobs_allow`, and what a second reading of the files changes.

use super::*;

fn with_policy(policy: &str) -> Result<Settings, Vec<String>> {
    let master = format!("syndic_master: [a, b, c]\nsyndic_relay:\n  jobs_allow: {policy}\n");
    try_load(&[("master", &master)], FlagOverrides::default())
}

/// The upper masters that may run the function.
fn who_may(policy: &str, function: &str) -> String {
    let policy = with_policy(policy).unwrap().relay.jobs_allow;
    ["a", "b", "c"].into_iter().filter(|upper| policy.of(upper).covers(function)).collect()
}

#[test]
fn a_list_is_for_all_masters_and_a_map_for_each() {
    assert_eq!(who_may("[test.ping, 'grains.*']", "grains.get"), "abc");
    assert_eq!(who_may("test.ping", "test.pings"), "");
    assert_eq!(who_may("{a: ['*'], b: [test.ping]}", "cmd.run"), "a");
    assert_eq!(who_may("{a: [], '*': [test.ping]}", "test.ping"), "bc");
    assert_eq!(who_may("[]", "saltutil.find_job"), "abc");
    assert_eq!(who_may("['test.*']", "test.ping,cmd.run"), "");
    assert!(loaded(&[]).relay.jobs_allow.of("127.0.0.1").covers("cmd.run"));
}

#[test]
fn a_slip_in_the_policy_stops_the_start() {
    for (policy, problem) in [
        ("", "master:3: `jobs_allow` has no value"),
        ("{a: }", "master:3: `a` has no value"),
        ("{d: [test.ping]}", "master:3: `d` is under `jobs_allow`, but is no upper master"),
        ("test.ping, grains.items", "master:3: `jobs_allow` has \"test.ping, grains.items\""),
        ("[\u{2018}status.*\u{2019}]", "master:3: `jobs_allow` has \"\u{2018}status.*\u{2019}\""),
        ("[[test.ping]]", "master:3: `jobs_allow` is a list"),
    ] {
        assert_starts(&with_policy(policy).unwrap_err(), &[problem]);
    }
}

#[test]
fn so_does_a_policy_that_is_written_but_not_in_force() {
    let good = "syndic_relay:\n  jobs_allow: [test.ping]\n";
    let in_master = format!("syndic_master: a\n{good}");
    for (files, place) in [
        (vec![("master.d/a.conf", "syndic_relay:\n  jobs_allow: [test.ping\n")], "master.d/a.conf:2"),
        (vec![("master.d/a.conf", "jobs_allow: [test.ping]")], "master.d/a.conf:1"),
        (vec![("master.d/a.conf", "syndic-relay:\n  jobs_allow: []")], "master.d/a.conf:2"),
        (vec![("master", &in_master), ("master.d/a.conf", "syndic_relay: {site: x}")], "master:3"),
    ] {
        assert_starts(&problems(&files), &[&format!("{place}: this `jobs_allow` is not in force")]);
    }
    assert_starts(&loaded(&[("master.d/a.conf", "# jobs_allow: []\nx: /srv/jobs_allow.sls")]).notes, &[]);
}

#[test]
fn a_block_that_is_replaced_names_what_is_lost_at_any_depth() {
    let first = "include: b.yaml\nsyndic_relay: {admin_listen: '127.0.0.1:1', site: x}";
    let settings = loaded(&[("master.d/a.conf", first), ("master.d/b.yaml", "syndic_relay: {site: y}")]);
    let note = "master.d/a.conf:2: this `syndic_relay` is replaced whole by the one at master.d/b.yaml:1, which loses \
                admin_listen;";
    assert_starts(&settings.notes, &[note]);
}

#[test]
fn a_second_reading_takes_nothing_from_half_saved_files() {
    for (file, text, problem) in
        [("master.d/a.conf", "a: [", "master.d/a.conf"), ("master", "", "is not set")]
    {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("master.d")).unwrap();
        for (file, text) in [("master", "syndic_master: 127.0.0.1"), ("minion", "id: relay"), (file, text)] {
            fs::write(dir.path().join(file), text).unwrap();
        }
        assert!(load(dir.path()).is_ok());
        assert!(load_again(dir.path(), FlagOverrides::default()).unwrap_err().to_string().contains(problem));
    }
}

#[test]
fn a_reload_takes_what_it_can_and_names_the_rest() {
    let running = loaded(&[("master", "syndic_master: [a, b]")]);
    let changed = "syndic_master: [c, a]\nsyndic_master_port: 9\nlog_level: debug\n\
                   syndic_relay: {jobs_allow: [], events_exclude: x, events_include: y, batch_max_items: 5}";
    let (next, needs_restart) = running.reloaded(&loaded(&[("master", changed)]));
    let uppers: Vec<_> = next.uppers.iter().map(|upper| (upper.name.as_str(), upper.port)).collect();
    assert_eq!(uppers, [("c", 9), ("a", 4506)]);
    assert_eq!((next.process.log_level, next.process.log_level_logfile), (LogLevel::Debug, LogLevel::Debug));
    assert_eq!((next.relay.events_exclude.len(), next.relay.events_include.len()), (1, 1));
    assert!(next.relay.jobs_allow.of("a").is_limited() && next.relay.batch_max_items == 1000);
    assert_eq!(needs_restart, ["syndic_master_port", "syndic_relay.batch_max_items"]);
    assert_eq!(next.reloaded(&running).1, [""; 0]);
}
