//! The event that is made of a stored return.

use serde_json::{Value, json};

use super::*;
use crate::lower::job_cache::testing::TestCache;
use crate::salt::event::Event;
use crate::salt::msgpack::testing::{from_json, to_json};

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

#[test]
fn the_return_of_a_salt_call_keeps_every_key_and_meets_the_contract() {
    let sent = json!({
        "cmd": "_return", "id": "web", "jid": "1", "return": "x", "retcode": 0, "fun": "test.echo", "fun_args": ["x"],
        "arg": ["x"], "tgt": "web", "tgt_type": "glob", "out": "txt", "_stamp": "2026-01-01T00:00:00.000000",
    });
    let event = rebuilt(sent.clone(), json!({"return": "x", "retcode": 0})).unwrap();
    assert_eq!(event, sent);
    let packed = from_json(&event);
    assert_eq!(crate::contract::check("1", "web", &crate::salt::msgpack::Fields::scan(&packed).unwrap()), []);
}

#[test]
fn the_first_return_of_a_job_gives_another_minions_only_what_they_share() {
    let first = json!({"cmd": "_return", "id": "db", "return": 1, "fun": "f", "fun_args": [], "pid": 7});
    let event = rebuilt(first, json!({"return": 2})).unwrap();
    assert_eq!((&event["fun"], event.get("pid")), (&json!("f"), None));
}
