//! Which minions an upper master is told to expect.

use super::*;
use crate::config::KeepCliWaiting;

const OTHER_JID: &str = "20260101010208000000";

/// A job that `web1` and `web2` are running, under a relay that sends nothing but lists.
fn running_job(target: &str) -> Rig {
    let mut rig = Rig::with(1, |settings| {
        settings.id = "relay".into();
        settings.lower.order_masters = true;
        settings.relay.keep_cli_waiting = KeepCliWaiting::Never;
    });
    rig.publish(0, JID, json!({"tgt": target}));
    rig.published();
    rig.announce(JID, &["web1", "web2"]);
    rig
}

#[test]
fn each_batch_is_listed_as_it_is_and_the_job_cache_gets_them_all() {
    let mut rig = running_job("web[12]");
    rig.wait(seconds(8));
    rig.publish(0, JID, json!({"tgt": "web3"}));
    rig.run();
    rig.announce(JID, &["web3"]);
    rig.wait(seconds(10));
    assert_eq!(rig.uppers[0].lists[JID], json!(["web1", "web2", "web3"]));
    for tag in [format!("syndic/*/{JID}"), "syndic/relay/salt/job/*/new".into()] {
        assert_eq!(column(&rig.uppers[0].find(&tag), "minions"), json!([["web1", "web2"], ["web3"]]));
    }
}

#[test]
fn the_lower_masters_word_on_a_job_from_above_cannot_end_or_fail_its_caller() {
    let mut rig = running_job("web*");
    for jid in [JID, OTHER_JID] {
        rig.fire(
            &format!("salt/job/{jid}/new"),
            json!({"jid": jid, "minions": ["web1"], "missing": ["db1"]}),
        );
        rig.fire(
            &format!("salt/job/{jid}/error"),
            json!({"jid": jid, "error": {"name": "AuthorizationError"}}),
        );
    }
    rig.wait(seconds(1));
    let last = |jid, name| rig.uppers[0].find(&format!("syndic/relay/salt/job/{jid}/{name}")).pop().unwrap();
    assert_eq!(
        (&last(JID, "new")["missing"], &last(OTHER_JID, "new")["missing"]),
        (&json!([]), &json!(["db1"]))
    );
    let (from_above, from_below) = (last(JID, "error"), last(OTHER_JID, "error"));
    assert_eq!((from_above.get("error"), &from_above["_relay"]["error"]), (None, &from_below["error"]));
    assert_eq!(from_below["error"]["name"], "AuthorizationError");
}

#[test]
fn a_relay_below_is_never_expected_above() {
    let mut rig = running_job("web*");
    rig.fire("syndic/below/deploy-7", json!({"minions": ["below"]}));
    // Its events have overtaken the request that puts it on the lower master's list.
    rig.wait(seconds(1));
    rig.relays_on_file.push("below".into());
    rig.wait(TICK);
    rig.fire(&format!("syndic/below/{JID}"), json!({"minions": ["below"]}));
    rig.fire(JID, json!({"jid": JID, "minions": ["below", "deep"]}));
    rig.wait(seconds(1));
    let named: Vec<_> =
        rig.uppers[0].find("*").into_iter().map(|event| event["minions"].to_string()).collect();
    assert!(!named.concat().contains("below"), "{named:?}");
    assert_eq!(rig.uppers[0].lists[JID], json!(["web1", "web2", "deep"]));
}

#[test]
fn a_minion_cannot_hide_another_by_calling_it_a_relay() {
    for order_masters in [false, true] {
        let mut rig = Rig::with(1, |settings| settings.lower.order_masters = order_masters);
        rig.fire("syndic/web2/anything", json!({}));
        rig.fire("salt/syndic/web2/start", json!({"id": "web2", "cmd": "_minion_event"}));
        for jid in [JID, OTHER_JID] {
            rig.publish(0, jid, json!({}));
            rig.announce(jid, &["web1", "web2"]);
            rig.wait(seconds(4));
            assert_eq!(rig.uppers[0].lists[jid], json!(["web1", "web2"]));
        }
        assert!(rig.take(|action| matches!(action, Action::ListRelays { .. })).is_none());
    }
}

#[test]
fn a_list_that_100_relays_below_add_to_is_not_sent_whole_each_time() {
    let mut rig = running_job("web*");
    for relay in 0..100 {
        let minions: Vec<_> = (0..1000).map(|n| format!("m{relay}-{n}")).collect();
        rig.fire(JID, json!({"jid": JID, "minions": minions}));
        rig.wait(seconds(1));
    }
    rig.wait(seconds(11));
    let names = |glob: &str| -> usize {
        let lists = rig.uppers[0].bus.iter().filter(|event| event.tag == glob);
        lists
            .map(|list| crate::salt::msgpack::Value::parse(&list.data).unwrap().get("minions").unwrap().len())
            .sum()
    };
    assert_eq!((names(JID), rig.uppers[0].lists[JID].as_array().unwrap().len()), (100_002, 100_002));
    assert!(names("syndic/relay/expected") < 300_000, "{}", names("syndic/relay/expected"));
}
