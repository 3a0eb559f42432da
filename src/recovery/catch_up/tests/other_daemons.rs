//! A relay that comes back after `salt-syndic` has stood in for it.

use serde_json::json;

use super::*;
use crate::lower::job_cache::testing::TestCache;

#[test]
fn only_what_came_before_and_after_the_other_daemon_is_sent() {
    for length in [10, 1_000_000] {
        let mut site = Site::new();
        site.store("queued", &[Step::Read, Step::Queued(A)]);
        site.save();
        site.miss("before");
        site.wait(1);
        let from = site.now.wall;
        site.miss("carried first");
        site.wait(length);
        site.miss("carried last");
        let carried = Span { from, until: site.now.wall };
        site.wait(1);
        site.miss("after");
        site.start();
        site.wait(5);
        assert_eq!(site.pass(A), None);
        site.hand_over(Some(carried));
        assert_eq!(site.caught_up(A), ["queued", "before", "after"]);
    }
}

#[test]
fn where_a_trace_is_lacking_the_other_daemon_is_taken_to_have_run_and_that_is_said() {
    let span = |from, until| Span { from: from * SECOND, until: until * SECOND };
    let carried = |jobs: Option<Span>, started: Option<u64>, stopped: Option<u64>| {
        let [started, stopped] = [started, stopped].map(|time| time.map(|time| time * SECOND));
        let found = Traces { jobs, started, stopped }.carried(span(1000, 9000));
        found.map(|OtherDaemon { span, unproved }| (span, unproved))
    };
    assert_eq!(carried(None, Some(1010), None), None);
    assert_eq!(carried(None, Some(1010), Some(8000)), Some((span(1010, 8000), vec![])));
    assert_eq!(carried(None, None, Some(1100)), Some((span(1000, 1100), vec![span(1000, 1100)])));
    let jobs = Some(span(1020, 5000));
    assert_eq!(carried(jobs, Some(3000), Some(2990)), Some((span(1020, 9000), vec![span(5000, 9000)])));
    let late = Some(span(4000, 5000));
    assert_eq!(carried(late, None, Some(8000)), Some((span(1000, 8000), vec![span(1000, 4000)])));
}

#[test]
fn the_exit_line_of_salt_syndic_is_found_in_the_log_and_no_other_is_taken_for_it() {
    let root = tempfile::tempdir().unwrap();
    let log = root.path().join("syndic");
    let lines = "2026-01-01 00:00:05,250 [salt.utils.parsers:1074][WARNING ][7] Syndic received a SIGTERM. Exiting.\n\
                 2026-01-01 00:00:09,000 [syndic_relay][WARNING ][8] x [salt.utils.parsers] Syndic received a SIG\n";
    std::fs::write(&log, lines).unwrap();
    let local =
        jiff::tz::TimeZone::system().to_timestamp("2026-01-01T00:00:05.250".parse().unwrap()).unwrap();
    let stopped = |from| Traces::read(root.path(), &log, Span { from, until: u64::MAX }).stopped;
    assert_eq!([stopped(0), stopped(millis(at(100_000)))], [Some(millis(local.into())), None]);
}

#[test]
fn only_jobs_from_a_syndic_or_from_another_relay_of_our_upper_masters_are_traces() {
    let test = TestCache::new();
    let cases = [
        ("stock", json!({"user": "ann"})),
        ("relay", json!({"user": "ann", "_relay_origin": "a"})),
        ("another id", json!({"user": "ann", "_relay_origin": "a", "_relay_id": "other"})),
        ("own", json!({"user": "ann", "_relay_origin": "a", "_relay_id": "relay"})),
        ("elsewhere", json!({"user": "ann", "_relay_origin": "z"})),
        ("api", json!({"user": "ann", "token": "t"})),
        ("local", json!({})),
    ];
    let mut settings = crate::config::Settings::for_tests("/nonexistent");
    settings.uppers[0].name = "a".into();
    test.publish("first", &json!({}));
    let others = OtherPublishers::new(&settings);
    let found = || others.jobs(&test.cache, Span { from: 0, until: u64::MAX }).unwrap().flatten().count();
    let traces = cases.iter().filter(|(jid, kwargs)| {
        let before = found();
        test.publish(&jid.replace(' ', "-"), &json!({"cmd": "publish", "kwargs": kwargs}));
        found() > before
    });
    assert_eq!(traces.map(|(jid, _)| *jid).collect::<Vec<_>>(), ["stock", "relay", "another id"]);
}
