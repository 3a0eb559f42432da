use serde_json::{Value, json};

use super::*;
use crate::lower::job_cache::testing::TestCache;
use crate::salt::event::Event;
use crate::salt::ids::{Jid, MinionId};
use crate::salt::msgpack::testing::{from_json, to_json};

/// A time in the test, in seconds. The relay starts at 1000.
fn at(seconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_767_225_600 + seconds)
}

fn stored(minion: &str, seconds: u64) -> Stored {
    Stored { jid: Jid::new("1").unwrap(), minion: MinionId::new(minion).unwrap(), at: at(seconds) }
}

fn started(now: u64) -> CatchUp {
    CatchUp::new(vec!["a".into(), "b".into()], true, at(now))
}

fn read(catch_up: &mut CatchUp, minion: &str, seconds: u64) -> Stored {
    let stored = stored(minion, seconds);
    catch_up.on_read(stored.key(), stored.at, stored.at);
    stored
}

fn dropped(catch_up: &mut CatchUp, minion: &str, seconds: u64, upper: usize) -> Stored {
    let stored = read(catch_up, minion, seconds);
    catch_up.on_dropped(stored.key(), stored.at, upper, stored.at);
    stored
}

fn gap(catch_up: &mut CatchUp, until: u64) {
    catch_up.on_bus_lost();
    catch_up.on_bus_connected(at(until));
}

/// Runs a pass over `cache` if one is due, and gives the minions that it rebuilt.
fn pass<'a>(
    catch_up: &mut CatchUp,
    upper: Option<usize>,
    now: u64,
    cache: &'a [Stored],
) -> Option<Vec<&'a str>> {
    let pass = catch_up.begin(upper, at(now))?;
    let mut rebuilt = Vec::new();
    for stored in cache.iter().filter(|stored| (pass.since()..=at(now)).contains(&stored.at)) {
        if catch_up.is_owed(&pass, stored) {
            catch_up.on_rebuilt(stored.key(), stored.at, upper);
            rebuilt.push(stored.minion.as_str());
        }
    }
    assert!(catch_up.finish(pass, true, at(now)));
    Some(rebuilt)
}

fn restarted(before: &mut CatchUp, now: u64) -> CatchUp {
    let (checkpoint, mut after) = (before.checkpoint().unwrap(), started(now));
    for (_, record) in checkpoint.ledger_records {
        after.restore_ledger(&record);
    }
    assert!(after.restore_mark(&checkpoint.mark));
    after.on_bus_connected(at(now));
    after
}

#[test]
fn a_first_start_owes_nothing() {
    let mut catch_up = started(1000);
    catch_up.on_bus_connected(at(1000));
    assert_eq!(catch_up.windows(), 0);
}

#[test]
fn a_gap_is_caught_up_without_its_neighbours() {
    let mut catch_up = started(1000);
    let mut cache = vec![stored("before the start", 995), read(&mut catch_up, "before", 1010)];
    cache.extend([stored("overtaken", 1008), stored("in the gap", 1300), stored("stored late", 1505)]);
    gap(&mut catch_up, 1500);
    cache.push(read(&mut catch_up, "after", 1500));

    assert_eq!(pass(&mut catch_up, None, 1500, &cache), None);
    assert_eq!(pass(&mut catch_up, None, 1503, &cache).unwrap(), ["overtaken", "in the gap"]);
    assert_eq!(pass(&mut catch_up, None, 1510, &cache), None);
    assert_eq!(pass(&mut catch_up, None, 1520, &cache).unwrap(), ["stored late"]);
    assert_eq!(catch_up.windows(), 0);
}

#[test]
fn a_pass_that_had_to_wait_for_hours_repeats_nothing() {
    let mut catch_up = started(1000);
    let mut cache = vec![read(&mut catch_up, "before", 1010), stored("first gap", 1020)];
    gap(&mut catch_up, 1030);
    cache.extend((1031..9000).step_by(7).map(|second| read(&mut catch_up, &second.to_string(), second)));
    cache.push(stored("second gap", 9010));
    gap(&mut catch_up, 9020);

    assert!(catch_up.ledger.entries() < 30);
    assert_eq!(pass(&mut catch_up, None, 9100, &cache).unwrap(), ["first gap"]);
    assert_eq!(pass(&mut catch_up, None, 9100, &cache).unwrap(), ["second gap"]);
}

#[test]
fn a_dropped_return_is_owed_to_each_master_that_dropped_it_and_no_other() {
    let mut catch_up = started(1000);
    let cache = [
        read(&mut catch_up, "queued", 1010),
        dropped(&mut catch_up, "only a", 1010, 0),
        dropped(&mut catch_up, "both", 1010, 0),
    ];
    catch_up.on_dropped(cache[2].key(), at(1010), 1, at(1010));

    assert_eq!(pass(&mut catch_up, None, 1100, &cache), None);
    assert_eq!(pass(&mut catch_up, Some(0), 1100, &cache).unwrap(), ["only a", "both"]);
    assert_eq!(pass(&mut catch_up, Some(1), 1100, &cache).unwrap(), ["both"]);
}

#[test]
fn a_return_dropped_long_after_it_was_queued_leaves_its_neighbours_alone() {
    let mut catch_up = started(1000);
    let cache = [read(&mut catch_up, "dropped", 1010), read(&mut catch_up, "still queued", 1010)];
    read(&mut catch_up, "newer", 5000);
    catch_up.on_dropped(cache[0].key(), at(1010), 0, at(5000));
    assert_eq!(pass(&mut catch_up, Some(0), 6000, &cache).unwrap(), ["dropped"]);
}

#[test]
fn a_rebuilt_return_that_is_dropped_again_is_owed_again() {
    let mut catch_up = started(1000);
    let cache = [dropped(&mut catch_up, "m", 1010, 0)];
    assert_eq!(pass(&mut catch_up, Some(0), 1100, &cache).unwrap(), ["m"]);
    catch_up.on_dropped(cache[0].key(), cache[0].at, 0, at(1101));
    assert_eq!(pass(&mut catch_up, Some(0), 1102, &cache).unwrap(), ["m"]);
}

#[test]
fn more_drops_than_the_ledger_holds_are_all_owed_and_nothing_else() {
    let mut catch_up = started(1000);
    let queued = read(&mut catch_up, "queued", 1010);
    let mut samples = Vec::new();
    for second in 1010..1210 {
        samples.push(dropped(&mut catch_up, &second.to_string(), second, 0));
        for key in (0..1000).map(|number| (second << 20) + (number << 1)) {
            catch_up.on_read(key, at(second), at(second));
            catch_up.on_dropped(key, at(second), 0, at(second));
        }
    }
    assert!(catch_up.ledger.entries() <= ledger::MAX_BYTES / 16 && catch_up.ledger.blind.is_some());
    assert_eq!(catch_up.windows(), 1);

    let pass = catch_up.begin(Some(0), at(2000)).unwrap();
    assert!(samples.iter().all(|stored| catch_up.is_owed(&pass, stored)));
    assert!(!catch_up.is_owed(&pass, &queued));
}

#[test]
fn a_restart_is_a_gap_and_keeps_what_was_owed() {
    let mut before = started(1000);
    let cache =
        [read(&mut before, "queued", 1010), dropped(&mut before, "dropped", 1011, 1), stored("dead", 1050)];
    let mut after = restarted(&mut before, 1100);
    assert_eq!(pass(&mut after, None, 1200, &cache).unwrap(), ["dead"]);
    assert_eq!(pass(&mut after, Some(1), 1200, &cache).unwrap(), ["dropped"]);
}

#[test]
fn a_version_1_mark_and_ledger_are_read() {
    let base = second(at(0));
    let window = json!({"upper": null, "from": base + 500, "until": base + 600, "due": base + 603});
    let mut catch_up = started(2000);
    assert!(
        catch_up
            .restore_mark(&from_json(&json!({"began_ms": 0, "read_until": base + 900, "windows": [window]})))
    );
    catch_up.restore_ledger(&[base + 550, 0x5efd_0cbf_b428_2142].map(u64::to_le_bytes).concat());
    let cache = [stored("handled", 550), stored("missed", 550)];
    assert_eq!(pass(&mut catch_up, None, 2000, &cache).unwrap(), ["missed"]);
    assert!(!catch_up.restore_mark(b"\x80"));
}

#[test]
fn a_pass_that_cannot_read_the_cache_is_tried_three_times() {
    let mut catch_up = started(1000);
    gap(&mut catch_up, 1010);
    let mut fail = |now| {
        let pass = catch_up.begin(None, at(now))?;
        Some(catch_up.finish(pass, false, at(now)))
    };
    assert_eq!(
        [1100, 1101, 1160, 1220, 1280].map(&mut fail),
        [Some(true), None, Some(true), Some(false), None]
    );
}

/// The data of the event that is rebuilt from this load and result.
fn rebuilt(load: Value, result: Value) -> Option<Value> {
    let test = TestCache::new();
    test.publish("1", &load);
    std::fs::write(test.answer("1", "web", &result, at(0)).join("out.p"), from_json(&json!("txt"))).unwrap();
    test.answer("1", "earlier", &result, at(0) - Duration::from_secs(1));

    let found: Vec<_> =
        Scan::of(test.cache.jobs_since(SystemTime::UNIX_EPOCH).unwrap(), at(0)).flatten().collect();
    assert_eq!(found, [stored("web", 0)]);
    let body = Rebuilder::new(test.cache.clone()).rebuild(&found[0]).unwrap()?;
    let (tag, data) = Event::split(&body).unwrap();
    assert_eq!(tag, "salt/job/1/ret/web");
    Some(to_json(data))
}

#[test]
fn a_rebuilt_return_has_the_job_and_none_of_its_credentials() {
    let kwargs = json!({"metadata": {"ticket": 7}, "master_id": "top", "password": "s3cret", "token": "t"});
    let load = json!({"fun": "cmd.run", "arg": ["false"], "user": "ann", "key": "k", "token": "t", "kwargs": kwargs});
    let expected = json!({
        "cmd": "_return", "id": "web", "jid": "1", "return": "", "retcode": 1, "success": false, "out": "txt",
        "fun": "cmd.run", "fun_args": ["false"], "user": "ann", "metadata": {"ticket": 7}, "master_id": "top",
        "_stamp": "2026-01-01T00:00:00.000000",
    });
    assert_eq!(rebuilt(load, json!({"return": "", "retcode": 1, "success": false})), Some(expected));
}

#[test]
fn a_runner_result_is_not_a_return() {
    let data = json!({"fun": "runner.jobs.active", "fun_args": [{"password": "s3cret"}]});
    assert_eq!(rebuilt(json!({"fun": "runner.jobs.active"}), json!({"return": data})), None);
}

#[test]
fn what_the_master_added_to_a_failed_state_run_is_taken_out() {
    let sent = json!({"ok": {"result": true, "id": "kept"}, "bad": {"result": false}});
    let cached = json!({
        "ok": {"result": true, "id": "kept", "retcode": 2},
        "bad": {"result": false, "retcode": 2, "_stamp": "x", "jid": "1", "id": "web", "success": false,
                "return": "Error", "fun": "state.sls", "user": "ann"},
    });
    let returned = |fun, retcode, value| {
        rebuilt(json!({"fun": fun}), json!({"return": value, "retcode": retcode})).unwrap()["return"].take()
    };
    assert_eq!(returned(json!("state.sls"), json!(2), cached.clone()), sent);
    assert_eq!(returned(json!("other.fun"), json!(2), cached.clone()), cached);
    let both = || json!(["other.fun", "state.sls"]);
    assert_eq!(returned(both(), json!([2, 2]), json!([cached, cached])), json!([cached, sent]));
    assert_eq!(
        returned(
            both(),
            json!({"other.fun": 2, "state.sls": 2}),
            json!({"other.fun": cached, "state.sls": cached})
        ),
        json!({"other.fun": cached, "state.sls": sent})
    );
}
