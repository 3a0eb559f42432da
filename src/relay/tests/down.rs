//! Jobs on their way down.

use super::*;

#[test]
fn a_job_keeps_its_options_and_its_user() {
    let mut rig = Rig::new();
    let options = json!({
        "metadata": {"a": 1}, "delimiter": "|", "ret_config": "alt", "ret_kwargs": {"db": 2}, "start_event": true,
        "module_executors": ["splay"], "executor_opts": {"splaytime": 1}, "master_id": "top",
    });
    rig.publish(
        0,
        JID,
        merged(options.clone(), json!({"ret": "redis", "auth_list": [], "token": "t", "serial": 4})),
    );
    let kwargs = merged(options, json!({"_relay_origin": "top0", "_relay_id": "relay", "user": "ann"}));
    let expected = json!({"jid": JID, "user": "ann", "tgt": "*", "tgt_type": "glob", "fun": "test.ping", "arg": [], "to": 4, "ret": "redis", "kwargs": kwargs});
    assert_eq!(rig.published(), [expected]);
}

#[test]
fn a_limited_user_gets_the_powerful_options_only_by_a_setting() {
    for is_allowed in [false, true] {
        let mut rig = Rig::with(1, |settings| settings.relay.allow_limited_user_options = is_allowed);
        rig.publish(0, JID, json!({"auth_list": ["test.*"], "ret_kwargs": {"a": 1}, "module_executors": ["sudo"], "executor_opts": {"b": 2}}));
        let job = rig.next_publish().unwrap();
        let kwargs = &to_json(&job.load())["kwargs"];
        assert_eq!((job.restricted, &kwargs["auth_list"]), (true, &json!(["test.*"])));
        assert_eq!(
            ["ret_kwargs", "module_executors", "executor_opts"].map(|key| kwargs.get(key).is_some()),
            [is_allowed; 3]
        );
    }
}

#[test]
fn the_lower_masters_user_and_external_cache_apply_as_set() {
    let mut rig = Rig::with(1, |settings| {
        settings.relay.forward_user = false;
        settings.lower.ext_job_cache = Some("mysql".into());
    });
    rig.publish(0, JID, json!({"ret": "redis"}));
    let job = &rig.published()[0];
    assert_eq!((&job["user"], &job["ret"]), (&json!("root"), &json!("redis,mysql")));
}

#[test]
fn a_jid_runs_again_for_another_target_but_not_for_the_same() {
    let mut rig = Rig::with(2, |_| {});
    for (upper, target) in [(0, "a"), (0, "b"), (1, "a"), (0, "a")] {
        rig.publish(upper, JID, json!({"tgt": target}));
    }
    assert_eq!(column(&rig.published(), "tgt"), json!(["a", "b"]));
}

#[test]
fn a_job_that_began_below_is_not_run_when_it_comes_round() {
    let mut rig = Rig::with(1, |settings| settings.master_id = Some("low".into()));
    rig.announce(JID, &["web"]);
    rig.publish(0, JID, json!({}));
    rig.publish(0, "other", json!({"master_id": "low"}));
    rig.run();
    assert_eq!((rig.published(), rig.status().uppers[0].jobs["looped"]), (vec![], 2));
}

#[test]
fn a_job_runs_although_its_record_came_first_from_a_relay_below() {
    for has_run in [true, false] {
        let mut rig = Rig::new();
        rig.loads.insert(JID.into(), json!({"tgt": "*", "fun": "test.ping", "user": "bob"}));
        rig.fire(JID, json!({"jid": JID, "minions": ["web"]}));
        if has_run {
            rig.run();
        }
        rig.publish(0, JID, json!({}));
        rig.run();
        assert_eq!((rig.published().len(), &to_json(&rig.uppers[0].loads[JID])["user"]), (1, &json!("ann")));
    }
}

#[test]
fn a_malformed_job_is_counted_and_the_next_runs() {
    let mut rig = Rig::new();
    rig.relay.on_publication(UpperId::new(0), b"\x91", rig.now);
    rig.publish(0, "../escape", json!({}));
    rig.publish(0, "aimless", json!({"tgt": "absent"}));
    rig.publish(0, JID, json!({"to": -1e300}));
    assert_eq!(
        (column(&rig.published(), "jid"), rig.status().uppers[0].jobs["malformed"]),
        (json!([JID]), 3)
    );
}

#[test]
fn a_job_is_held_for_its_timeout_while_the_lower_master_is_away() {
    let mut rig = Rig::new();
    rig.relay.on_bus_lost();
    rig.publish(0, "hasty", json!({"to": 5}));
    rig.publish(0, "patient", json!({"to": 60}));
    rig.wait(seconds(10));
    rig.relay.on_bus_connected(&[], rig.now);
    assert!(rig.published().is_empty(), "the minions have had no time to come back");
    rig.wait(seconds(13));
    assert_eq!(column(&rig.published(), "jid"), json!(["patient"]));
    let refused = &rig.uppers[0].find("syndic/relay/refused")[0];
    assert_eq!((&refused["jid"], &refused["reason"]), (&json!("hasty"), &json!("expired")));
}

#[test]
fn only_a_job_that_surely_did_not_run_is_tried_again() {
    let refusal = Published::Refused { name: "AuthorizationError".into(), message: "no".into() };
    for (answer, again, reported) in [
        (Published::Unreachable("gone".into()), 1, 0),
        (Published::Unknown("lost".into()), 0, 1),
        (refusal, 0, 1),
    ] {
        let mut rig = Rig::new();
        rig.publish(0, JID, json!({}));
        rig.next_publish().unwrap();
        rig.relay.on_published(answer, rig.now);
        rig.wait(seconds(1));
        assert_eq!((rig.published().len(), rig.uppers[0].find("*/refused").len()), (again, reported));
    }
}

#[test]
fn held_jobs_are_bounded_and_those_that_wait_their_turn_do_not_expire() {
    let mut rig = Rig::new();
    (0..20).for_each(|n| rig.publish(0, &format!("job{n}"), json!({"arg": ["x".repeat(1 << 20)]})));
    rig.wait(seconds(60));
    assert_eq!((rig.published().len(), rig.status().uppers[0].jobs["overflow"]), (15, 5));
}

#[test]
fn a_job_that_ran_is_refused_after_a_restart_but_one_that_expired_is_not() {
    let mut rig = Rig::new();
    rig.publish(0, "ran", json!({}));
    assert_eq!(rig.published().len(), 1);
    rig.relay.on_bus_lost();
    rig.publish(0, "expired", json!({}));
    rig.wait(seconds(6));
    rig.restart(true);
    ["ran", "expired"].into_iter().for_each(|jid| rig.publish(0, jid, json!({})));
    assert_eq!(column(&rig.published(), "jid"), json!(["expired"]));
}

#[test]
fn jobs_expire_behind_one_that_a_frozen_master_does_not_answer() {
    let mut rig = Rig::new();
    (0..5).for_each(|n| rig.publish(0, &format!("job{n}"), json!({"to": 5})));
    rig.publish(0, "patient", json!({"to": 60}));
    rig.next_publish().unwrap();
    rig.now = rig.now + seconds(40);
    assert!(rig.status().unready_reason().unwrap().contains("stalled"));
    rig.relay.on_published(Published::Accepted { minions: Vec::new() }, rig.now);
    assert_eq!(column(&rig.published(), "jid"), json!(["patient"]));
    assert_eq!((rig.status().uppers[0].jobs["expired"], rig.status().is_ready()), (4, true));
}

#[test]
fn a_stall_shows_until_the_master_answers_a_ping_when_no_job_is_left() {
    let mut rig = Rig::new();
    rig.publish(0, JID, json!({}));
    rig.next_publish().unwrap();
    rig.relay.on_published(Published::Unreachable("no handshake".into()), rig.now);
    rig.wait(seconds(10));
    for is_answered in [false, true] {
        assert!(rig.status().lower.stalled && rig.next_publish().is_none());
        assert!(rig.take(|action| matches!(action, Action::PingLowerMaster)).is_some());
        rig.relay.on_ping(is_answered, rig.now);
        rig.wait(seconds(1));
    }
    assert!(rig.status().is_ready());
}

/// The list of what a new Salt release adds goes by this schema, so each key in it must be handled.
#[test]
fn each_key_of_the_publication_schema_goes_down_unless_the_schema_says_that_it_stays() {
    let schema: serde_json::Value =
        serde_json::from_str(include_str!("../../../proto/v1/publication.schema.json")).unwrap();
    let parent = format!("00-{:032}-{:016}-01", 1, 1);
    for (key, property) in schema["properties"].as_object().unwrap() {
        let mut rig = Rig::new();
        let mut job = json!({key: "value", "traceparent": parent});
        job["jid"] = json!(JID);
        rig.publish(0, JID, job);
        rig.run();
        let load = &rig.published()[0];
        let stays = property["description"].as_str().is_some_and(|text| text.contains("stays above"));
        assert_eq!(load.get(key).or(load["kwargs"].get(key)).is_none(), stays, "{key}");
    }
}
