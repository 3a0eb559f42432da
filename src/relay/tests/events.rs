//! Events that are not returns.

use glob::Pattern;

use super::*;
use crate::config::Mode;

/// The tags that reach the upper master when these are fired with `data`.
fn forwarded(rig: &mut Rig, tags: &[&str], data: Json) -> Vec<String> {
    rig.uppers[0].bus.clear();
    tags.iter().for_each(|tag| rig.fire(tag, data.clone()));
    rig.run();
    rig.uppers[0].tags().into_iter().map(str::to_owned).collect()
}

#[test]
fn an_event_gets_one_prefixed_copy_and_a_blacklisted_one_only_that() {
    let tags =
        forwarded(&mut Rig::new(), &["mine", "salt/run/1/new", "syndic/low/mine"], json!({"retcode": 1}));
    assert_eq!(tags, ["mine", "syndic/relay/mine", "syndic/relay/salt/run/1/new", "syndic/low/mine"]);
}

#[test]
fn the_errors_of_failed_states_are_left_to_the_upper_master() {
    let (mut rig, tags) =
        (Rig::new(), ["cmd.run", "salt/job/1/sub/web/error/state.sls", "syndic/low/cmd.run"]);
    assert!(forwarded(&mut rig, &tags, json!({"retcode": 2, "result": false, "changes": {}})).is_empty());
    assert_eq!(forwarded(&mut rig, &["app.deploy"], json!({"retcode": 2, "result": false})).len(), 2);
}

#[test]
fn credentials_are_stripped_from_loads_whichever_tier_fired_them() {
    let mut rig = Rig::new();
    let load = json!({"fun": "f", "key": "secret", "kwargs": {"password": "secret"}, "ret_kwargs": "secret", "error": {"name": "E"}});
    let tags =
        ["salt/job/1/error", "salt/job//error", "syndic/a/syndic/b/salt/job/1/error", "salt/job/1/publish"];
    assert_eq!(forwarded(&mut rig, &tags, load).len(), 6);
    for data in rig.uppers[0].find("*") {
        assert_eq!(merged(data, json!({"_relay": "absent"})), json!({"fun": "f", "error": {"name": "E"}}));
    }
}

#[test]
fn the_error_of_an_attempt_with_a_stale_key_is_withheld() {
    let mut rig = Rig::new();
    let error = |name| json!({"kwargs": {"_relay_origin": "top0"}, "error": {"name": name}});
    assert!(forwarded(&mut rig, &["salt/job/1/error"], error("AuthenticationError")).is_empty());
    assert_eq!(forwarded(&mut rig, &["salt/job/1/error"], error("AuthorizationError")).len(), 2);
}

#[test]
fn filters_and_cluster_mode_spare_returns_and_lists() {
    let filtered = Rig::with(1, |settings| {
        settings.relay.events_include = vec![Pattern::new("app/*").unwrap()];
        settings.relay.events_exclude = vec![Pattern::new("*/noisy").unwrap()];
    });
    let clustered = Rig::with(1, |settings| settings.mode = Mode::Cluster);
    for (mut rig, passed) in [(filtered, 2), (clustered, 0)] {
        assert_eq!(forwarded(&mut rig, &["app/a/b", "app/noisy", "salt/auth"], json!({})).len(), passed);
        rig.publish(0, JID, json!({}));
        rig.announce(JID, &["web"]);
        rig.answer(JID, "web", json!({}));
        assert_eq!((rig.returns(0).len(), &rig.uppers[0].lists[JID]), (1, &json!(["web"])));
    }
}

#[test]
fn each_kind_of_bad_event_is_counted_and_costs_only_itself() {
    let mut rig = Rig::new();
    let deep = [&b"\x81\xa1k"[..], &[0x91; 300], b"\xc0"].concat();
    for data in [&b"\x80"[..], b"\x81\xa1k", &deep, b"\x90", b"\x80\x00", b"\x80"] {
        rig.fire_packed("event", data);
    }
    rig.run();
    assert_eq!(rig.uppers[0].find("event").len(), 2);
    let skipped = rig.status().lower.skipped;
    assert_eq!(["truncated", "too_deep", "not_a_map", "malformed"].map(|reason| skipped[reason]), [1; 4]);
}

#[test]
fn the_greeting_is_that_of_the_stock_syndic() {
    let mut rig = Rig::new();
    rig.relay.greet(UpperId::new(0), rig.now);
    rig.run();
    assert_eq!(rig.uppers[0].tags(), ["syndic_start", "salt/syndic/relay/start"]);
    assert!(
        rig.uppers[0].find("syndic_start")[0]["data"]
            .as_str()
            .unwrap()
            .starts_with("Syndic relay started at ")
    );
}

#[test]
fn heartbeats_come_at_their_interval_and_do_not_pile_up_in_an_outage() {
    let mut rig = Rig::with(1, |settings| settings.relay.heartbeat_interval = Some(seconds(10)));
    rig.wait(seconds(25));
    assert_eq!(rig.uppers[0].find("syndic/relay/heartbeat").len(), 3);
    rig.link(0, LinkState::Connecting);
    rig.wait(seconds(100));
    assert!(rig.relay.is_drained());
}

/// Two relays, each reading the bus of the other's upper master, until nothing moves. Gives what was fired.
fn circulate(rigs: &mut [Rig; 2]) -> Vec<String> {
    let mut fired = Vec::new();
    for turn in 0..40 {
        rigs[turn % 2].wait(TICK);
        for event in std::mem::take(&mut rigs[turn % 2].uppers[0].bus) {
            assert!(turn < 30, "{} is still going round", event.tag);
            rigs[1 - turn % 2].fire_packed(&event.tag, &event.data);
            fired.push(event.tag);
        }
    }
    fired
}

#[test]
fn a_ring_falls_silent_and_then_carries_each_event_once() {
    for annotate in [true, false] {
        let mut rigs = ["a", "b"].map(|id| {
            Rig::with(1, |settings| {
                (settings.id, settings.site) = (id.into(), id.into());
                settings.relay.annotate = annotate;
            })
        });
        rigs.iter_mut().for_each(|rig| rig.fire("first", json!({})));
        circulate(&mut rigs);
        rigs[0].fire("second", json!({}));
        assert_eq!(circulate(&mut rigs), ["second", "syndic/a/second"]);
        rigs[0].answer(JID, "web", json!({}));
        assert_eq!(circulate(&mut rigs).iter().filter(|tag| tag.ends_with("/ret/web")).count(), 1);
    }
}

#[test]
fn in_a_ring_a_job_that_only_the_job_cache_knows_to_be_from_below_is_not_run_again() {
    let mut rigs =
        ["a", "b"].map(|id| Rig::with(1, |settings| (settings.id, settings.site) = (id.into(), id.into())));
    rigs[0].fire("first", json!({}));
    circulate(&mut rigs);
    let rig = &mut rigs[0];
    rig.loads.insert(JID.into(), json!({"cmd": "publish", "tgt": "*", "fun": "test.ping"}));
    [JID, "new"].into_iter().for_each(|jid| rig.publish(0, jid, json!({})));
    rig.wait(seconds(1));
    assert_eq!(column(&rig.published(), "jid"), json!(["new"]));
}

#[test]
fn the_relay_that_closes_a_ring_makes_it_known_to_all_before_any_job() {
    let mut rigs = ["a", "b"].map(|id| {
        Rig::with(1, |settings| {
            (settings.id, settings.mode) = (id.into(), Mode::Cluster);
            (settings.relay.annotate, settings.lower.order_masters) = (false, true);
        })
    });
    for _restart in 0..2 {
        rigs[0].relay.rings = crate::relay::loops::RingGuard::new("a", 1);
        rigs[0].relay.greet(UpperId::new(0), rigs[0].now);
        circulate(&mut rigs);
        assert!(rigs.iter().all(|rig| rig.relay.rings.is_proved()));
    }
}

#[test]
fn a_lower_relay_with_the_same_id_is_not_taken_for_a_ring() {
    let mut rig = Rig::new();
    rig.fire(
        "syndic/relay/probe",
        json!({"secret": "guessed", "upper": 0, "_relay": {"hops": ["relay", "low"]}}),
    );
    rig.answer(JID, "web", json!({"_relay": {"hops": ["low", "relay"]}}));
    assert_eq!(rig.returns(0).len(), 1);
}

#[test]
fn what_a_master_runs_itself_crosses_without_arguments_or_results_unless_asked_for() {
    let summary = json!({"fun": "runner.f", "user": "ann", "jid": "1", "success": true});
    let whole =
        merged(summary.clone(), json!({"fun_args": ["secret"], "return": "secret", "kwargs": "secret"}));
    let tags = [
        "salt/run/1/ret",
        "salt/run/1/progress",
        "salt/wheel/1/ret",
        "salt/cloud/vm/deploying",
        "syndic/low/salt/wheel/1/ret",
        "__schedule_return",
    ];
    for (is_asked_for, expected) in [(false, &summary), (true, &whole)] {
        let mut rig = Rig::with(1, |settings| settings.relay.forward_runner_data = is_asked_for);
        assert_eq!(forwarded(&mut rig, &tags, whole.clone()).len(), 8);
        for data in rig.uppers[0].find("*") {
            assert_eq!(&merged(data, json!({"_relay": "absent"})), expected);
        }
    }
}

#[test]
fn no_control_tag_crosses_bare_and_no_key_of_the_master_crosses_at_all() {
    let mut rig = Rig::with(1, |settings| settings.relay.forward_runner_data = true);
    let secret = ["cluster/runner/delegate_write", "cluster/peer/join", "rotate_cluster_aes_key"];
    let others = ["salt/batch/1/progress", "cluster/runner/x", "salt/keys", "salt/jobs/publish"];
    for (tags, shown) in [(&secret[..], json!(null)), (&others, json!("k"))] {
        let prefixed: Vec<_> = tags.iter().map(|tag| format!("syndic/relay/{tag}")).collect();
        assert_eq!(forwarded(&mut rig, tags, json!({"key": "k"})), prefixed);
        assert!(rig.uppers[0].find("*").iter().all(|data| data["key"] == shown));
    }
    let orders = ["salt/reactors/manage/add", "syndic/low/salt/reactors/manage/list"];
    assert!(forwarded(&mut rig, &orders, json!({"key": "k"})).is_empty());
}

#[test]
fn the_mark_of_a_cluster_peer_moves_into_the_annotation() {
    for (annotate, moved) in [(true, json!("peer")), (false, json!(null))] {
        let mut rig = Rig::with(1, |settings| settings.relay.annotate = annotate);
        rig.fire("app/event", json!({"__peer_id": "peer"}));
        rig.answer(JID, "web", json!({"__peer_id": "peer"}));
        for data in [rig.returns(0).remove(0), rig.uppers[0].find("app/event").remove(0)] {
            assert_eq!((data.get("__peer_id"), &data["_relay"]["__peer_id"]), (None, &moved));
        }
    }
}

fn beat(rig: &mut Rig, relay: &str, number: u32) {
    rig.fire(&format!("syndic/{relay}/heartbeat"), json!({"interval_seconds": 10.0, "n": number}));
}

#[test]
fn only_the_latest_heartbeat_of_each_living_relay_below_goes_up_ahead_of_a_backlog() {
    let mut rig = Rig::new();
    rig.link(0, LinkState::Connecting);
    (0..100).for_each(|_| rig.fire("backlog", json!({})));
    beat(&mut rig, "dead", 0);
    for number in 0..3 {
        rig.wait(seconds(10));
        ["east", "west"].into_iter().for_each(|relay| beat(&mut rig, relay, number));
    }
    rig.link(0, LinkState::Connected);
    rig.wait(seconds(1));
    assert_eq!(rig.uppers[0].tags()[..2], ["syndic/east/heartbeat", "syndic/west/heartbeat"]);
    assert_eq!(column(&rig.uppers[0].find("*/heartbeat"), "n"), json!([2, 2]));
    assert_eq!(rig.status().lower.filtered["stale_heartbeat"], 5);
}

#[test]
fn a_heartbeat_whose_request_failed_is_not_sent_again() {
    let mut rig = Rig::new();
    beat(&mut rig, "east", 0);
    let (ticket, _) = rig.next_request(0).unwrap();
    rig.end_request(0, ticket, Outcome::Unknown("lost".into()));
    rig.wait(seconds(1));
    assert_eq!((rig.uppers[0].tags().len(), rig.status().uppers[0].events.dropped["stale"]), (0, 1));
}
